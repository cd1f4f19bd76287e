"""Who can reach what: sign-in, roles, throttling, cookies and origins. Every request stays on loopback."""

import re
from itertools import count

import pytest
from fastapi.routing import iter_route_contexts

from app.web import server as web_server
from app.web.access import AccessConfig, Role
from app.web.accounts import AccountStore
from app.web.application import build_application
from app.web.authentication import MAX_FAILURES_PER_ACCOUNT, MAX_FAILURES_PER_CLIENT
from app.web.routes import build_routes
from benchmarks.serving import HttpSession
from scan_core import ScanError
from tests.app.servers import PASSWORD, SHARED, copy_library, launch_app

# The minimum role for each of the application's routes, stated apart from the code that enforces it.
EXPECTED_ROLES = {
    "GET /api/v1/openapi.json": Role.VIEWER,
    "POST /api/v1/classify": Role.VIEWER,
    "POST /api/v1/teach": Role.EDITOR,
    "GET /api/v1/conditions": Role.VIEWER,
    "PATCH /api/v1/conditions/{condition_id}": Role.EDITOR,
    "DELETE /api/v1/conditions/{condition_id}": Role.EDITOR,
    "GET /api/v1/cases": Role.EDITOR,
    "POST /api/v1/cases": Role.EDITOR,
    "GET /api/v1/cases/{case_id}": Role.EDITOR,
    "PATCH /api/v1/cases/{case_id}": Role.EDITOR,
    "DELETE /api/v1/cases/{case_id}": Role.EDITOR,
    "GET /api/v1/cases/{case_id}/result": Role.EDITOR,
    "PUT /api/v1/cases/{case_id}/diagnosis": Role.EDITOR,
    "GET /accounts": Role.OWNER,
    "POST /accounts/add": Role.OWNER,
    "POST /accounts/remove": Role.OWNER,
    "POST /accounts/set-role": Role.OWNER,
    "POST /accounts/set-password": Role.OWNER,
    "POST /accounts/create-token": Role.OWNER,
    "POST /accounts/revoke-token": Role.OWNER,
    "GET /accounts/password": Role.VIEWER,
    "POST /accounts/password": Role.VIEWER,
    "POST /sign-out": Role.VIEWER,
}
PUBLIC_ROUTES = {"GET /healthz", "GET /gradio_api/startup-events"}
CLIENT_ADDRESSES = (f"192.0.2.{number}" for number in count(1))


@pytest.fixture(scope="module")
def app(model, taught_library_path, tmp_path_factory):
    with launch_app(model, copy_library(taught_library_path, tmp_path_factory.mktemp("shared")), **SHARED) as launched:
        launched.add_account_for_each_role()
        yield launched


@pytest.fixture
def library_path(taught_library_path, tmp_path):
    return copy_library(taught_library_path, tmp_path)


def list_routes(application):
    """Return each route as "METHOD /path"."""
    contexts = iter_route_contexts(application.routes)
    return sorted({f"{method} {route.path}" for route in contexts for method in (route.methods or set()) - {"HEAD"}})


def request_route(client, route):
    method, path = route.split()
    return client.request(method, re.sub(r"\{.*?\}", "999", path)).status_code


def get_role(client):
    """Infer the role from what the server allows."""
    probes = {Role.OWNER: "accounts", Role.EDITOR: "api/v1/cases", Role.VIEWER: "api/v1/conditions"}
    return next((role for role, path in probes.items() if client.get(path).status_code == 200), None)


def attempt_sign_in(client, name, password, address):
    """`address` is what a proxy on loopback would report."""
    form, headers = {"name": name, "password": password}, {"X-Forwarded-For": address}
    return client.post("", data=form, headers=headers, follow_redirects=False).status_code


def test_every_route_refuses_an_anonymous_request(app):
    routes = list_routes(app.server.blocks.app) + list_routes(build_application(app.server.context))
    assert {"POST /scan/upload", "POST /gradio_api/upload", "GET /config", *EXPECTED_ROLES} < set(routes)
    client = HttpSession(app.url)  # It has a cookie, but has not signed in.
    assert {route for route in routes if request_route(client, route) != 401} == PUBLIC_ROUTES


