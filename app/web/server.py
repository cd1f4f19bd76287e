"""Starts and stops the server."""

import os
import signal
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies

lazy import gradio as gr
lazy import segno

from app.cli.terminal import print_message, print_warnings, show_progress_bars
from app.rendering import read_static_text
from app.web.access import LOOPBACK_HOSTS, AccessConfig
from app.web.accounts import AccountStore
from app.web.addresses import format_url_host, list_shared_urls
from app.web.authentication import Authenticator
from app.web.dependencies import ServerContext
from app.web.state import AppState
from scan_core.errors import ScanError
from scan_core.models.encoders.hub import get_text_download_fraction, get_vision_directory, start_text_download
from scan_core.services.fingerprints import load_hash_keys
lazy from app.web.application import build_middleware
lazy from app.web.blocks import build_blocks, get_launch_options
lazy from app.web.routes import build_routes

_EXPIRY_INTERVAL_SECONDS = 5
_RELAY_NOTICE = (
    "A Gradio link passes through a relay run by a third party (Hugging Face), which can see what is sent, photos and "
    "passwords included. To keep everything on your own network, stop now and use --host instead."
)
_ENVIRONMENT_OVERRIDES = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "GRADIO_ANALYTICS_CACHE_FREQUENCY": str(10**9),  # Otherwise Gradio aggregates its usage after every event.
    "GRADIO_DEBUG": "0",
    "GRADIO_ROOT_PATH": "",
    "GRADIO_VIBE_MODE": "",
    "FASTAPI_OTEL_AUTO_CONFIGURE": "false",
}


@dataclass(frozen=True)
class RunningServer:
    context: ServerContext
    blocks: gr.Blocks

    def close(self) -> None:
        self.context.app_state.reference_photos.cancel_downloads()
        self.blocks.close(verbose=False)


def run_server(
    access: AccessConfig,
    accounts: AccountStore,
    library: Path | None,
    model: Path | None,
    port: int | None,
    open_browser: bool,
) -> None:
    """Serve until SIGINT or SIGTERM."""
    app_state = AppState(access, library, model)
    if not app_state.model.backbone:
        directory = get_vision_directory(app_state.model.encoder.spec.name)
        download = start_text_download(directory)
        app_state.get_text_download_fraction = lambda: (
            get_text_download_fraction(directory) if download.is_alive() else 1
        )
    if access.share:
        print_message(_RELAY_NOTICE)
        if sys.stdin.isatty() and input("Make the link? [y/N] ").strip().lower() not in ("y", "yes"):
            return
    server = launch_server(app_state, accounts, port)
    threading.Thread(target=warm_up_server, args=(server.context,), daemon=True).start()
    if access.demo:
        app_state.reference_photos.start_downloads()
    start_url = print_addresses(server)
    if open_browser and not access.embedding_origin:
        webbrowser.open(start_url)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(_EXPIRY_INTERVAL_SECONDS)
            app_state.expire_sessions(time.monotonic())
    server.close()


def launch_server(app_state: AppState, accounts: AccountStore, port: int | None) -> RunningServer:
    """Start serving in a thread. Every Gradio option that an environment variable could change is set explicitly."""
    access = app_state.access
    os.environ.update(_ENVIRONMENT_OVERRIDES)
    _bypass_proxy_for(access.host)
    context, blocks = ServerContext(app_state, Authenticator(access, accounts)), build_blocks(app_state)
    page_options = get_launch_options()
    try:
        blocks.launch(
            **page_options | {"head": _build_head(access) + page_options["head"]},
            server_name=format_url_host(access.host),
            server_port=port,
            share=access.share,
            root_path=access.public_url,
            trusted_origins=[f"{scheme}://{host}" for host in access.public_hosts for scheme in ("http", "https")],
            app_kwargs={"middleware": build_middleware(context), "routes": build_routes(app_state)},
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            mcp_server=False,
            pwa=False,
            state_session_capacity=100,
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError as error:
        raise ScanError(
            f"SCAN cannot listen on {access.host}, port {port or 7860}. Choose another with --port."
        ) from error
    if blocks.share_url:
        access.public_hosts.add(urlsplit(blocks.share_url).netloc)
    context.shared_urls.extend(list_shared_urls(access, blocks.server_port, blocks.share_url))
    return RunningServer(context, blocks)


def warm_up_server(context: ServerContext) -> None:
    """Load the encoder, and index the photos and their fingerprints. The page is usable, and requests wait."""
    app_state = context.app_state
    try:
        app_state.model.encoder.warm_up()
        if app_state.owner_clinic:
            with show_progress_bars() as progress:
                app_state.owner_clinic.get_index(progress)
            app_state.owner_clinic.get_predictor()
    except ScanError as error:
        print_warnings([f"Error: {error}"])
    else:
        context.ready.set()
        if app_state.owner_clinic:
            with suppress(ScanError):  # The first save reports it.
                load_hash_keys(app_state.owner_clinic.library, app_state.owner_clinic.get_index().photos)


def print_addresses(server: RunningServer) -> str:
    """Print how to reach the server, and return the URL for the owner's browser."""
    access, shared_urls = server.context.app_state.access, server.context.shared_urls
    url = f"{access.public_url}/" if access.public_url else str(server.blocks.local_url)
    if shared_urls:
        segno.make_qr(shared_urls[0]).terminal(compact=True, border=2)
        print_message(f"The link to share: {' or '.join(shared_urls)}")
    has_owner_link = access.shared and access.password and not access.demo
    start_url = f"{url}?owner={access.owner_key}" if has_owner_link else url
    if has_owner_link:
        print_message(f"Your own link, with the owner's rights. Keep it to yourself: {start_url}")
    if access.is_password_generated:
        print_message(f"Password: {access.password}")
    print_message(f"SCAN is at {url}")
    return start_url


def _bypass_proxy_for(host: str) -> None:
    """Keep Gradio's requests to its own server away from the HTTP proxy. Downloads still use the proxy."""
    # On Windows and macOS any `*_proxy` variable hides the system's proxy settings, so those are exported too.
    proxies = getproxies()
    proxies["no"] = ",".join(dict.fromkeys(filter(None, [*proxies.get("no", "").split(","), *LOOPBACK_HOSTS, host])))
    os.environ.update({f"{scheme}_proxy": value for scheme, value in proxies.items()})


def _build_head(access: AccessConfig) -> str:
    scripts = ["connection.js", "upload.js"] + (["frame.js"] if access.embedding_origin else [])
    script = "".join(map(read_static_text, scripts))
    return f"<style>{read_static_text('connection.css')}</style><script>'use strict';{script}</script>"
