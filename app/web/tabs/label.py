"""The Label tab: suggestions for a batch of unlabelled photos, to accept or correct in bulk."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field, replace

import gradio as gr
from starlette.responses import Response

from app.rendering import render
from app.web.access import Role
from app.web.fields import ConditionField, create_patients_field, create_selection, get_patient_grouping
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.pictures import create_picture_response
from app.web.tab import Reply, Tab, action, create_panel, route
from app.web.teaching import describe_import, teach_photos
from scan_core.data.files import PhotoFile
from scan_core.data.metadata import Basis
from scan_core.errors import PhotoError, ScanError
from scan_core.models.model import Model
from scan_core.progress import Progress
from scan_core.services.importing import ImportOptions
from scan_core.services.labelling import Suggestion, get_current_labels, serialize_batch, suggest
from scan_core.services.query import Query
from scan_core.text import format_count

GROUP_PAGE_SIZE = 48


@dataclass
class Batch:
    """Kept in the session, so that it survives a reload."""

    upload_key: str = ""
    queries: list[Query] = field(default_factory=list)
    suggestions: list[Suggestion] = field(default_factory=list)
    """One for each query. That of a labelled photo is never replaced, so the CSV has it as it was made."""
    model: Model | None = None
    """The model that encoded `queries`."""
    taught_only: bool = False
    revision: str = ""
    """Changes with the suggestions. A tick carries it, so that only a suggestion that was seen can be accepted."""

    def reset(self) -> None:
        vars(self).update(vars(Batch()))


class LabelTab(Tab):
    name, title = "label", "Label photos"

    def build(self) -> None:
        self.batch = create_panel()
        with gr.Column(elem_classes=["form-card", "when-ticked"]):
            self.selection = create_selection()
            with gr.Row(elem_classes="actions"):
                self.patients = create_patients_field("The ticked photos of each condition show", min_width=300)
                with gr.Column(min_width=260):
                    self.diagnosis = ConditionField("Your own diagnosis, if the suggestion is wrong")
                self.submit = gr.Button("Accept the suggestions", variant="primary")
        self.bind(self.submit.click, self.label_photos)

    def render(self, page: Page, form: Form) -> Updates:
        batch = page.get_session_state(Batch)
        if not batch.queries:
            return {self.batch: render("label/start")}
        labels, groups = get_current_labels(page.library, batch.suggestions), defaultdict[str, list[int]](list)
        for index in sorted(range(len(labels)), key=lambda index: batch.suggestions[index].certainty):
            if not labels[index]:
                groups[batch.suggestions[index].condition].append(index)
        values = {"groups": groups, "done_count": sum(map(bool, labels)), "page_size": GROUP_PAGE_SIZE}
        has_diagnosis = bool(form.get_text(self.diagnosis.name))
        return self.diagnosis.render(page, form) | {
            self.batch: render("label/batch", page=page, batch=batch, **values),
            self.submit: "Label with my diagnosis" if has_diagnosis else "Accept the suggestions",
        }

    def reset_fields(self) -> Updates:
        return {self.selection: [], self.patients: None, **self.diagnosis.fill()}

    @route("label/picture", Role.VIEWER)
    def serve_photo(self, page: Page, form: Form) -> Response:
        queries, key = page.get_session_state(Batch).queries, form.get_text("key")
        return create_picture_response(next((query.file for query in queries if query.key == key), None), form)

    @route("label/suggestions", Role.VIEWER)
    def serve_suggestions(self, page: Page, form: Form) -> Response:
        content = serialize_batch(page.library, page.get_session_state(Batch).suggestions)
        return Response(content, 200, {"Content-Disposition": 'attachment; filename="suggestions.csv"'}, "text/csv")

    @action(Role.VIEWER, in_background=True)
    def open_batch(self, page: Page, form: Form) -> Reply:
        upload_key, model = form.get_text("upload"), page.clinic.model
        files = page.take_upload(upload_key).list_photos()
        page.user_session.check_photo_count(len(files))
        queries, problems = _encode_files(page, files, form.progress)
        if queries:
            batch = Batch(upload_key, queries, suggest(page.clinic, queries), model, revision=secrets.token_hex(4))
            vars(page.get_session_state(Batch)).update(vars(batch))
        message = f"{format_count(len(problems), 'file')} could not be read." if problems else ""
        return Reply(message, problems, is_error=not queries)

    @action(Role.VIEWER, in_background=True)
    def set_scope(self, page: Page, form: Form) -> None:
        page.get_session_state(Batch).taught_only = form.get_flag("taught_only")
        _update_suggestions(page, form.progress)

    @action(Role.VIEWER)
    def close_batch(self, page: Page, form: Form) -> Reply:
        page.get_session_state(Batch).reset()
        return Reply(updates=self.reset_fields())

    @action(Role.EDITOR, in_background=True)
    def label_photos(self, page: Page, form: Form) -> Reply:
        """Teach the ticked photos as the typed diagnosis or, if there is none, as their suggestions."""
        batch = page.get_session_state(Batch)
        if not (ticks := form.get_list(self.selection)):
            raise ScanError("Tick one or more photos first.")
        indices_by_tick = {f"{batch.revision}-{index}": index for index in range(len(batch.queries))}
        if not all(tick in indices_by_tick for tick in ticks):
            raise ScanError("The suggestions changed meanwhile, so nothing was labelled. Tick the photos again.")
        indices = [indices_by_tick[tick] for tick in ticks]
        diagnosis = self.diagnosis.get_name(page, form) if form.get_text(self.diagnosis.name) else ""
        if not diagnosis and not all(batch.suggestions[index].condition for index in indices):
            raise ScanError("Some of the ticked photos have no suggestion to accept. Type their diagnosis.")
        basis = Basis.CLINICAL if diagnosis else Basis.SUGGESTION
        photos = [
            batch.queries[index].to_labelled_photo(diagnosis or batch.suggestions[index].condition, basis)
            for index in indices
        ]
        options = ImportOptions(get_patient_grouping(form, self.patients, len(photos)))
        result = teach_photos(page, form, photos, options, self.diagnosis)
        _update_suggestions(page, form.progress)
        return describe_import(result, self.reset_fields())


def _encode_files(page: Page, files: list[PhotoFile], progress: Progress) -> tuple[list[Query], list[str]]:
    queries, problems = [], []
    for done, item in enumerate(page.clinic.encode_queries(files), 1):
        if isinstance(item, PhotoError):
            problems.append(str(item))
        else:
            queries.append(item)
        progress("Reading photos", done, len(files))
    return queries, problems


def _update_suggestions(page: Page, progress: Progress) -> None:
    """Rank the photos that are not labelled yet again, with the library and the model as they are now."""
    batch, clinic = replace(page.get_session_state(Batch)), page.clinic
    if batch.model is not clinic.model:
        batch.queries, batch.model = (
            _encode_files(page, [query.file for query in batch.queries], progress)[0],
            clinic.model,
        )
    batch.taught_only &= page.library.count_photos() > 0
    indices = [index for index, label in enumerate(get_current_labels(page.library, batch.suggestions)) if not label]
    updated = dict(zip(indices, suggest(clinic, [batch.queries[i] for i in indices], batch.taught_only), strict=True))
    batch.suggestions = [updated.get(index, suggestion) for index, suggestion in enumerate(batch.suggestions)]
    batch.revision = secrets.token_hex(4)
    if page.get_session_state(Batch).upload_key == batch.upload_key:  # Not closed meanwhile.
        vars(page.get_session_state(Batch)).update(vars(batch))
