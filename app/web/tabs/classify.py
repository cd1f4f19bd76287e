"""The Classify tab: one case, its differential with the evidence, and the form that saves it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.evidence import resolve_evidence_tiles
from app.web.fields import (
    CaseFields,
    ConditionField,
    create_basis_field,
    create_dropdown,
    create_guard_field,
    create_hidden_field,
)
from app.web.form import Form, Updates
from app.web.open_case import OpenCase, get_case_queries, open_case_files
from app.web.page import Page
from app.web.report_links import get_saved_report_url
from app.web.tab import Reply, Tab, action, create_panel
from scan_core.data.metadata import Basis, Box, Modality
from scan_core.errors import ScanError
from scan_core.services.query import Query
from scan_core.storage.case_records import CaseStatus

_MAX_RESTORED_FILES = 40


class ClassifyTab(Tab):
    name, title = "classify", "Classify"

    def build(self) -> None:
        self.start = create_panel()
        self.shown_photos, self.suggestion = create_guard_field(), create_hidden_field()
        # fields.css hides it while it has no photo, because Gradio would mount all its fields again for each case.
        with gr.Row(elem_classes="layout") as self.workspace:
            with gr.Column():
                self.photos = create_panel()
                with gr.Accordion("Narrow the differential", open=False, elem_classes="form-card"):
                    self.considering = create_dropdown("Only these conditions", multiselect=True, filterable=True)
                    self.taught_only = gr.Checkbox(label="Only my own conditions", interactive=True)
            self.result = create_panel()
            with gr.Column():
                with gr.Column(elem_classes="form-card") as self.record:
                    self.case = CaseFields()
                    self.diagnosis = ConditionField("Diagnosis, if known")
                    self.basis = create_basis_field()
                    with gr.Row():
                        self.bind(gr.Button("Save case", variant="primary", min_width=90).click, self.save_case)
                        self.bind(gr.Button("Await histology", min_width=120).click, self.await_histology)
                self.actions = create_panel()
        self.bind_latest(self.considering.change, self.refresh)
        self.bind_latest(self.taught_only.change, self.refresh)

    def render(self, page: Page, form: Form) -> Updates:
        case, clinic, queries = page.get_state(OpenCase), page.clinic, get_case_queries(page)
        taught_count = len(page.library.list_conditions())
        if not queries:
            awaiting_count = clinic.cases.count_cases(status=CaseStatus.AWAITING_HISTOLOGY)
            start = render("classify/start", page=page, taught_count=taught_count, awaiting_count=awaiting_count)
            empty_panels: Updates = dict.fromkeys([self.photos, self.result, self.actions], "")
            return empty_panels | {self.start: start, self.shown_photos: ""}
        has_taught_photos = page.library.count_photos() > 0
        taught_only = has_taught_photos and form.get_flag(self.taught_only)
        names = clinic.list_condition_names(built_in=not taught_only)
        # A chosen condition may have been renamed or deleted since.
        considering = [name for name in form.get_list(self.considering) if name in names]
        preferred_points = page.reference_photos.points
        case.has_stale_form &= bool(form.get_text(self.case.age))
        case.age = None if case.has_stale_form else self.case.get_valid_age(form)
        case.result = result = clinic.predict_case(
            queries, taught_only, considering, case.is_forced, preferred_points, case.age
        )
        with suppress(ScanError):  # An invalid field is reported when the case is saved.
            case.details = self.case.get_details(form)
        if page.may_edit and form.get_text(self.diagnosis.name):
            clinic.cases.prepare_teaching(queries)
        values = {"page": page, "case": case, "result": result}
        return {
            self.start: "",
            self.shown_photos: _format_photo_keys(queries),
            self.photos: render(
                "classify/photos", **values, issues=result.photo_issues, modalities=clinic.detect_modalities(queries)
            ),
            self.result: render(
                "classify/result",
                **values,
                tiles=resolve_evidence_tiles(page, result),
                is_narrowed=taught_only or bool(considering),
            ),
            self.actions: render("classify/actions", **values),
            self.record: gr.update(visible=page.may_edit),
            self.considering: gr.update(choices=names),
            self.taught_only: gr.update(visible=has_taught_photos),
            **self.case.render(page, form),
            **self.diagnosis.render(page, form),
        }

    def reset_fields(self) -> Updates:
        """Clear the form, and widen the differential again: one patient's list must not narrow the next one's."""
        cleared: Updates = {self.suggestion: "", self.basis: None, self.considering: [], self.taught_only: False}
        return cleared | self.case.fill() | self.diagnosis.fill()

    @action(Role.VIEWER, is_navigation=True)
    def refresh(self, page: Page, form: Form) -> Reply:
        """Also clear the form if another tab has opened a new case."""
        return Reply(updates=self.reset_fields() if page.get_state(OpenCase).has_stale_form else {})

    @action(Role.VIEWER, in_background=True)
    def open_photos(self, page: Page, form: Form) -> Reply:
        return self._receive_photos(page, form, append=False)

    @action(Role.VIEWER, in_background=True)
    def add_photos(self, page: Page, form: Form) -> Reply:
        return self._receive_photos(page, form, append=True)

    def _receive_photos(self, page: Page, form: Form, append: bool) -> Reply:
        case, upload_key = page.get_state(OpenCase), form.get_text("upload")
        previous_id = case.id
        form.progress("Reading the photo", 0, 1)
        problems = open_case_files(page, page.take_upload(upload_key).list_photos(), append=append)
        case.upload_keys.append(upload_key)
        page.clinic.get_index()  # Waits here, and not in `render`, while the library's features are recomputed.
        updates = self.reset_fields() if case.id != previous_id else {}
        if not form.get_text(self.shown_photos):
            # The form is hidden, so a blank field stays blank. Each update that is sent delays the result.
            updates = {field: value for field, value in updates.items() if form.values.get(field)}
        return Reply(next(iter(problems), ""), problems[1:], is_error=bool(problems), updates=updates)

    @action(Role.VIEWER, in_background=True, is_navigation=True)
    def restore_photos(self, page: Page, form: Form) -> None:
        """Open the case again after a restart, with its boxes and modalities. The form is left as it is."""
        case, clinic, upload_key = page.get_state(OpenCase), page.clinic, form.get_text("upload")
        items = clinic.encode_queries(page.take_upload(upload_key).list_photos()[:_MAX_RESTORED_FILES])
        uploaded = {item.key: item for item in items if isinstance(item, Query)}
        settings = zip(*map(form.get_list, ("keys", "boxes", "modalities")), strict=False)
        queries = [
            replace(
                clinic.apply_box(uploaded.pop(key), Box.parse(box) if box else None),
                kind=Modality(modality) if modality in Modality else None,
            )
            for key, box, modality in settings
            if key in uploaded
        ]
        clinic.get_index()
        with page.record.state_lock:
            case.reset()
            case.queries, case.model, case.upload_keys = queries, clinic.model, [upload_key]
            case.is_forced = form.get_flag("forced")

    @action(Role.VIEWER)
    def remove_photo(self, page: Page, form: Form) -> None:
        case, queries, key = page.get_state(OpenCase), get_case_queries(page), form.get_text("photo")
        case.queries = [query for query in queries if query.key != key] or queries
        case.previews.pop(key, None)

    @action(Role.VIEWER)
    def set_box(self, page: Page, form: Form) -> None:
        _update_photo(page, form, lambda query: page.clinic.apply_box(query, form.get_box("box")))

    @action(Role.VIEWER)
    def set_modality(self, page: Page, form: Form) -> None:
        _update_photo(page, form, lambda query: replace(query, kind=form.get_choice("modality", Modality)))

    @action(Role.VIEWER)
    def rank_anyway(self, page: Page, form: Form) -> None:
        page.get_state(OpenCase).is_forced = True

    @action(Role.VIEWER)
    def reset_scope(self, page: Page, form: Form) -> Reply:
        return Reply(updates={self.considering: [], self.taught_only: False})

    @action(Role.VIEWER)
    def close_case(self, page: Page, form: Form) -> Reply:
        page.get_state(OpenCase).reset()
        return Reply(updates=self.reset_fields(), focus=self.start)

    @action(Role.EDITOR)
    def use_suggestion(self, page: Page, form: Form) -> Reply:
        name = form.get_text("condition")
        return Reply(updates=self.diagnosis.fill(name) | {self.suggestion: name}, focus=self.case.patient)

    @action(Role.EDITOR)
    def save_case(self, page: Page, form: Form) -> Reply:
        diagnosis = self.diagnosis.get_name(page, form) if form.get_text(self.diagnosis.name) else ""
        return self._store_case(page, form, CaseStatus.OPEN, diagnosis)

    @action(Role.EDITOR)
    def await_histology(self, page: Page, form: Form) -> Reply:
        """A diagnosis that was typed is provisional: it goes into the notes, and nothing is taught."""
        if provisional := form.get_text(self.diagnosis.name):
            notes = f"{form.get_text(self.case.notes)}\nProvisional diagnosis: {provisional}"
            form = form.apply_updates({self.case.notes: notes})
        return self._store_case(page, form, CaseStatus.AWAITING_HISTOLOGY, "")

    def _store_case(self, page: Page, form: Form, status: CaseStatus, diagnosis: str) -> Reply:
        open_case, queries = page.get_state(OpenCase), get_case_queries(page)
        if not queries:
            raise ScanError("This case is no longer open. If it was saved, it is in the Cases tab.")
        if form.get_text(self.shown_photos) != _format_photo_keys(queries):
            raise ScanError("The photos changed meanwhile, so nothing was saved. Check them, and save again.")
        page.check_photo_limit(len(queries))
        if open_case.age != self.case.get_valid_age(form):
            self.render(page, form)  # The age was typed after the last render, so the result lacks it.
        with page.library.record_operation("save case", "Saved a case") as operation:
            case = page.clinic.cases.save_case(
                queries,
                self.case.get_details(form),
                open_case.result,
                status=status,
                diagnosis=diagnosis,
                basis=form.get_choice(self.basis, Basis),
                suggestion=form.get_text(self.suggestion),
                follows=self.case.get_followed_case(page, form),
            )
            self.diagnosis.store_serious_mark(page, form)
            outcome = f"diagnosed as “{case.diagnosis}”" if diagnosis else case.status.label.lower()
            operation.description = f"Saved case {case.id}, {outcome}"
        open_case.reset()
        page.prepare_predictor()
        return Reply(
            f"{operation.description}. Patient code {case.details.patient}.",
            case.warnings,
            updates=self.reset_fields(),
            undo_id=operation.id,
            links=[("Open", f"#cases?case={case.id}"), ("Report", get_saved_report_url(page, case))],
            focus=self.start,
        )


def _format_photo_keys(queries: list[Query]) -> str:
    return " ".join(query.key for query in queries)


def _update_photo(page: Page, form: Form, update: Callable[[Query], Query]) -> None:
    key = form.get_text("photo")
    page.get_state(OpenCase).queries = [
        update(query) if query.key == key else query for query in get_case_queries(page)
    ]