@pytest.mark.parametrize("role", Role, ids=lambda role: role.label)
def test_each_role_is_refused_on_exactly_the_routes_above_it(app, role):
    routes = sorted(set(list_routes(build_application(app.server.context))) - PUBLIC_ROUTES)
    assert routes == sorted(EXPECTED_ROLES)
    browser_client, token_client = app.sign_in(role.label), app.create_client(app.create_token(role.label))
    for route in sorted(routes, key=lambda route: route == "POST /sign-out"):
        status = request_route(browser_client, route)
        assert status in ((403,) if role < EXPECTED_ROLES[route] else (200, 204, 400, 404, 422)), route
        assert request_route(token_client, route) == (status if " /api/" in route else 401), route


@pytest.mark.parametrize("role", Role, ids=lambda role: role.label)
def test_each_role_is_refused_on_exactly_the_page_routes_above_it(app, role):
    routes = [route for route in build_routes(app.state) if "{library}" in route.path]
    assert {Role.VIEWER, Role.EDITOR} <= {route.endpoint.required_role for route in routes}
    client = app.sign_in(role.label)
    for route in routes:
        path = route.path.replace("{library}", app.state.owner_library_key)
        status = request_route(client, f"{min(route.methods)} {path}")
        assert status == (403 if role < route.endpoint.required_role else 404), route.path


def test_shared_password_is_a_viewer_and_the_owner_link_needs_it_too(app):
    assert get_role(app.sign_in()) == Role.VIEWER
    assert get_role(HttpSession(app.owner_link)) is None
    assert get_role(HttpSession(f"{app.url}?owner=wrong", PASSWORD)) == Role.VIEWER
    assert get_role(HttpSession(app.owner_link, PASSWORD)) == Role.OWNER
    signed_in_first = app.sign_in()
    signed_in_first.get(app.owner_link)
    assert get_role(signed_in_first) == Role.OWNER


def test_role_change_and_removal_apply_to_the_next_request(app):
    account = app.accounts.add_account("Locum", Role.EDITOR, PASSWORD)
    clients = [app.sign_in("Locum"), app.sign_in("locum"), app.create_client(app.create_token("Locum"))]
    assert [get_role(client) for client in clients] == [Role.EDITOR] * 3
    app.accounts.set_role(account, Role.VIEWER)
    assert [get_role(client) for client in clients] == [Role.VIEWER] * 3
    assert "Removed the account" in app.sign_in("owner").post("accounts/remove", data={"name": "Locum"}).text
    assert [get_role(client) for client in clients] == [None] * 3


def test_sign_out_revokes_a_copy_of_the_cookie(app):
    client, copy, other_browser = app.sign_in("editor"), app.create_client(), app.sign_in("editor")
    copy.cookies.update(client.cookies)
    assert get_role(copy) == Role.EDITOR
    assert client.post("sign-out").status_code == 204
    assert [get_role(each) for each in (client, copy, other_browser)] == [None, None, Role.EDITOR]


def test_open_work_belongs_to_one_person_in_one_browser(app):
    client = app.sign_in("editor")
    first_session = client.get("scan/session").json()
    attempt_sign_in(client, "viewer", PASSWORD, "127.0.0.1")
    assert client.get("scan/session").json()["run"] != first_session["run"]
    attempt_sign_in(client, "editor", PASSWORD, "127.0.0.1")
    assert client.get("scan/session").json() == first_session
    assert app.sign_in("editor").get("scan/session").json()["run"] != first_session["run"]


def test_owner_cannot_remove_or_demote_her_own_account(app):
    owner = app.sign_in("owner")
    for action in ("remove", "set-role"):
        assert "Ask another owner" in owner.post(f"accounts/{action}", data={"name": "OWNER", "role": "viewer"}).text
    assert get_role(owner) == Role.OWNER


