"""The view of one condition: its photos, and the forms that relabel, rename, merge and delete."""

from dataclasses import replace

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.fields import ConditionField, create_dropdown, create_hidden_field, create_selection, create_textbox
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply, action, create_panel
from app.web.tabs.conditions.navigation import Navigation, View
from scan_core.errors import ScanError
from scan_core.storage.library import MAX_DESCRIPTION_LENGTH
from scan_core.storage.records import Condition, generate_patient_code
from scan_core.taxonomy import is_serious
from scan_core.text import format_count

PAGE_SIZE = 120


class ConditionView(Navigation):
    def build_condition_view(self) -> gr.Column:
        view = gr.Column(visible=False)
        with view:
            self.gallery, self.condition_version = create_panel(), create_hidden_field()
            with gr.Accordion("Rename, describe, merge or delete", open=False, elem_classes="form-card") as self.editor:
                self.new_name = create_textbox("Name")
                self.description = create_textbox("How it looks", MAX_DESCRIPTION_LENGTH, max_lines=6)
                self.is_serious = gr.Checkbox(label="Serious: keep it in view when it ranks low", interactive=True)
                with gr.Row(elem_classes="actions"):
                    self.bind(gr.Button("Save", variant="primary").click, self.edit_condition)
                with gr.Row(elem_classes="actions"):
                    self.merge_target = create_dropdown("Merge into", filterable=True)
                    self.bind(gr.Button("Merge").click, self.merge_condition)
                    self.bind(gr.Button("Delete this condition", variant="stop").click, self.delete_condition)
        return view

    def build_selection_bar(self) -> None:
        """Build the fields that act on the ticked photos, of a condition or of the library check."""
        with gr.Column(elem_classes=["form-card", "when-ticked"]):
            self.selection = create_selection()
            with gr.Row(elem_classes="actions"):
                with gr.Column(min_width=260):
                    self.destination = ConditionField("Move to")
                self.bind(gr.Button("Move", variant="primary").click, self.move_photos)
                self.bind(gr.Button("Same patient").click, self.join_patients)
                self.bind(gr.Button("Different patients").click, self.separate_patients)
                self.bind(gr.Button("Remove", variant="stop").click, self.remove_photos)

    def render_condition_view(self, page: Page, form: Form, condition: Condition) -> Updates:
        photos, offset = page.library.list_photos(condition.id), form.get_optional_integer(self.offset) or 0
        paging = (offset if offset < len(photos) else 0, PAGE_SIZE, len(photos))
        others = [(other.name, str(other.id)) for other in page.library.list_conditions() if other.id != condition.id]
        return {
            self.gallery: render("conditions/condition", page=page, condition=condition, photos=photos, paging=paging),
            self.editor: gr.update(visible=page.may_edit),
            self.merge_target: gr.update(choices=others),
        }

    def show_condition(self, page: Page, condition_id: int) -> Updates:
        condition = page.library.get_condition(condition_id)
        return {
            self.view: View.CONDITION.value,
            self.condition_id: str(condition.id),
            self.condition_version: str(condition.version),
            self.offset: "",
            self.new_name: condition.name,
            self.description: condition.description,
            self.is_serious: is_serious(condition.name, condition.serious),
            self.merge_target: None,
        }

    @action(Role.VIEWER, is_navigation=True)
    def show_page(self, page: Page, form: Form) -> Reply:
        return Reply(updates={self.offset: str(form.get_integer("offset"))})

    @action(Role.EDITOR)
    def edit_condition(self, page: Page, form: Form) -> Reply:
        library, name, is_marked = page.library, form.get_text(self.new_name), form.get_flag(self.is_serious)
        with library.history.record_edit("edit condition") as operation:
            condition = library.get_condition(form.get_integer(self.condition_id))
            if (synonym := library.resolve_condition_name(name)) != condition.name and library.find_condition(synonym):
                raise ScanError(f"There is already a condition “{synonym}”. Merge the two instead.")
            # A mark that was left alone keeps following the name, so renaming to a cancer marks it.
            serious = None if condition.serious is None and is_marked == is_serious(condition.name) else is_marked
            version = form.get_integer(self.condition_version)
            library.edit_condition(condition.id, name, form.get_text(self.description), serious, version)
        page.prepare_predictor()
        return Reply("Saved.", updates=self.show_condition(page, condition.id), undo_id=operation.id)

    @action(Role.EDITOR)
    def merge_condition(self, page: Page, form: Form) -> Reply:
        if (target_id := form.get_optional_integer(self.merge_target)) is None:
            raise ScanError("Choose the condition to merge into first.")
        with page.library.record_operation("merge") as operation:
            page.library.merge_conditions(form.get_integer(self.condition_id), target_id)
        return Reply(f"{operation.description}.", updates=self.show_condition(page, target_id), undo_id=operation.id)

    @action(Role.EDITOR)
    def delete_condition(self, page: Page, form: Form) -> Reply:
        condition = page.library.get_condition(form.get_integer(self.condition_id))
        with page.library.record_operation("delete condition") as operation:
            page.library.delete_condition(condition.id)
        return Reply(f"Deleted “{condition.name}”. Its photos are in the trash.", undo_id=operation.id)

    def _get_ticked_ids(self, form: Form) -> list[int]:
        if not (photo_ids := form.get_integers(self.selection)):
            raise ScanError("Tick one or more photos first.")
        return photo_ids

    @action(Role.EDITOR)
    def move_photos(self, page: Page, form: Form) -> Reply:
        photo_ids, name = self._get_ticked_ids(form), self.destination.get_name(page, form)
        with page.library.record_operation("relabel") as operation:
            target = page.library.move_photos(photo_ids, name)
            self.destination.store_serious_mark(page, form)
        message = f"Moved {format_count(len(photo_ids), 'photo')} to “{target.name}”."
        return Reply(message, updates={self.selection: [], **self.destination.fill()}, undo_id=operation.id)

    @action(Role.EDITOR)
    def remove_photos(self, page: Page, form: Form) -> Reply:
        with page.library.record_operation("remove") as operation:
            page.library.remove_photos(photo_ids := self._get_ticked_ids(form))
        message = f"Removed {format_count(len(photo_ids), 'photo')}."
        return Reply(message, updates={self.selection: []}, undo_id=operation.id)

    @action(Role.EDITOR)
    def join_patients(self, page: Page, form: Form) -> Reply:
        """Give the photos without a code the code that the others share. An existing code is never replaced."""
        codes = {page.library.get_photo(photo_id).metadata.patient for photo_id in self._get_ticked_ids(form)} - {""}
        if len(codes) > 1:
            raise ScanError(
                f"These photos have different patient codes ({', '.join(sorted(codes)[:5])}), so nothing was changed. "
                "Open a photo to correct its code."
            )
        code = codes.pop() if codes else generate_patient_code()
        return self._set_patients(page, dict.fromkeys(self._get_ticked_ids(form), code))

    @action(Role.EDITOR)
    def separate_patients(self, page: Page, form: Form) -> Reply:
        """Give a new code to each photo that has none, or that repeats the code of an earlier one."""
        codes: dict[int, str] = {}
        for photo in map(page.library.get_photo, self._get_ticked_ids(form)):
            code = photo.metadata.patient
            codes[photo.id] = code if code and code not in codes.values() else generate_patient_code()
        return self._set_patients(page, codes)

    def _set_patients(self, page: Page, codes: dict[int, str]) -> Reply:
        description = f"Set the patients of {format_count(len(codes), 'photo')}"
        with page.library.history.record_edit("edit photo", description) as operation:
            for photo_id, code in codes.items():
                page.library.set_metadata(photo_id, replace(page.library.get_photo(photo_id).metadata, patient=code))
        return Reply(f"{description}.", updates={self.selection: []}, undo_id=operation.id)
