"""SCAN's own routes: uploads, pictures, reports, and those that the tabs declare. Each serves one session only."""

import time
from collections.abc import Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from app.rendering import get_plotly_path
from app.web.access import Role
from app.web.form import Field, Form
from app.web.page import ForbiddenError, Page
from app.web.pictures import serve_picture
from app.web.report_links import serve_saved_report, serve_unsaved_report
from app.web.sessions import Identity, PageRecord
from app.web.state import AppState
from app.web.tab import RouteSpec
from app.web.tabs.registry import list_tab_types
from app.web.uploads import UploadStore, build_upload_route
from scan_core.errors import ScanError
from scan_core.storage.history import use_actor

type RouteHandler = Callable[[Page, Form], Response]


def build_routes(app_state: AppState) -> list[Route]:
    """Each route's endpoint that takes a `Page` has the attribute `required_role`."""

    def get_upload_store(request: Request) -> UploadStore:
        user_session = app_state.get_session(Identity.from_request_state(request.state))
        user_session.count_request()
        return user_session.uploads

    create_route = partial(_create_route, app_state)
    routes = [
        build_upload_route(get_upload_store),
        Route("/scan/plotly.js", lambda request: FileResponse(get_plotly_path(), media_type="text/javascript")),
        create_route("cases/{case}/report", Role.EDITOR, serve_saved_report),
        create_route("reports/{report}", Role.VIEWER, serve_unsaved_report),
        create_route("{page}/picture", Role.VIEWER, serve_picture),
        create_route("{page}/close", Role.VIEWER, _close_page, method="POST"),
    ]
    for tab_type in list_tab_types(app_state.access.demo):
        for name, spec in tab_type.list_specs(RouteSpec).items():
            required_role = max(spec.required_role, tab_type.required_role)
            routes.append(create_route(f"{{page}}/{spec.path}", required_role, getattr(tab_type(), name)))
    return routes


def _create_route(
    app_state: AppState, path: str, required_role: Role, handler: RouteHandler, method: str = "GET"
) -> Route:
    def endpoint(request: Request) -> Response:
        query: dict[Field, object] = {name: request.query_params.getlist(name) for name in request.query_params}
        try:
            page = _find_page(app_state, request, required_role)
            with use_actor(page.user_session.identity.actor):
                return handler(page, Form(dict([*query.items(), *request.path_params.items()])))
        except ScanError as error:
            return PlainTextResponse(str(error), 403 if isinstance(error, ForbiddenError) else 404)

    vars(endpoint)["required_role"] = required_role
    return Route(f"/scan/{{library}}/{path}", endpoint, methods=[method])


def _find_page(app_state: AppState, request: Request, required_role: Role) -> Page:
    """Return the session's page that the path names. A path without a page id gets any page on its library."""
    user_session = app_state.get_session(Identity.from_request_state(request.state))
    library_key, page_id = request.path_params["library"], request.path_params.get("page")
    records = [*app_state.list_pages(user_session), PageRecord("", user_session.demo_library)]
    pages = [Page(app_state, user_session, record) for record in records]
    pages = [page for page in pages if page.library_key == library_key]
    if pages:
        pages[0].require_role(required_role)
    for page in pages:
        if page_id in (None, page.record.id):
            return page
    raise ScanError("This link belongs to a page that is not open in this browser.")


def _close_page(page: Page, form: Form) -> Response:
    page.record.closed_at = time.monotonic()
    return Response(status_code=204)
