"""The routes of case reports. A link names one case, so that it never shows the next patient."""

from starlette.responses import HTMLResponse, Response

from app.reports.case import render_case_report
from app.web.access import Role
from app.web.form import Form
from app.web.open_case import OpenCase
from app.web.page import Page
from scan_core.errors import ScanError
from scan_core.storage.case_records import Case


def get_saved_report_url(page: Page, case: Case) -> str:
    return f"scan/{page.library_key}/cases/{_format_case_key(case)}/report"


def _format_case_key(case: Case) -> str:
    """The creation time is included, because ids are used again after an older backup is restored."""
    return f"{case.id}-{case.created_at:%Y%m%d%H%M%S%f}"


def serve_saved_report(page: Page, form: Form) -> Response:
    page.user_session.count_request()
    cases = page.clinic.cases
    case_key = form.get_text("case")
    case = cases.get_case(Form({"case": case_key.partition("-")[0]}).get_integer("case"))
    if case_key != _format_case_key(case):
        raise ScanError("The case of this report is no longer in the library.")
    queries, result = cases.load_queries(case.id), cases.get_result(case.id)
    return HTMLResponse(render_case_report(page.clinic, queries, result, form.get_flag("evidence"), case))


def serve_unsaved_report(page: Page, form: Form) -> Response:
    """Render the open case with this id. Once it is closed, serve the report as it was last opened."""
    user_session, with_evidence = page.user_session, form.get_flag("evidence")
    user_session.count_request()
    if with_evidence:
        page.require_role(Role.EDITOR)
    cache_key = f"{page.library_key}/{form.get_text('report')}/{with_evidence}"
    for record in page.app_state.list_pages(user_session):
        case = Page(page.app_state, user_session, record).get_state(OpenCase)
        if case.result and case.id == form.get_text("report") and record.private_library is page.record.private_library:
            user_session.reports[cache_key] = render_case_report(
                page.clinic, case.queries, case.result, with_evidence, details=case.details
            )
    if (report := user_session.reports.get(cache_key)) is None:
        raise ScanError("This case is no longer open. If it was saved, its report is in the Cases tab.")
    return HTMLResponse(report)
