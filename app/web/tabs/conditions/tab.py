"""The Conditions tab: teach, import, tidy, check and export the library."""

from collections import defaultdict
from dataclasses import dataclass, field

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply, action, create_panel
from app.web.tabs.conditions.condition import ConditionView
from app.web.tabs.conditions.export import ExportView
from app.web.tabs.conditions.importing import ImportView
from app.web.tabs.conditions.navigation import View
from app.web.tabs.conditions.photo import PhotoView
from app.web.tabs.conditions.teach import TeachView
from scan_core.services.cross_validation import ConditionCheck, check_library
from scan_core.storage.records import Photo


@dataclass
class LibraryCheck:
    checks: list[ConditionCheck] = field(default_factory=list)


class ConditionsTab(TeachView, ImportView, ConditionView, PhotoView, ExportView):
    name, title = "conditions", "Conditions"

    def build(self) -> None:
        self.build_navigation()
        with gr.Row(elem_classes=["layout", "sidebar"]):
            self.menu = create_panel()
            with gr.Column():
                self.teach_view = self.build_teach_view()
                self.import_view = self.build_import_view()
                self.condition_view = self.build_condition_view()
                self.photo_view = self.build_photo_view()
                self.export_view = self.build_export_view()
                self.check = create_panel()
                self.build_selection_bar()

    def render(self, page: Page, form: Form) -> Updates:
        library, photos_by_condition = page.library, defaultdict[int, list[Photo]](list)
        with library.database.read_transaction():
            conditions, photos = library.list_conditions(), {photo.id: photo for photo in library.list_photos()}
        for taught_photo in photos.values():
            photos_by_condition[taught_photo.condition_id].append(taught_photo)
        condition = {each.id: each for each in conditions}.get(form.get_optional_integer(self.condition_id) or 0)
        photo, view = photos.get(form.get_optional_integer(self.photo_id) or 0), form.get_choice(self.view, View)
        # A panel that is not shown is emptied, so that no photo stays ticked, or is restored, out of sight.
        updates: Updates = dict.fromkeys([self.gallery, self.photo, self.check, self.pending, self.source], "")
        if view == View.CONDITION and condition:
            updates |= self.render_condition_view(page, form, condition)
        elif view == View.PHOTO and photo:
            updates |= self.render_photo_view(page, form, photo)
        elif view == View.CHECK and (checks := page.get_state(LibraryCheck).checks):
            updates[self.check] = render("conditions/check", page=page, checks=checks, current_photos=photos)
        elif not page.may_edit:
            view, updates[self.check] = None, render("conditions/empty", has_conditions=bool(conditions))
        elif view == View.IMPORT:
            updates |= self.render_import_view(page, form)
        elif view == View.EXPORT:
            updates |= self.render_export_view(page, form)
        else:
            view = View.TEACH
            updates |= self.render_teach_view(page, form)
        containers = {
            View.TEACH: self.teach_view,
            View.IMPORT: self.import_view,
            View.CONDITION: self.condition_view,
            View.PHOTO: self.photo_view,
            View.EXPORT: self.export_view,
        }
        menu = render(
            "conditions/menu",
            page=page,
            conditions=conditions,
            photos=photos_by_condition,
            view=view,
            current=condition,
        )
        return {
            **updates,
            **{container: gr.update(visible=name == view) for name, container in containers.items()},
            **(self.destination.render(page, form) if page.may_edit else {}),
            self.menu: menu,
        }

    def reset_fields(self) -> Updates:
        hidden_fields = [self.view, self.condition_id, self.photo_id, self.offset]
        return {**dict.fromkeys(hidden_fields, ""), self.selection: [], self.exported: [], self.merge_target: None}

    @action(Role.VIEWER, is_navigation=True)
    def open_link(self, page: Page, form: Form) -> Reply:
        """Open `photo`, `condition` or `view`."""
        if photo_id := form.get_optional_integer("photo"):
            return Reply(updates=self.show_photo(page, form, photo_id))
        if condition_id := form.get_optional_integer("condition"):
            return Reply(updates=self.show_condition(page, condition_id))
        return Reply(updates={self.view: form.get_text("view")})

    @action(Role.EDITOR)
    def undo(self, page: Page, form: Form) -> Reply:
        """Also refill the form, which may show what was undone."""
        reply, condition_id = super().undo(page, form), form.get_optional_integer(self.condition_id)
        is_shown = form.get_choice(self.view, View) == View.CONDITION
        if condition_id and is_shown and any(each.id == condition_id for each in page.library.list_conditions()):
            return Reply(reply.message, updates=self.show_condition(page, condition_id))
        return reply

    @action(Role.VIEWER, in_background=True)
    def check_library(self, page: Page, form: Form) -> Reply:
        page.get_state(LibraryCheck).checks = check_library(page.clinic, form.progress)
        return Reply(updates={self.view: View.CHECK.value})
