"""The owner's page of accounts, tokens and history, and each account's form to change its own password."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Request
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
lazy import segno

from app.rendering import render
from app.web.access import MIN_PASSWORD_LENGTH, Role
from app.web.account_manager import AccountManager
from app.web.accounts import get_account_key
from app.web.dependencies import MAX_ID, REQUIRE_OWNER, REQUIRE_VIEWER, Context
from scan_core.errors import ScanError

HISTORY_PAGE_SIZE = 100

Text = Annotated[str, Form()]

router = APIRouter(prefix="/accounts", include_in_schema=False)


class AccountsPage:
    def __init__(self, request: Request, context: Context) -> None:
        clinic = context.app_state.owner_clinic
        if clinic is None:
            raise HTTPException(404, "A demo has no accounts.")
        self.request, self.context = request, context
        self.manager = AccountManager(context.authenticator.accounts, clinic.library)

    def apply_change(self, change: Callable[[], str]) -> HTMLResponse:
        """Render the page with the message that `change` returns, or with its error."""
        try:
            return self.render(message=change())
        except ScanError as error:
            return self.render(error=str(error))

    def require_other_account(self, name: str) -> str:
        """Return `name`. An owner who removed or demoted herself would lose this page."""
        if get_account_key(name) == get_account_key(self.request.state.account):
            raise ScanError("You cannot remove your own account or change its role. Ask another owner.")
        return name

    def render(self, message: str = "", error: str = "", secret: str = "", before: int | None = None) -> HTMLResponse:
        store, history = self.manager.store, self.manager.library.list_history(HISTORY_PAGE_SIZE + 1, before)
        html = render(
            "accounts",
            is_post=self.request.method == "POST",
            message=message,
            error=error,
            secret=secret,
            access=self.context.app_state.access,
            own_name=self.request.state.account,
            roles=list(Role),
            min_password_length=MIN_PASSWORD_LENGTH,
            accounts=store.list_accounts(),
            tokens=[(token, datetime.fromtimestamp(token.created_at, UTC)) for token in store.list_tokens()],
            history=history[:HISTORY_PAGE_SIZE],
            has_older_history=len(history) > HISTORY_PAGE_SIZE,
            qr_codes={url: segno.make_qr(url).svg_data_uri(scale=5, light="#fff") for url in self.context.shared_urls},
        )
        return HTMLResponse(html, 400 if error else 200)


Page = Annotated[AccountsPage, Depends()]


@router.get("", dependencies=REQUIRE_OWNER)
def show_accounts(page: Page, before: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None) -> HTMLResponse:
    return page.render(before=before)


@router.post("/add", dependencies=REQUIRE_OWNER)
def add_account(page: Page, name: Text = "", role: Text = "", password: Text = "") -> HTMLResponse:
    return page.apply_change(lambda: page.manager.add_account(name, Role.parse(role), password))


@router.post("/remove", dependencies=REQUIRE_OWNER)
def remove_account(page: Page, name: Text) -> HTMLResponse:
    return page.apply_change(lambda: page.manager.remove_account(page.require_other_account(name)))


@router.post("/set-role", dependencies=REQUIRE_OWNER)
def set_role(page: Page, name: Text, role: Text) -> HTMLResponse:
    return page.apply_change(lambda: page.manager.set_role(page.require_other_account(name), Role.parse(role)))


@router.post("/set-password", dependencies=REQUIRE_OWNER)
def set_password(page: Page, name: Text, password: Text = "") -> HTMLResponse:
    return page.apply_change(lambda: page.manager.set_password(name, password))


@router.post("/create-token", dependencies=REQUIRE_OWNER)
def create_token(page: Page, name: Text, label: Text = "") -> HTMLResponse:
    try:
        return page.render(secret=page.manager.create_token(name, label))
    except ScanError as error:
        return page.render(error=str(error))


@router.post("/revoke-token", dependencies=REQUIRE_OWNER)
def revoke_token(page: Page, token_id: Annotated[int, Form()]) -> HTMLResponse:
    return page.apply_change(lambda: page.manager.revoke_token(token_id))


@router.get("/password", dependencies=REQUIRE_VIEWER)
def show_password_form(page: Page) -> HTMLResponse:
    return _render_password_form(page.request)


@router.post("/password", dependencies=REQUIRE_VIEWER)
async def change_own_password(page: Page, old_password: Text = "", new_password: Text = "") -> HTMLResponse:
    request, authenticator = page.request, page.context.authenticator
    name = _get_own_name(request)
    try:
        await authenticator.sign_in(request, name, old_password)
        await run_in_threadpool(page.manager.set_password, name, new_password)
        await authenticator.sign_in(request, name, new_password)
    except HTTPException as error:
        return _render_password_form(request, error=error.detail)
    except ScanError as error:
        return _render_password_form(request, error=str(error))
    return _render_password_form(request, is_changed=True)


def _get_own_name(request: Request) -> str:
    if not request.state.account:
        raise HTTPException(404, "You are not signed in with an account.")
    return str(request.state.account)


def _render_password_form(request: Request, error: str = "", is_changed: bool = False) -> HTMLResponse:
    values = {"name": _get_own_name(request), "min_password_length": MIN_PASSWORD_LENGTH}
    return HTMLResponse(render("change_password", error=error, is_changed=is_changed, **values), 400 if error else 200)
