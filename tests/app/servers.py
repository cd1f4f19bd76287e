"""Runs the app in the test's process, so that a test can inspect it and the encoder is loaded once."""

import shutil
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx
import pytest

from app.web.access import AccessConfig, Role
from app.web.accounts import AccountStore
from app.web.server import RunningServer, launch_server
from app.web.state import AppState
from benchmarks.serving import HttpSession, find_free_port
from tests.conftest import create_encoder_loader

PASSWORD = "correct horse"
# On loopback, but with all the rules of a shared server.
SHARED = {"public_url": "http://clinic.example", "password": PASSWORD}


@dataclass(frozen=True)
class App:
    server: RunningServer
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    @property
    def state(self):
        return self.server.context.app_state

    @property
    def accounts(self):
        return self.server.context.authenticator.accounts

    @property
    def owner_link(self):
        return f"{self.url}?owner={self.state.access.owner_key}"

    def add_account_for_each_role(self):
        """Each account is named after its role."""
        for role in Role:
            self.accounts.add_account(role.label, role, PASSWORD)

    def sign_in(self, account=""):
        return HttpSession(self.url, PASSWORD, account)

    def create_client(self, token=""):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=600, trust_env=False)

    def create_token(self, account):
        return self.accounts.create_token(self.accounts.get_account(account), "Test")


def copy_library(library_path, directory):
    return shutil.copyfile(library_path, directory / "library.sqlite")


@contextmanager
def launch_app(model, library_path=None, port=None, **access):
    """Without `library_path` the app is a demo."""
    port = port or find_free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("scan_core.models.serialization.reopen_pretrained", create_encoder_loader(model))
        app_state = AppState(AccessConfig(demo=library_path is None, **access), library_path, None)
    accounts = AccountStore.open_for_library(library_path) if library_path else AccountStore(None)
    with closing(launch_server(app_state, accounts, port)) as server:
        yield App(server, port)