def test_changing_own_password_signs_out_only_the_other_browsers(app):
    app.accounts.add_account("Nurse", Role.VIEWER, PASSWORD)
    client, other_browser = app.sign_in("Nurse"), app.sign_in("Nurse")
    form = {"old_password": "wrong", "new_password": "battery staple"}
    assert client.post("accounts/password", data=form).status_code == 400
    assert client.post("accounts/password", data=form | {"old_password": PASSWORD}).status_code == 200
    assert (get_role(client), get_role(other_browser)) == (Role.VIEWER, None)
    assert app.accounts.verify_password("Nurse", "battery staple")


def test_throttled_client_locks_nobody_else_out(app):
    stranger, address, known_browser = app.create_client(), next(CLIENT_ADDRESSES), app.sign_in("viewer")
    statuses = [attempt_sign_in(stranger, "viewer", "wrong", address) for _ in range(MAX_FAILURES_PER_CLIENT + 1)]
    assert statuses == [401] * MAX_FAILURES_PER_CLIENT + [429]
    assert attempt_sign_in(stranger, "editor", PASSWORD, address) == 429
    headers = {"Authorization": f"Bearer {PASSWORD}", "X-Forwarded-For": address}
    assert stranger.get("api/v1/conditions", headers=headers).status_code == 429
    assert attempt_sign_in(app.create_client(), "viewer", PASSWORD, next(CLIENT_ADDRESSES)) == 303
    assert attempt_sign_in(known_browser, "viewer", PASSWORD, address) == 303


def test_guesses_from_many_clients_throttle_one_account(model, library_path):
    with launch_app(model, library_path, allow_edit=True, **SHARED) as app:
        app.accounts.add_account("viewer", Role.VIEWER, PASSWORD)
        stranger, known_browser = app.create_client(), app.sign_in()
        for _ in range(MAX_FAILURES_PER_ACCOUNT):
            assert attempt_sign_in(stranger, "", "wrong", next(CLIENT_ADDRESSES)) == 401
        assert attempt_sign_in(stranger, " ", PASSWORD, next(CLIENT_ADDRESSES)) == 429
        assert attempt_sign_in(stranger, "viewer", PASSWORD, next(CLIENT_ADDRESSES)) == 303
        assert attempt_sign_in(known_browser, "", PASSWORD, next(CLIENT_ADDRESSES)) == 303
        # --allow-edit raises the shared password's role, and no account's.
        assert (get_role(known_browser), get_role(stranger)) == (Role.EDITOR, Role.VIEWER)


def test_oversized_sign_in_form_is_refused(app):
    assert app.create_client().post("", data={"password": "x" * 100_000}).status_code == 413


def test_sign_in_survives_a_restart_unless_the_shared_password_changed(model, library_path):
    with launch_app(model, library_path, **SHARED) as app:
        app.accounts.add_account("editor", Role.EDITOR, PASSWORD)
        clients = [app.sign_in("editor"), app.sign_in(), HttpSession(app.owner_link, PASSWORD)]
    with launch_app(model, library_path, app.port, **SHARED):
        assert [get_role(client) for client in clients] == [Role.EDITOR, Role.VIEWER, Role.OWNER]
    with launch_app(model, library_path, app.port, **SHARED | {"password": "another password"}):
        assert [get_role(client) for client in clients] == [Role.EDITOR, None, None]


def test_two_instances_on_one_port_keep_separate_cookies(model, library_path, tmp_path_factory):
    """As for two containers, or two hosts behind one proxy, that each listen on the default port."""
    other_library_path = copy_library(library_path, tmp_path_factory.mktemp("other"))
    with launch_app(model, library_path, **SHARED) as app:
        client = app.sign_in()
    with launch_app(model, other_library_path, app.port, **SHARED):
        assert get_role(client) is None
        assert attempt_sign_in(client, "", PASSWORD, "127.0.0.1") == 303
    with launch_app(model, library_path, app.port, **SHARED):
        assert get_role(client) == Role.VIEWER


