"""The view that teaches one condition from a few photos."""

from dataclasses import dataclass, field

import gradio as gr
from starlette.responses import Response

from app.rendering import render
from app.web.access import Role
from app.web.fields import (
    ConditionField,
    create_basis_field,
    create_patients_field,
    create_textbox,
    get_patient_grouping,
)
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.pictures import create_picture_response
from app.web.tab import Reply, action, create_panel, route
from app.web.tabs.conditions.navigation import Navigation, View
from app.web.teaching import describe_import, teach_photos
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Basis
from scan_core.errors import ScanError
from scan_core.services.importing import ImportOptions, PatientGrouping
from scan_core.storage.library import MAX_DESCRIPTION_LENGTH


@dataclass
class PendingPhotos:
    """Uploaded for teaching, and not stored yet."""

    files: dict[str, PhotoFile] = field(default_factory=dict)
    """By `<upload key>-<index>`."""
    upload_keys: list[str] = field(default_factory=list)


class TeachView(Navigation):
    def build_teach_view(self) -> gr.Column:
        view = gr.Column(visible=False, elem_classes="form-card")
        with view:
            self.teach_heading = create_panel()
            self.taught = ConditionField("Condition")
            self.taught_description = create_textbox(
                "How it looks, in a few English words (optional)",
                MAX_DESCRIPTION_LENGTH,
                placeholder="red ring-shaped scaly patch with central clearing",
            )
            self.pending = create_panel()
            self.taught_patients = create_patients_field("These photos show")
            with gr.Row():
                self.taught_basis = create_basis_field()
                self.taught_patient = create_textbox("Patient code, if one patient (optional)")
            with gr.Row(elem_classes="actions"):
                self.bind(gr.Button("Teach", variant="primary").click, self.teach)
        return view

    def render_teach_view(self, page: Page, form: Form) -> Updates:
        return self.taught.render(page, form) | {
            self.teach_heading: render("conditions/teach_heading"),
            self.pending: render("conditions/pending", page=page, pending=page.get_state(PendingPhotos)),
        }

    @route("conditions/pending", Role.EDITOR)
    def serve_pending_photo(self, page: Page, form: Form) -> Response:
        return create_picture_response(page.get_state(PendingPhotos).files.get(form.get_text("key")), form)

    @action(Role.EDITOR, is_navigation=True)
    def open_teach_view(self, page: Page, form: Form) -> Reply:
        """Open the view with `name` filled in."""
        return Reply(updates={self.view: View.TEACH.value, **self.taught.fill(form.get_text("name"))})

    @action(Role.EDITOR)
    def add_pending_photos(self, page: Page, form: Form) -> None:
        """After a restart, `paths` lists the photos that were not removed."""
        pending, upload_key, paths = page.get_state(PendingPhotos), form.get_text("upload"), form.get_list("paths")
        files = [file for file in page.take_upload(upload_key).list_photos() if not paths or file.path in paths]
        page.check_photo_limit(len(pending.files) + len(files))
        pending.files |= {f"{upload_key}-{index}": file for index, file in enumerate(files)}
        pending.upload_keys.append(upload_key)

    @action(Role.EDITOR)
    def remove_pending_photos(self, page: Page, form: Form) -> None:
        """Remove the photo `key`, or all of them."""
        pending, removed_key = page.get_state(PendingPhotos), form.get_text("key")
        pending.files = {key: file for key, file in pending.files.items() if removed_key not in ("", key)}

    @action(Role.EDITOR, in_background=True)
    def teach(self, page: Page, form: Form) -> Reply:
        pending, name = page.get_state(PendingPhotos), self.taught.get_name(page, form)
        if not (files := dict(pending.files)):
            raise ScanError("Add one or more photos first.")
        grouping = get_patient_grouping(form, self.taught_patients, len(files))
        if (patient := form.get_text(self.taught_patient)) and grouping != PatientGrouping.ONE:
            raise ScanError("A patient code needs “One patient”. Choose that, or clear the code.")
        description = form.get_text(self.taught_description)
        photos = [LabelledPhoto(file, name, description=description) for file in files.values()]
        options = ImportOptions(grouping, patient, form.get_choice(self.taught_basis, Basis))
        result = teach_photos(page, form, photos, options, self.taught)
        condition = page.library.find_condition(page.library.resolve_condition_name(name))
        if condition is None or not (result.added or result.already_present):
            return describe_import(result, {})
        pending.files = {key: file for key, file in pending.files.items() if key not in files}
        cleared: Updates = {
            **dict.fromkeys([self.taught_description, self.taught_patient], ""),
            **dict.fromkeys([self.taught_patients, self.taught_basis]),
        }
        return describe_import(result, cleared | self.taught.fill() | self.show_condition(page, condition.id))
