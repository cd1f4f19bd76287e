"""The real app in a subprocess, a browser, and an HTTP client. The tests use these too."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import httpx
from playwright.sync_api import Browser, sync_playwright

SCAN = [sys.executable, "-m", "app"]
_UPLOAD_BATCH_SIZE = 100


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    url: str
    log: Path

    def wait_for_output(self, pattern: str, timeout: float = 180) -> str:
        """Return the last group of the first match of `pattern` in the server's output."""
        deadline = time.monotonic() + timeout
        while not (match := re.search(pattern, output := self.log.read_text(encoding="utf-8"))):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server's output does not match {pattern!r}:\n{output}")
            time.sleep(0.02)
        return match[match.lastindex or 0]


@contextmanager
def start_server(
    *flags: object, port: int | None = None, command: Sequence[str] = (), **environment: str
) -> Iterator[Server]:
    port = port or find_free_port()
    arguments = [*(command or [*SCAN, "serve"]), "--no-browser", f"--port={port}", *map(str, flags)]
    with tempfile.TemporaryDirectory() as directory, Path(directory, "log").open("wb") as log:
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | environment
        )
        try:
            server = Server(process, f"http://127.0.0.1:{port}/", Path(log.name))
            server.wait_for_output("SCAN is at")
            yield server
        finally:
            process.kill()
            process.wait()


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    """Use the Chromium on PATH, or else Playwright's own."""
    flags = ["--disable-background-networking", "--enable-unsafe-swiftshader"]
    flags += ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


class HttpSession(httpx.Client):
    """A client with a browser's cookie. `url` may be the owner's link; an empty `account` uses the shared password."""

    def __init__(self, url: str, password: str = "", account: str = "") -> None:
        super().__init__(timeout=600, follow_redirects=True, trust_env=False, base_url=url.partition("?")[0])
        self.get(url)
        if password:
            self.post("", data={"name": account, "password": password}).raise_for_status()

    def upload(self, files: Mapping[str, bytes]) -> str:
        """Upload in batches, as the page does, and return the key. Raise `httpx.HTTPStatusError` if refused."""
        key = ""
        for batch in batched(files.items(), _UPLOAD_BATCH_SIZE, strict=False):
            parts = [("files", file) for file in batch]
            key = self.post("scan/upload", params={"key": key}, files=parts).raise_for_status().text
        return key
