"""The view that imports a directory or a zip: it shows the plan, and stores nothing until it is confirmed."""

from dataclasses import dataclass, field

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.fields import create_basis_field, create_dropdown, create_patients_field, create_textbox
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply, action, create_panel
from app.web.tabs.conditions.navigation import Navigation
from app.web.teaching import describe_import
from scan_core.data.files import PhotoFile
from scan_core.data.layout import Layout, LevelRole
from scan_core.data.metadata import Basis
from scan_core.data.sources import Source, inspect_source
from scan_core.errors import ScanError
from scan_core.services.importing import ImportOptions, ImportPlan, PatientGrouping, apply_import, plan_import

_MAX_LEVEL_COUNT = 8
_LEVEL_TITLES = {
    LevelRole.CONDITION: "Conditions",
    LevelRole.PATIENT: "Patients",
    LevelRole.KIND: "Clinical or dermoscopy",
    LevelRole.SPLIT: "Training or test set",
    LevelRole.IGNORE: "Nothing: ignore them",
}
_COLUMN_TITLES = {
    "path": "Photo",
    "label": "Diagnosis",
    "group": "Patient",
    "lesion": "Lesion",
    "kind": "Clinical or dermoscopy",
    "basis": "How diagnosed",
    "serious": "Serious",
    "description": "Description",
}


@dataclass
class PendingImport:
    upload_key: str = ""
    files: dict[str, PhotoFile] = field(default_factory=dict)
    inferred: Source | None = None
    """The source as read with no instructions from the user."""
    question: str = ""
    plan: ImportPlan | None = None
    plan_id: str = ""

    def reset(self) -> None:
        vars(self).update(vars(PendingImport()))


