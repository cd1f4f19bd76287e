"""The app behind an HTTP proxy, behind nginx, and as a Hugging Face Space. Every request stays on loopback."""

import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from app.web.access import AccessConfig
from app.web.addresses import list_shared_urls
from app.web.space import CHECKOUT_DIRECTORY, stage_space_files
from benchmarks.serving import HttpSession, find_free_port, start_server
from scan_core import ScanError
from tests.app.servers import PASSWORD, copy_library, launch_app
from tests.synthetic_images import create_photo_file

TIMEOUT_MS = 60_000
PHOTO = create_photo_file("ring", 9).read()


@contextmanager
def serve_html(html):
    """Answer every GET with `html`. Yield the port and the list of request targets."""
    targets = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            targets.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port, targets
        finally:
            server.shutdown()


@contextmanager
def run_nginx(directory, port, locations):
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/pid; events {{}} http {{ access_log off;"
        + "".join(f"{kind}_temp_path {directory};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        + f"server {{ listen 127.0.0.1:{port}; {locations} }} }}"
    )
    process = subprocess.Popen(["nginx", "-e", "stderr", "-c", directory / "nginx.conf"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def test_http_proxy_is_used_for_downloads_but_not_for_loopback(model, monkeypatch):
    with serve_html("") as (proxy_port, targets):
        for name in ("http_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "")
            monkeypatch.delenv(name)  # Set first, so that the app's changes to it are undone too.
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy_port}")
        with launch_app(model) as app:
            assert HttpSession(app.url).get("config").status_code == 200
            assert targets == []
            httpx.get("http://downloads.invalid/encoder")
        assert targets == ["http://downloads.invalid/encoder"]


def test_shared_urls_prefer_the_office_network(monkeypatch):
    addresses = ["127.0.0.1", "172.17.0.1", "169.254.3.4", "10.0.0.7", "192.168.1.20"]
    adapter = SimpleNamespace(ips=[SimpleNamespace(ip=address, is_IPv4=True) for address in addresses])
    monkeypatch.setattr("ifaddr.get_adapters", lambda: [adapter])
    expected = ["http://192.168.1.20:80/", "http://10.0.0.7:80/", "http://172.17.0.1:80/"]
    assert list_shared_urls(AccessConfig(host="0.0.0.0"), 80, None) == expected
    assert list_shared_urls(AccessConfig(host="fd00::1"), 80, None) == ["http://[fd00::1]:80/"]
    assert list_shared_urls(AccessConfig(), 80, None) == []


def test_staging_leaves_out_the_users_files(tmp_path):
    stage_space_files(checkout := tmp_path / "checkout")
    expected_paths = {path.relative_to(checkout) for path in checkout.rglob("*")}
    shutil.copy(CHECKOUT_DIRECTORY / ".dockerignore", checkout)
    for name in ("a.jpg", "labels.csv", "report.html", "library.sqlite", ".env", "app/static/b.png", "assets/c.jpg"):
        (checkout / name).write_text("private")
    stage_space_files(staged := tmp_path / "staged", checkout)
    assert {path.relative_to(staged) for path in staged.rglob("*")} == expected_paths
    with pytest.raises(ScanError, match="new or empty"):
        stage_space_files(checkout, checkout)


def test_staged_space_starts_as_a_demo(scan, tmp_path):
    assert scan("stage-space", tmp_path / "space")[0] == 0
    command = [sys.executable, str(tmp_path / "space" / "app.py")]
    with start_server("--host=127.0.0.1", command=command, SPACE_ID="a/b") as server:
        client = httpx.Client(base_url=server.url, timeout=600, trust_env=False)
        page = client.get("")
        assert page.headers["content-security-policy"].endswith("frame-ancestors https://huggingface.co")
        assert {"samesite=none", "secure", "partitioned"} <= set(page.headers["set-cookie"].split("; "))
        assert client.post("api/v1/classify", files={"photos": ("a.jpg", PHOTO)}).json()[0]["ranking"]
        assert client.get("accounts").status_code == 403


def choose_photo(scope, tab, content=PHOTO):
    file = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": content}
    scope.locator(f"#tab-{tab} [data-drop] input[type=file]:not([webkitdirectory])").first.set_input_files(file)


def test_page_works_in_a_tall_cross_site_iframe(model, page):
    port = find_free_port()
    sandbox = "allow-downloads allow-forms allow-modals allow-popups allow-same-origin allow-scripts"
    html = f'<iframe src="http://127.0.0.1:{port}/" sandbox="{sandbox}" style="width: 100%; height: 3000px"></iframe>'
    with serve_html(html) as (parent_port, _):
        parent_origin = f"http://localhost:{parent_port}"
        with launch_app(model, port=port, embedding_origin=parent_origin) as app:
            page.goto(parent_origin)
            frame = page.frame_locator("iframe")
            choose_photo(frame, "classify", b"not a photo")
            expect(frame.locator(".notice.error")).to_be_in_viewport(ratio=1, timeout=TIMEOUT_MS)
            assert page.evaluate("scrollY") == 0

            choose_photo(frame, "classify")
            link = frame.get_by_role("link", name="Report", exact=True)
            with page.expect_popup() as popup:
                link.click()
            expect(popup.value).to_have_title(re.compile("SCAN case report"), timeout=TIMEOUT_MS)
            # Outside the iframe's cookie partition, the link itself is refused.
            assert popup.value.goto(app.url + link.get_attribute("href")).status == 401
            popup.value.close()

            frame.get_by_role("tab", name="Label").click()
            choose_photo(frame, "label")
            with page.expect_download() as download:
                frame.get_by_role("link", name="Download as CSV").click()
            assert download.value.suggested_filename.endswith(".csv")
            assert "a.jpg" in download.value.path().read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_documented_nginx_block_under_a_sub_path(model, page, taught_library_path, tmp_path, pytestconfig):
    inner_port, outer_port = find_free_port(), find_free_port()
    location = (pytestconfig.rootpath / "docs/sharing.md").read_text().split("```nginx")[1].split("```")[0]
    public_url, failed_urls = f"http://127.0.0.1:{outer_port}/clinic/scan", []
    access = {"public_url": public_url, "password": PASSWORD}
    with (
        run_nginx(tmp_path, outer_port, location.replace("7860", str(inner_port))),
        launch_app(model, copy_library(taught_library_path, tmp_path), inner_port, **access) as app,
    ):
        page.goto(f"{public_url}/?owner={app.state.access.owner_key}")
        page.on("response", lambda response: response.status < 400 or failed_urls.append(response.url))
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Sign in").click()
        choose_photo(page, "classify")
        page.wait_for_function(
            "[...document.images].some((image) => image.naturalWidth && image.src.includes('/picture'))"
        )
        assert [cookie["path"] for cookie in page.context.cookies()] == ["/clinic/scan"]

        page.goto(f"{public_url}/accounts")
        form = page.get_by_role("form", name="Add an account")
        for name in ("Reception", "Locum"):  # The second form is on the page that the first one returns.
            form.get_by_label("Name").fill(name)
            form.get_by_label("Password").fill(PASSWORD)
            form.get_by_role("button").click()
            page.get_by_role("listitem", name=name).wait_for()
        assert (page.url, failed_urls) == (f"{public_url}/accounts", [])
