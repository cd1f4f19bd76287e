"""Two views of the Cases tab: the trash with the steps that can be undone, and the erasure of a patient."""

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.fields import create_live_textbox
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply, Tab, action, create_panel
from scan_core.errors import ScanError
from scan_core.text import format_count

_TRASH_PAGE_SIZE = 60
_OPERATION_COUNT = 30


class TrashView(Tab):
    offset: gr.Textbox

    def build_trash_view(self) -> gr.Column:
        view = gr.Column(visible=False)
        with view:
            self.trash = create_panel()
        return view

    def render_trash_view(self, page: Page, form: Form) -> Updates:
        items, offset = page.library.trash.list_items(), form.get_optional_integer(self.offset) or 0
        offset = offset if offset < len(items) else 0
        html = render(
            "cases/trash",
            page=page,
            items=items[offset : offset + _TRASH_PAGE_SIZE],
            paging=(offset, _TRASH_PAGE_SIZE, len(items)),
            operations=page.library.list_operations(_OPERATION_COUNT),
        )
        return {self.trash: html}

    @action(Role.EDITOR)
    def restore_item(self, page: Page, form: Form) -> Reply:
        if form.get_text("kind") == "case":
            page.library.trash.restore_case(form.get_integer("id"))
        else:
            page.library.trash.restore_photos([form.get_integer("id")])
        return Reply("Restored.")

    @action(Role.EDITOR, in_background=True)
    def empty_trash(self, page: Page, form: Form) -> Reply:
        form.progress("Emptying the trash", 0, 1)
        page.library.trash.empty()
        page.app_state.discard_cached_reports()
        return Reply("The trash is empty.")


class ErasureView(Tab):
    def build_erasure_view(self) -> gr.Column:
        view = gr.Column(visible=False, elem_classes=["narrow-column", "form-card"])
        with view:
            self.erasure_heading = create_panel()
            self.erased_patient = create_live_textbox("Patient to erase", suggestions="patients")
            self.erasure = create_panel()
        return view

    def render_erasure_view(self, page: Page, form: Form) -> Updates:
        patient = form.get_text(self.erased_patient)
        preview = page.library.preview_erasure(patient) if patient else None
        return {
            self.erasure_heading: render("cases/erasure_heading", lists={"patients": page.library.list_patients()}),
            self.erasure: render("cases/erasure", patient=patient, preview=preview),
        }

    @action(Role.EDITOR, in_background=True)
    def erase_patient(self, page: Page, form: Form) -> Reply:
        """`patient` comes from the button, so it is the one that the confirmation named."""
        if not (patient := form.get_text("patient")):
            raise ScanError("Choose a patient first.")
        form.progress("Erasing", 0, 1)
        erasure = page.library.erase_patient(patient)
        page.app_state.discard_cached_reports()
        counts = f"{format_count(erasure.photo_count, 'photo')} and {format_count(erasure.case_count, 'case')}"
        return Reply(f"Erased {counts}. Backups and exports made earlier still hold them.", updates=self.reset_fields())
