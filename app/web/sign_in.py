"""Middleware that signs browsers in and out, refuses anonymous requests, and sets `request.state`."""

import secrets
from functools import cache, partial
from urllib.parse import urlsplit

from fastapi.security.utils import get_authorization_scheme_param
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.rendering import render
from app.web.accounts import compute_digest
from app.web.authentication import Authenticator, Identity, derive_session_id, ensure_browser_id
from app.web.security import is_public_request

_MAX_FORM_BYTES = 8192
_SESSION_PREFIXES = ("/scan/", "/gradio_api/")


class SessionCookieMiddleware:
    """Starlette's `SessionMiddleware`, configured for the port and the scheme that each request arrives on."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._get_middleware = cache(partial(_create_session_middleware, app, authenticator))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        port = scope["server"][1] if scope["type"] == "http" else None
        is_https = port and Request(scope).headers.get("x-forwarded-proto") == "https"
        await self._get_middleware(port, bool(is_https))(scope, receive, send)


def _create_session_middleware(app: ASGIApp, authenticator: Authenticator, port: int | None, is_https: bool) -> ASGIApp:
    access, signing_key = authenticator.access, authenticator.accounts.signing_key
    is_embedded = bool(access.embedding_origin)
    # Browsers share cookies between ports, and two instances behind proxies or in containers may use one inner port.
    instance_id = compute_digest(f"{signing_key} {access.public_url} {port}")[:12]
    return SessionMiddleware(
        app,
        signing_key,
        session_cookie=f"scan-{instance_id}",
        max_age=None,
        path=urlsplit(access.public_url).path or "/",
        same_site="none" if is_embedded else "lax",
        https_only=is_https or is_embedded,
        partitioned=is_embedded,
    )


class SignInMiddleware:
    """Sets `session_id`, `role`, `account`, `actor` and `can_sign_out` on the state of each request that passes."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self.app, self.authenticator = app, authenticator
        self._run_id = secrets.token_hex(8)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or is_public_request(scope):
            await self.app(scope, receive, send)
        elif (scope["method"], scope["path"]) == ("POST", "/"):
            await RequestBodyLimitMiddleware(self._serve_sign_in, _MAX_FORM_BYTES)(scope, receive, send)
        else:
            handler = await self._select_handler(Request(scope))
            await handler(scope, receive, send)

    async def _select_handler(self, request: Request) -> ASGIApp:
        path = request.scope["path"]
        if path.startswith("/api/"):
            return await self._authenticate_api_request(request)
        # A bookmarked report may be a browser's first request. A demo has no such lasting link.
        is_bookmark = request.headers.get("sec-fetch-mode") == "navigate" and not self.authenticator.access.demo
        if path in ("/", "/scan/session") or is_bookmark:
            ensure_browser_id(request)
        if path == "/" and "owner" in request.query_params:
            self.authenticator.accept_owner_link(request, request.query_params["owner"])
            return RedirectResponse("./", 303)
        identity = self.authenticator.identify_browser(request)
        if identity is None:
            return self._refuse_anonymous_request(path)
        _set_state(request, identity)
        if path == "/scan/session":
            # `run` changes when the open work is gone from the server, and `user` when another person signs in.
            return JSONResponse({"run": compute_digest(self._run_id + request.state.session_id), "user": identity.key})
        if path.startswith(_SESSION_PREFIXES) and not request.state.session_id:
            return PlainTextResponse("Allow cookies, and reload the page.", 401)
        return self.app

    async def _authenticate_api_request(self, request: Request) -> ASGIApp:
        scheme, secret = get_authorization_scheme_param(request.headers.get("authorization"))
        try:
            if scheme.lower() == "bearer":
                _set_state(request, await self.authenticator.identify_bearer(request, secret))
            elif identity := self.authenticator.identify_browser(request):
                _set_state(request, identity)
            else:
                raise HTTPException(401, "Send the header “Authorization: Bearer TOKEN”.")
        except HTTPException as error:
            headers = {"WWW-Authenticate": "Bearer", **(error.headers or {})}
            return JSONResponse({"detail": error.detail}, error.status_code, headers)
        return self.app

    def _refuse_anonymous_request(self, path: str) -> Response:
        if path in ("/", "/accounts"):
            return HTMLResponse(self._render_form("sign_in"), 401)
        if path == "/scan/session":
            return HTMLResponse(self._render_form("sign_in_fields"), 401)
        return PlainTextResponse("Sign in on SCAN's page, then try again.", 401)

    async def _serve_sign_in(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, name = Request(scope, receive), ""
        response: Response = RedirectResponse("./", 303)
        try:
            async with request.form(max_files=0) as form:
                name, password = str(form.get("name", "")), str(form.get("password", ""))
            await self.authenticator.sign_in(request, name, password)
            ensure_browser_id(request)
        except HTTPException as error:
            response = HTMLResponse(self._render_form("sign_in", name, error.detail), error.status_code, error.headers)
        await response(scope, receive, send)

    def _render_form(self, template: str, name: str = "", message: str = "") -> str:
        return render(
            template,
            name=name,
            message=message,
            has_accounts=self.authenticator.accounts.has_account(),
            has_shared_password=bool(self.authenticator.access.password),
        )


def _set_state(request: Request, identity: Identity) -> None:
    request.scope["state"] = {
        "session_id": derive_session_id(request, identity),
        "role": identity.role,
        "account": identity.account.name if identity.account else "",
        "actor": identity.actor,
        "can_sign_out": identity.is_signed_in,
    }
