"""The view of one taught photo: its box, modality, patient and how it was diagnosed."""

from dataclasses import replace

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.fields import BASIS_CHOICES, create_dropdown, create_hidden_field, create_textbox
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply, action, create_panel
from app.web.tabs.conditions.navigation import Navigation, View
from scan_core.data.metadata import Basis, Modality
from scan_core.storage.errors import ConflictError
from scan_core.storage.records import Photo


class PhotoView(Navigation):
    def build_photo_view(self) -> gr.Row:
        self.box, self.previous_view = create_hidden_field(), create_hidden_field()
        view = gr.Row(visible=False)
        with view:
            self.photo = create_panel(scale=2, min_width=300)
            with gr.Column(elem_classes="form-card", min_width=260) as self.photo_editor:
                modalities = [("Clinical", Modality.CLINICAL.value), ("Dermoscopy", Modality.DERMOSCOPIC.value)]
                self.modality = create_dropdown("Type of photo", [("Detect it", ""), *modalities])
                bases = [("Not recorded", ""), *BASIS_CHOICES, ("Accepted suggestion", Basis.SUGGESTION.value)]
                self.basis = create_dropdown("How it was diagnosed", bases)
                self.patient = create_textbox("Patient code")
                self.bind(gr.Button("Save", variant="primary").click, self.edit_photo)
        return view

    def render_photo_view(self, page: Page, form: Form, photo: Photo) -> Updates:
        condition = page.library.get_condition(photo.condition_id)
        values = {"page": page, "photo": photo, "condition": condition, "box": form.get_box(self.box)}
        return {
            self.photo: render("conditions/photo", **values, is_from_check=self._is_from_check(form)),
            self.photo_editor: gr.update(visible=page.may_edit),
        }

    def _is_from_check(self, form: Form) -> bool:
        return form.get_choice(self.previous_view, View) == View.CHECK

    def show_photo(self, page: Page, form: Form, photo_id: int) -> Updates:
        photo = page.library.get_photo(photo_id)
        return {
            self.previous_view: form.get_text(self.view),
            self.view: View.PHOTO.value,
            self.photo_id: str(photo.id),
            self.version: str(photo.version),
            self.box: str(photo.metadata.box or ""),
            self.modality: str(photo.metadata.kind or ""),
            self.basis: str(photo.metadata.basis or ""),
            self.patient: photo.metadata.patient,
        }

    @action(Role.EDITOR)
    def set_box(self, page: Page, form: Form) -> Reply:
        """Put the box in the form. It is stored with the other fields."""
        return Reply(updates={self.box: str(form.get_box("box") or "")})

    @action(Role.EDITOR)
    def edit_photo(self, page: Page, form: Form) -> Reply:
        photo = page.library.get_photo(form.get_integer(self.photo_id))
        metadata = replace(
            photo.metadata,
            patient=form.get_text(self.patient),
            kind=form.get_choice(self.modality, Modality),
            basis=form.get_choice(self.basis, Basis),
            box=form.get_box(self.box),
        )
        try:
            with page.library.record_operation("edit photo") as operation:
                page.library.set_metadata(photo.id, metadata, form.get_integer(self.version))
        except ConflictError as error:
            return Reply(str(error), is_error=True, links=[("Open it again", f"#conditions?photo={photo.id}")])
        page.prepare_predictor()
        updates = {self.view: View.CHECK.value} if self._is_from_check(form) else {}
        return Reply("Saved.", updates=self.show_condition(page, photo.condition_id) | updates, undo_id=operation.id)