class ImportView(Navigation):
    def build_import_view(self) -> gr.Column:
        view = gr.Column(visible=False, elem_classes="form-card")
        with view:
            self.source = create_panel()
            with gr.Column(visible=False) as self.import_options:
                with gr.Row(elem_classes="field-grid"):
                    choices = [(title, role.value) for role, title in _LEVEL_TITLES.items()]
                    self.levels = [create_dropdown("Level", choices, visible=False) for _ in range(_MAX_LEVEL_COUNT)]
                    self.columns = [
                        create_dropdown(f"Column for: {title}", visible=False) for title in _COLUMN_TITLES.values()
                    ]
                    self.only_condition = create_textbox("Or one condition for all the photos")
                with gr.Row():
                    self.import_patients = create_patients_field(
                        "Where no patient is given, a condition's photos show",
                        value=PatientGrouping.UNKNOWN.value,
                        scale=2,
                    )
                    self.import_basis = create_basis_field()
            self.plan = create_panel()
        for dropdown in (*self.levels, *self.columns):
            self.bind_latest(dropdown.input, self.update_plan)
        for radio in (self.import_patients, self.import_basis):
            self.bind_latest(radio.input, self.update_plan)
        self.bind_latest(self.only_condition.blur, self.update_plan)
        self.bind_latest(self.only_condition.submit, self.update_plan)
        return view

    def render_import_view(self, page: Page, form: Form) -> Updates:
        pending = page.get_state(PendingImport)
        source = pending.inferred or Source([])
        updates: Updates = {
            self.source: render("conditions/import_source", pending=pending),
            self.import_options: gr.update(visible=bool(pending.files)),
            self.plan: render("conditions/import_plan", pending=pending),
            **{dropdown: gr.update(visible=False) for dropdown in self.levels},
        }
        for dropdown, level in zip(self.levels, source.levels, strict=False):
            examples = ", ".join(f"“{example[:24]}”" for example in level.examples[:2])
            updates[dropdown] = gr.update(visible=True, label=f"Folders such as {examples} are")
        choices = [
            (f"{column.header} ({', '.join(column.examples[:2])})"[:70], column.header) for column in source.columns
        ]
        return updates | {
            dropdown: gr.update(visible=bool(choices), choices=[("None", ""), *choices]) for dropdown in self.columns
        }

    @action(Role.EDITOR, in_background=True)
    def open_source(self, page: Page, form: Form) -> Reply:
        """With `restored`, the user's choices in the form are kept."""
        pending, upload_key = page.get_state(PendingImport), form.get_text("upload")
        files = page.take_upload(upload_key).list_files()
        source = _inspect_files(page, files, Layout())
        pending.reset()
        pending.upload_key, pending.files, pending.inferred = upload_key, files, source
        updates = {} if form.get_flag("restored") else self._fill_layout(source)
        try:
            self.update_plan(page, form.apply_updates(updates))
        except ScanError as error:
            return Reply(str(error), is_error=True, updates=updates)
        return Reply(updates=updates)

    @action(Role.EDITOR, in_background=True)
    def update_plan(self, page: Page, form: Form) -> None:
        pending = page.get_state(PendingImport)
        if pending.inferred is None:
            return
        previous_id, plan_id = pending.plan_id, self._get_plan_id(pending, form)
        if plan_id == previous_id and pending.plan:
            return
        pending.plan, pending.plan_id = None, plan_id
        source = _inspect_files(page, pending.files, self._get_layout(form, pending.inferred))
        pending.question = source.question
        if not source.question:
            page.check_photo_limit(len(source.photos))
            grouping = form.get_choice(self.import_patients, PatientGrouping) or PatientGrouping.UNKNOWN
            options = ImportOptions(grouping, basis=form.get_choice(self.import_basis, Basis))
            pending.plan = plan_import(page.library, source, options, form.progress)

    @action(Role.EDITOR, in_background=True)
    def confirm_import(self, page: Page, form: Form) -> Reply:
        """`plan` is the id of the plan that was on the screen."""
        pending = page.get_state(PendingImport)
        if pending.plan is None or pending.plan_id != form.get_text("plan"):
            raise ScanError("The plan has changed, so nothing was imported. Check it, and confirm again.")
        page.check_photo_limit(len(pending.plan.new_photos))
        result = apply_import(page.library, page.clinic.model, pending.plan, form.progress)
        pending.reset()
        page.prepare_predictor()
        return describe_import(result, self.show_condition(page, result.added[0].condition_id) if result.added else {})

    @action(Role.EDITOR)
    def cancel_import(self, page: Page, form: Form) -> None:
        page.get_state(PendingImport).reset()

    def _get_plan_id(self, pending: PendingImport, form: Form) -> str:
        fields = (*self.levels, *self.columns, self.only_condition, self.import_patients, self.import_basis)
        return f"{pending.upload_key}{hash(tuple(map(form.get_text, fields)))}"

    def _fill_layout(self, source: Source) -> Updates:
        """If the layout is ambiguous, the levels start empty, so that no guess is confirmed by accident."""
        roles = [None if source.question else level.role.value for level in source.levels]
        headers = {column.role: column.header for column in source.columns}
        return {
            **dict.fromkeys(self.levels),
            **dict(zip(self.levels, roles, strict=False)),
            **{dropdown: headers.get(role, "") for dropdown, role in zip(self.columns, _COLUMN_TITLES, strict=True)},
            self.only_condition: source.condition,
        }

    def _get_layout(self, form: Form, inferred: Source) -> Layout:
        """Return only what the user has changed, because inference can differ from one directory to the next."""
        initial = form.apply_updates(self._fill_layout(inferred))

        def is_changed(*fields: gr.Dropdown | gr.Textbox) -> bool:
            return any(form.get_text(field) != initial.get_text(field) for field in fields)

        roles = [form.get_choice(dropdown, LevelRole) for dropdown in self.levels[: len(inferred.levels)]]
        levels = tuple(role or LevelRole.IGNORE for role in roles) if is_changed(*self.levels) else None
        has_condition_level = levels is not None and LevelRole.CONDITION in levels
        keeps_condition = is_changed(self.only_condition) or (levels is not None and not has_condition_level)
        columns = {}
        if is_changed(*self.columns):
            columns = {column.header: "" for column in inferred.columns if column.role in _COLUMN_TITLES}
            columns |= dict(zip(map(form.get_text, self.columns), _COLUMN_TITLES, strict=True))
            columns.pop("", None)
        return Layout(levels, form.get_text(self.only_condition) if keeps_condition else "", columns)


def _inspect_files(page: Page, files: dict[str, PhotoFile], layout: Layout) -> Source:
    known_conditions = [condition.name for condition in page.library.list_conditions()]
    return inspect_source(files, "What you chose", layout, known_conditions)
