"""The allow-list of Gradio's routes, and the filter on its events. Runs after `request.state` is set.

Gradio's upload, file, proxy, queue, deep-link, history and monitoring routes are not listed, so they answer 404.
"""

import hashlib
import json
import math
import re

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_GET_PATH = re.compile(
    r"/(assets/[\w.\-]+|static/(js|img|fonts)/[\w\-/]+(\.\w+)+|theme\.css|favicon\.ico)"
    r"|/|/config/?|/gradio_api/(app_id|info/?|startup-events)"
)
_EVENT_PATH = re.compile(r"/gradio_api/run/predict/?")
_SCAN_PATH = re.compile(r"/scan/[\w/.\-]+")
_MAX_EVENT_BYTES = 2_000_000


class EventFilterMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _SCAN_PATH.fullmatch(scope["path"]):
            return await self.app(scope, receive, send)
        request, path = Request(scope, receive), scope["path"]
        is_event = request.method == "POST" and _EVENT_PATH.fullmatch(path)
        if not (is_event or (request.method in ("GET", "HEAD") and _GET_PATH.fullmatch(path))):
            return await PlainTextResponse("Not found.", 404)(scope, receive, send)
        scope["query_string"] = b""  # Query parameters are Gradio's own options, such as loading a deep link.
        if is_event:
            if (event := await _read_event(request)) is None:
                return await PlainTextResponse("That is not an event of this page.", 400)(scope, receive, send)
            receive = _replace_body(json.dumps(filter_event(event, request.state.session_id)), receive)
        return await self.app(scope, receive, send)


def filter_event(event: dict[str, object], session_id: str) -> dict[str, object]:
    """Keep only scalars and lists of scalars. Gradio treats only an object as a file to read or a URL to fetch."""
    values, arguments = event.get("data"), event.get("event_data")
    return {
        "fn_index": _filter_scalar(event.get("fn_index")),
        "data": [_filter_value(value) for value in values] if isinstance(values, list) else [],
        "event_data": {name: _filter_value(value) for name, value in arguments.items()}
        if isinstance(arguments, dict)
        else {},
        # Gradio trusts any client that names a session. Binding the name to the cookie makes a stolen one useless.
        "session_hash": hashlib.sha256(f"{session_id}/{event.get('session_hash')!a}".encode()).hexdigest()[:24],
    }


def _filter_value(value: object) -> object:
    return [_filter_scalar(item) for item in value] if isinstance(value, list) else _filter_scalar(value)


def _filter_scalar(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON allows unpaired surrogates, and SQLite does not.
    return value if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else None


async def _read_event(request: Request) -> dict[str, object] | None:
    if not 0 < int(request.headers.get("content-length", 0)) <= _MAX_EVENT_BYTES:
        return None
    try:
        event = await request.json()
    except ValueError, RecursionError:
        return None
    return event if isinstance(event, dict) else None


def _replace_body(body: str, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body.encode()}]

    async def receive_replacement() -> Message:
        return pending.pop() if pending else await receive()

    return receive_replacement
