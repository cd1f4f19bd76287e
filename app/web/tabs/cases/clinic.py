"""The "This clinic" view of the Cases tab: how often SCAN was right here, and the type of clinic."""

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply, Tab, action, create_panel


class ClinicView(Tab):
    def build_clinic_view(self) -> gr.Column:
        view = gr.Column(visible=False, elem_classes="narrow-column")
        with view:
            self.clinic = create_panel()
        return view

    def render_clinic_view(self, page: Page, form: Form) -> Updates:
        counts = sorted(page.library.count_diagnosed_cases().items(), key=lambda item: -item[1])
        accuracy = page.clinic.cases.compute_accuracy()
        return {self.clinic: render("cases/clinic", page=page, accuracy=accuracy, counts=counts)}

    @action(Role.EDITOR)
    def set_clinic_type(self, page: Page, form: Form) -> Reply:
        page.clinic.set_clinic_type(form.get_text("type"))
        return Reply("Saved. It applies from the next differential on.")
