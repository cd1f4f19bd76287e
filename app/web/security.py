"""The outermost middleware: refuses requests from other sites, and sets the security headers of every response."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.web.access import LOOPBACK_HOSTS, AccessConfig

_CACHEABLE_PATH = re.compile(r"/(assets/.+|static/.+|theme\.css|favicon\.ico|scan/plotly\.js)")
# Gradio requests its startup route itself, and the response is only `true` or `false`.
_PUBLIC_PATHS = ("/healthz", "/gradio_api/startup-events")
_PROXY_HEADER_PREFIXES = ("x-forwarded-", "forwarded", "x-real-ip")
# Gradio's page needs inline scripts and eval. The purpose here is that no other origin is ever contacted.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; object-src 'none'; form-action 'self'; frame-ancestors {}"
)


def is_public_request(scope: Scope) -> bool:
    return scope["method"] in ("GET", "HEAD") and scope["path"] in _PUBLIC_PATHS


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, access: AccessConfig) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            handler = self.app
            if not (is_public_request(scope) or (self._is_trusted_host(scope) and self._is_same_origin(scope))):
                handler = PlainTextResponse(
                    "This request did not come from SCAN's own page. Behind a proxy, set --public-url.", 403
                )
            await handler(scope, receive, self._add_security_headers(scope["path"], send))
        else:
            await send({"type": "websocket.close"})

    def _is_trusted_host(self, scope: Scope) -> bool:
        """Prevent DNS rebinding in local mode. In the shared modes the cookie prevents it."""
        headers = Headers(scope=scope)
        hostname = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")
        # Behind an undeclared proxy, every client would have the owner's role.
        is_proxied = any(name.startswith(_PROXY_HEADER_PREFIXES) for name in headers)
        return self.access.shared or (hostname in LOOPBACK_HOSTS and not is_proxied)

    def _is_same_origin(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        if "origin" not in headers:
            if (scope["method"], scope["path"]) == ("GET", "/"):
                return True  # A link from another site, or the embedding iframe.
        elif urlsplit(headers["origin"]).netloc.lower() not in {
            headers.get("host", "").lower(),
            *self.access.public_hosts,
        }:
            return False
        return headers.get("sec-fetch-site", "none") in ("none", "same-origin")

    def _add_security_headers(self, path: str, send: Send) -> Send:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                is_cacheable = message["status"] == 200 and _CACHEABLE_PATH.fullmatch(path)
                MutableHeaders(scope=message).update(
                    {
                        "Cache-Control": "private, max-age=3600" if is_cacheable else "no-store",
                        "Content-Security-Policy": _CONTENT_SECURITY_POLICY.format(
                            self.access.embedding_origin or "'none'"
                        ),
                        "Cross-Origin-Resource-Policy": "cross-origin" if path == "/" else "same-origin",
                        "X-Content-Type-Options": "nosniff",
                        "Referrer-Policy": "same-origin",
                    }
                )
            await send(message)

        return send_with_headers