def test_local_mode(model, library_path, monkeypatch):
    for name in ("GRADIO_SHARE", "GRADIO_ANALYTICS_ENABLED"):
        monkeypatch.setenv(name, "True")
    monkeypatch.setenv("GRADIO_SERVER_NAME", "127.0.0.2")
    monkeypatch.setattr("gradio.networking.setup_tunnel", lambda **_: pytest.fail("A share link was requested."))
    with launch_app(model, library_path) as app:
        client = HttpSession(app.url)
        config = client.get("config").json()
        assert (config["analytics_enabled"], config["run_history"]) == (False, False)
        for path in ("gradio_api/file=README.md", "gradio_api/deep_link?session_hash=a", "monitoring"):
            assert client.get(path).status_code == 404, path
        assert client.post("gradio_api/upload", files={"files": b"x"}).status_code == 404

        for headers in (
            {"Host": "other.example"},
            {"Origin": "http://other.example"},
            {"Sec-Fetch-Site": "same-site"},
            {"X-Forwarded-For": "192.0.2.1"},
        ):
            for method, path in (("GET", "api/v1/cases"), ("POST", "scan/upload"), ("POST", "accounts/add")):
                assert client.request(method, path, headers=headers).status_code == 403, (path, headers)

        report_path = f"scan/{app.state.owner_library_key}/cases/999/report"
        assert app.create_client().get(report_path).status_code == 401
        assert app.create_client().get(report_path, headers={"Sec-Fetch-Mode": "navigate"}).status_code == 404

        app.accounts.add_account("editor", Role.EDITOR, PASSWORD)
        assert get_role(client) == get_role(app.create_client()) == Role.OWNER
        app.accounts.add_account("owner", Role.OWNER, PASSWORD)
        assert get_role(client) is None
        assert client.post("", data={"password": ""}).status_code == 401


@pytest.mark.parametrize("options", [{"share": True}, {"host": "0.0.0.0"}, {"public_url": "https://clinic.example/a"}])
def test_every_way_of_sharing_has_a_password_or_an_owner_account(options):
    assert len(AccessConfig.from_options({}, **options).password) > 15
    assert AccessConfig.from_options({}, has_owner_account=True, **options).password == ""
    assert AccessConfig.from_options({"SCAN_PASSWORD": PASSWORD}, **options).password == PASSWORD
    with pytest.raises(ScanError, match="at least 8"):
        AccessConfig.from_options({"SCAN_PASSWORD": "1234"}, **options)


def test_share_link_through_a_fake_tunnel(model, library_path, monkeypatch, capsys):
    monkeypatch.setattr("gradio.networking.setup_tunnel", lambda **_: "https://link.example")
    monkeypatch.setattr("gradio.networking.url_ok", lambda url: True)
    with launch_app(model, library_path, share=True) as app:
        # With no shared password and no account left, nobody gets in.
        assert get_role(HttpSession(app.url)) is None
        app.accounts.add_account("viewer", Role.VIEWER, PASSWORD)
        headers = {"Host": "link.example", "Origin": "https://link.example", "X-Forwarded-Proto": "https"}
        response = app.create_client().post("", data={"name": "viewer", "password": PASSWORD}, headers=headers)
        assert response.status_code == 303
        assert {"httponly", "secure", "samesite=lax"} <= set(response.headers["set-cookie"].split("; "))
        web_server.print_addresses(app.server)
    output = capsys.readouterr().out
    assert ("The link to share: https://link.example/" in output, "▀" in output, "owner" in output) == (
        True,
        True,
        False,
    )


def test_relay_is_named_before_any_link_is_created(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda question: "no")
    monkeypatch.setattr(web_server, "launch_server", lambda *_: pytest.fail("The server was started."))
    web_server.run_server(AccessConfig(share=True, password=PASSWORD), AccountStore(None), None, None, None, False)
    assert "third party" in capsys.readouterr().out
