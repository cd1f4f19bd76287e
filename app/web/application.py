"""The FastAPI application beside Gradio's, and the middleware stack in front of both."""

import re

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

from app.rendering import DISCLAIMER
from app.web import accounts_page
from app.web.api import cases, classify, conditions, teach
from app.web.api.schemas import ErrorResponse
from app.web.dependencies import REQUIRE_VIEWER, Context, ServerContext
from app.web.event_filter import EventFilterMiddleware
from app.web.security import SecurityMiddleware
from app.web.sign_in import SessionCookieMiddleware, SignInMiddleware
from app.web.uploads import MAX_FILES_PER_REQUEST
from scan_core.errors import ScanError
from scan_core.storage.errors import ConflictError, NotFoundError

_APPLICATION_PATH = re.compile(r"/(api|accounts)(/.*)?|/healthz|/sign-out")

MAX_BODY_BYTES = 2_000_000_000
MAX_DEMO_BODY_BYTES = 300_000_000
_ERROR_STATUSES = {NotFoundError: 404, ConflictError: 409}

router = APIRouter()


class Health(BaseModel):
    ready: bool


@router.get("/healthz", responses={503: {"model": Health}})
async def get_health(context: Context, response: Response) -> Health:
    """Needs no token. The status is 503 until the encoder is loaded and the library is indexed."""
    response.status_code = 200 if context.ready.is_set() else 503
    return Health(ready=context.ready.is_set())


@router.post("/sign-out", status_code=204, dependencies=REQUIRE_VIEWER, include_in_schema=False)
def sign_out(request: Request, context: Context) -> None:
    context.authenticator.sign_out(request)
    context.app_state.close_session(request.state.session_id)


def build_application(context: ServerContext) -> FastAPI:
    access = context.app_state.access
    application = FastAPI(
        title="SCAN",
        version="1",
        description=DISCLAIMER,
        servers=[{"url": access.public_url or "/"}],
        generate_unique_id_function=lambda route: route.name,
        max_body_size=MAX_DEMO_BODY_BYTES if access.demo else MAX_BODY_BYTES,
        form_limits={"max_files": MAX_FILES_PER_REQUEST},
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # Swagger UI and ReDoc load scripts from a CDN.
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={ScanError: _handle_scan_error, RequestValidationError: _handle_validation_error},
    )
    application.state.context = context
    application.include_router(router)
    application.include_router(accounts_page.router)
    for module in (classify, teach, conditions, cases):
        application.include_router(
            module.router,
            prefix="/api/v1",
            dependencies=[Depends(HTTPBearer(auto_error=False))],  # For the schema. `SignInMiddleware` checks it.
            responses={"4XX": {"model": ErrorResponse}},
        )
    return application


def build_middleware(context: ServerContext) -> list[Middleware]:
    """Return the stack, outermost first."""
    return [
        Middleware(SecurityMiddleware, context.app_state.access),
        Middleware(SessionCookieMiddleware, context.authenticator),
        Middleware(SignInMiddleware, context.authenticator),
        Middleware(_DispatchMiddleware, build_application(context)),
        Middleware(EventFilterMiddleware),
    ]


class _DispatchMiddleware:
    """Sends the application's paths to it, so that Gradio's catch-all routes never see them."""

    def __init__(self, app: ASGIApp, application: FastAPI) -> None:
        self.app, self.application = app, application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and _APPLICATION_PATH.fullmatch(scope["path"]):
            await self.application({**scope, "root_path": ""}, receive, send)
        else:
            await self.app(scope, receive, send)


async def _handle_scan_error(request: Request, error: ScanError) -> Response:
    return JSONResponse({"detail": str(error)}, _ERROR_STATUSES.get(type(error), 400))


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    """Give the shape of every other error. FastAPI's default would also echo the input."""
    messages = [f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()]
    return JSONResponse({"detail": "; ".join(messages)}, 422)
