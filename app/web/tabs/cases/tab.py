"""The Cases tab: the worklist, each case's diagnosis and visits, the clinic's accuracy, the trash, and erasure."""

from enum import StrEnum

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.evidence import resolve_evidence_tiles
from app.web.fields import (
    CaseFields,
    ConditionField,
    create_basis_field,
    create_hidden_field,
    create_live_textbox,
)
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.report_links import get_saved_report_url
from app.web.tab import Reply, Tab, action, create_panel
from app.web.tabs.cases.clinic import ClinicView
from app.web.tabs.cases.trash import ErasureView, TrashView
from scan_core.data.metadata import Basis
from scan_core.errors import ScanError
from scan_core.storage.case_records import MAX_CASE_PHOTOS, Case, CaseStatus
from scan_core.storage.errors import NotFoundError
from scan_core.text import format_count

PAGE_SIZE = 40


class View(StrEnum):
    LIST = "list"
    CLINIC = "clinic"
    TRASH = "trash"
    ERASURE = "erasure"


_VIEW_TITLES = {
    View.LIST: "Cases",
    View.CLINIC: "This clinic",
    View.TRASH: "Trash and undo",
    View.ERASURE: "Erase a patient",
}


class CasesTab(ClinicView, TrashView, ErasureView, Tab):
    name, title, required_role = "cases", "Cases", Role.EDITOR

    def build(self) -> None:
        choices = [(title, view.value) for view, title in _VIEW_TITLES.items()]
        self.view = gr.Radio(choices, value=View.LIST.value, label="View", show_label=False, elem_classes="views")
        self.case_id, self.version, self.offset = (create_hidden_field() for _ in range(3))
        with gr.Row(elem_classes="layout") as self.list_view:
            with gr.Column():
                self.search = create_live_textbox(
                    "Search", placeholder="Patient code, site, diagnosis…", show_label=False
                )
                self.worklist = create_panel()
            self.detail = create_panel()
            with gr.Column(visible=False) as self.editor:
                with gr.Column(elem_classes="form-card"):
                    self.diagnosis = ConditionField("Diagnosis")
                    self.basis = create_basis_field()
                    self.is_awaiting = gr.Checkbox(label="Awaiting histology", interactive=True)
                    self.case = CaseFields()
                    self.bind(gr.Button("Save", variant="primary").click, self.save_case)
                self.actions = create_panel()
        self.other_views = [self.build_clinic_view(), self.build_trash_view(), self.build_erasure_view()]
        self.bind_latest(self.view.input, self.refresh)

    def render(self, page: Page, form: Form) -> Updates:
        view = form.get_choice(self.view, View) or View.LIST
        renderers = (self._render_list_view, self.render_clinic_view, self.render_trash_view, self.render_erasure_view)
        containers = zip(View, [self.list_view, *self.other_views], strict=True)
        visibility: Updates = {container: gr.update(visible=name == view) for name, container in containers}
        updates: Updates = dict(zip(View, renderers, strict=True))[view](page, form)
        return visibility | updates

    def _render_list_view(self, page: Page, form: Form) -> Updates:
        cases, search, case = page.clinic.cases, form.get_text(self.search), self._find_shown_case(page, form)
        total = cases.count_cases(search)
        offset = form.get_optional_integer(self.offset) or 0
        offset = offset if offset < total else 0
        worklist = render(
            "cases/worklist",
            page=page,
            cases=cases.list_cases(search, limit=PAGE_SIZE, offset=offset),
            current=case,
            search=search,
            paging=(offset, PAGE_SIZE, total),
        )
        updates: Updates = {self.worklist: worklist, self.editor: gr.update(visible=case is not None)}
        if case is None:
            return updates | {self.detail: render("cases/empty", has_cases=bool(total or search))}
        result = cases.get_result(case.id)
        tiles, visits = resolve_evidence_tiles(page, result), cases.list_visits(case.id)
        return updates | {
            self.detail: render("cases/detail", page=page, case=case, result=result, tiles=tiles, visits=visits),
            self.actions: render("cases/actions", case=case, report_url=get_saved_report_url(page, case)),
            self.is_awaiting: gr.update(visible=not form.get_text(self.diagnosis.name)),
            **self.case.render(page, form, case.id),
            **self.diagnosis.render(page, form),
        }

    def reset_fields(self) -> Updates:
        return {self.case_id: "", self.version: "", self.offset: "", self.erased_patient: ""}

    def _find_shown_case(self, page: Page, form: Form) -> Case | None:
        try:
            return page.clinic.cases.get_case(form.get_optional_integer(self.case_id) or 0)
        except NotFoundError:
            return None

    def _fill_form(self, page: Page, case: Case) -> Updates:
        is_awaiting = case.status == CaseStatus.AWAITING_HISTOLOGY
        basis = Basis.HISTOLOGY if is_awaiting else None if case.accepted_suggestion else case.basis
        return {
            self.case_id: str(case.id),
            self.version: str(case.version),
            self.basis: basis.value if basis else None,
            self.is_awaiting: is_awaiting,
            **self.diagnosis.fill(case.diagnosis),
            **self.case.fill(case.details, _find_linked_visit(page, case)),
        }

    def _has_unsaved_changes(self, page: Page, form: Form, case: Case) -> bool:
        stored = form.apply_updates(self._fill_form(page, case))
        if stored.get_text(self.version) != form.get_text(self.version):
            return False  # The values that the form was filled with are no longer known.
        return any(stored.get_text(field) != form.get_text(field) for field in form.values)

    @action(Role.EDITOR, is_navigation=True)
    def open_link(self, page: Page, form: Form) -> Reply:
        """Open `view`, or `case`. An edited form is replaced only with `discard`."""
        updates: Updates = {self.view: (form.get_choice("view", View) or View.LIST).value}
        if (case_id := form.get_optional_integer("case")) is None:
            return Reply(updates=updates)
        shown = self._find_shown_case(page, form)
        if shown and not form.get_flag("discard") and self._has_unsaved_changes(page, form, shown):
            link = ("Discard the changes", f"#cases?case={case_id}&discard=1")
            return Reply(
                f"Case {shown.id} has changes that are not saved.", is_error=True, updates=updates, links=[link]
            )
        message = "The changes were discarded." if form.get_flag("discard") else ""
        return Reply(message, updates=updates | self._fill_form(page, page.clinic.cases.get_case(case_id)))

    @action(Role.EDITOR, is_navigation=True)
    def show_page(self, page: Page, form: Form) -> Reply:
        return Reply(updates={self.offset: str(form.get_optional_integer("offset") or 0)})

    @action(Role.EDITOR)
    def undo(self, page: Page, form: Form) -> Reply:
        """Also refill the form if the undone step changed its case."""
        before, reply = self._find_shown_case(page, form), super().undo(page, form)
        after = self._find_shown_case(page, form)
        return Reply(reply.message, updates=self._fill_form(page, after) if after and after != before else {})

    @action(Role.EDITOR)
    def save_case(self, page: Page, form: Form) -> Reply:
        cases, details = page.clinic.cases, self.case.get_details(form)
        diagnosis = self.diagnosis.get_name(page, form) if form.get_text(self.diagnosis.name) else ""
        with page.library.history.record_edit("edit case") as operation:
            case = cases.get_case(form.get_integer(self.case_id))
            if case.version != form.get_integer(self.version):
                return self._describe_conflict(case)
            linked_id = _find_linked_visit(page, case)
            status = CaseStatus.AWAITING_HISTOLOGY if form.get_flag(self.is_awaiting) else CaseStatus.OPEN
            cases.update_case(case.id, details, status=None if diagnosis else status)
            if (follows := self.case.get_followed_case(page, form, case.id)) != linked_id:
                cases.link_visit(case.id, follows)
            basis = form.get_choice(self.basis, Basis)
            if diagnosis and (diagnosis, basis) != (case.diagnosis, None if case.accepted_suggestion else case.basis):
                # A corrected suggestion is the clinician's own diagnosis.
                cases.diagnose_case(case.id, diagnosis, basis or (Basis.CLINICAL if case.accepted_suggestion else None))
                self.diagnosis.store_serious_mark(page, form)
            saved = cases.get_case(case.id)
            is_diagnosed = saved.diagnosis not in ("", case.diagnosis)
            operation.description = (
                f"Diagnosed case {case.id} as “{saved.diagnosis}”" if is_diagnosed else f"Saved case {case.id}"
            )
        page.prepare_predictor()
        updates = self._fill_form(page, saved)
        return Reply(f"{operation.description}.", saved.warnings, updates=updates, undo_id=operation.id)

    def _describe_conflict(self, case: Case) -> Reply:
        return Reply(
            f"Case {case.id} was changed elsewhere after you opened it, so nothing was saved. "
            "It is shown as it is now. Save again to replace that with your entries.",
            is_error=True,
            updates={self.version: str(case.version)},
            links=[("Discard my entries", f"#cases?case={case.id}&discard=1")],
        )

    @action(Role.EDITOR, in_background=True)
    def add_photos(self, page: Page, form: Form) -> Reply:
        files = page.take_upload(form.get_text("upload")).list_photos()
        if len(files) > MAX_CASE_PHOTOS:
            raise ScanError(f"That is {len(files):,} photos; a case can have {MAX_CASE_PHOTOS}.")
        page.check_photo_limit(len(files))
        queries, before = (
            list(page.clinic.encode_queries(files)),
            page.clinic.cases.get_case(form.get_integer(self.case_id)),
        )
        with page.library.record_operation("edit case", f"Added photos to case {before.id}") as operation:
            case = page.clinic.cases.add_photos(before.id, queries)
        added_count = len(case.photos) - len(before.photos)
        message = f"Added {format_count(added_count, 'photo')}. The differential stays as it was given."
        return Reply(message, case.warnings, updates=self._follow_version(form, before, case), undo_id=operation.id)

    @action(Role.EDITOR)
    def remove_photo(self, page: Page, form: Form) -> Reply:
        before = page.clinic.cases.get_case(form.get_integer("case"))
        with page.library.record_operation("edit case", f"Removed a photo from case {before.id}") as operation:
            case = page.clinic.cases.remove_photo(before.id, form.get_integer("photo"))
        updates = self._follow_version(form, before, case)
        return Reply("Moved the photo to the trash.", updates=updates, undo_id=operation.id)

    def _follow_version(self, form: Form, before: Case, after: Case) -> Updates:
        """Keep the user's own change from counting as a conflict with the form."""
        return {self.version: str(after.version)} if form.get_text(self.version) == str(before.version) else {}

    @action(Role.EDITOR)
    def delete_case(self, page: Page, form: Form) -> Reply:
        case_id = form.get_integer("case")
        with page.library.record_operation("delete case", f"Deleted case {case_id}") as operation:
            page.clinic.cases.delete_case(case_id)
        return Reply(f"Moved case {case_id} to the trash.", undo_id=operation.id)


def _find_linked_visit(page: Page, case: Case) -> int | None:
    return next((visit.id for visit in page.clinic.cases.list_visits(case.id) if visit.id != case.id), None)
