"""Gradio fields, and groups of them, that several tabs use."""

import datetime
from typing import Any

import gradio as gr
from gradio.blocks import Block
from gradio.components import FormComponent

from app.rendering import render
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import FieldGroup, create_panel
from scan_core.data.metadata import Basis
from scan_core.errors import ScanError
from scan_core.services.importing import PatientGrouping
from scan_core.storage.case_records import MAX_FIELD_LENGTH, MAX_NOTES_LENGTH, Case, CaseDetails, parse_age
from scan_core.taxonomy import find_condition, load_conditions, standardize_name, suggest_conditions

BASIS_CHOICES = [("Clinical", Basis.CLINICAL.value), ("Histology", Basis.HISTOLOGY.value)]
_SELECTION_SCRIPT = "window.scan.mountSelection(element, props, watch)"
_BODY_SITES = (
    *("Scalp", "Face", "Eyelid", "Nose", "Lip", "Ear", "Mouth", "Neck"),
    *("Chest", "Abdomen", "Back", "Axilla", "Groin", "Genital", "Buttock"),
    *("Upper arm", "Forearm", "Hand", "Palm", "Nail", "Thigh", "Lower leg", "Foot", "Sole", "Widespread"),
)


def create_selection() -> gr.HTML:
    """Create a field that shows how many photos are ticked in its tab, and whose value is the list of their ids."""
    return gr.HTML([], html_template="", js_on_load=_SELECTION_SCRIPT, apply_default_css=False)


def is_field(component: Block) -> bool:
    """Return whether the component's value is sent with the events of its tab."""
    return isinstance(component, FormComponent) or getattr(component, "js_on_load", None) == _SELECTION_SCRIPT


def create_textbox(label: str, max_length: int = MAX_FIELD_LENGTH, **options: Any) -> gr.Textbox:
    """The browser is asked not to remember what is typed, because it can identify a patient."""
    attributes = gr.InputHTMLAttributes(autocomplete="off")
    options = {"max_lines": 1, "min_width": 90} | options
    return gr.Textbox(label=label, max_length=max_length, html_attributes=attributes, interactive=True, **options)


def create_live_textbox(
    label: str, max_length: int = MAX_FIELD_LENGTH, *, suggestions: str = "", **options: Any
) -> gr.Textbox:
    """Create a textbox whose tab is rendered again when typing pauses. See `fields.js`.

    `suggestions` is the id of a `datalist` in one of the panels. Unlike a Gradio dropdown with custom values, a
    textbox has its text as its value at all times, and not only after it loses the focus.
    """
    classes = ["live", f"suggest-{suggestions}"] if suggestions else ["live"]
    return create_textbox(label, max_length, elem_classes=classes, **options)


def create_hidden_field() -> gr.Textbox:
    """Create a field for the id or version of the record that a form shows. It outlives a restart of the server."""
    return gr.Textbox(visible=False)


def create_guard_field() -> gr.Textbox:
    """Create a hidden field that says what was on the screen when an event was triggered. See `recovery.js`."""
    return gr.Textbox(visible=False, elem_classes="guard")


def create_dropdown(label: str, choices: Any = (), **options: Any) -> gr.Dropdown:
    options = {"value": None, "min_width": 90, "filterable": False} | options
    return gr.Dropdown(list(choices), label=label, interactive=True, **options)


def create_basis_field(**options: Any) -> gr.Radio:
    return gr.Radio(BASIS_CHOICES, label="How was the diagnosis made?", interactive=True, **options)


def create_patients_field(label: str, **options: Any) -> gr.Radio:
    choices = [
        ("One patient", PatientGrouping.ONE.value),
        ("A different patient each", PatientGrouping.EACH.value),
        ("Several, or not known", PatientGrouping.UNKNOWN.value),
    ]
    return gr.Radio(choices, label=label, interactive=True, **options)


def get_patient_grouping(form: Form, field: gr.Radio, photo_count: int) -> PatientGrouping:
    grouping = form.get_choice(field, PatientGrouping) or (PatientGrouping.ONE if photo_count == 1 else None)
    if grouping is None:
        raise ScanError("Say whether these photos show one patient or several.")
    return grouping


class ConditionField(FieldGroup):
    """A condition's name. For an unknown name it offers near matches, and asks whether the condition is serious."""

    def __init__(self, label: str) -> None:
        self.name = create_live_textbox(label, suggestions="conditions")
        self.hint = create_panel()
        self.serious = gr.Radio(
            [("Serious", "yes"), ("Not serious", "no")],
            label="Is it a cancer or an emergency?",
            interactive=True,
            visible=False,
        )

    def render(self, page: Page, form: Form) -> Updates:
        name = form.get_text(self.name)
        is_unknown = _is_unknown(page, name)
        hint = render(
            "condition_hint",
            name=name,
            resolved_name=name if is_unknown or not name else _resolve_name(page, name),
            is_unknown=is_unknown,
            matches=suggest_conditions(name) if is_unknown else [],
            field_id=self.name.elem_id,
        )
        return {self.hint: hint, self.serious: gr.update(visible=is_unknown)}

    def get_name(self, page: Page, form: Form) -> str:
        """Return the library's spelling of the name. Raise `ScanError` if it is empty or the question is unanswered."""
        if not (name := form.get_text(self.name)):
            raise ScanError("Type or choose a condition first.")
        if _is_unknown(page, name) and not form.get_text(self.serious):
            raise ScanError(f"SCAN does not know “{name}”. Choose a near match, or say whether it is serious.")
        return _resolve_name(page, name)

    def store_serious_mark(self, page: Page, form: Form) -> None:
        """Store the answer on a condition that was just created."""
        name, answer = form.get_text(self.name), form.get_text(self.serious)
        condition = page.library.find_condition(name) if name and answer and not find_condition(name) else None
        if condition and condition.serious is None:
            page.library.edit_condition(condition.id, condition.name, condition.description, answer == "yes")

    def fill(self, name: str = "") -> Updates:
        return {self.name: name, self.serious: None}


def render_suggestions(page: Page) -> str:
    """Render the lists that the textboxes of all tabs complete from."""
    names = [condition.name for condition in page.library.list_conditions()]
    names += [condition.name for condition in load_conditions()]
    return render("suggestions", lists={"conditions": dict.fromkeys(names), "body-sites": _BODY_SITES})


def _resolve_name(page: Page, name: str) -> str:
    """Return the library's name for the condition, or else the taxonomy's."""
    resolved_name = page.library.resolve_condition_name(name)
    return resolved_name if page.library.find_condition(resolved_name) else standardize_name(resolved_name)


def _is_unknown(page: Page, name: str) -> bool:
    return bool(name) and not (find_condition(name) or page.library.find_condition(name))


class CaseFields(FieldGroup):
    """The details of a case."""

    def __init__(self) -> None:
        with gr.Row():
            self.patient = create_live_textbox("Patient code", scale=3)
            self.age = create_live_textbox("Age", 3, scale=1, min_width=56)
        with gr.Row():
            self.body_site = create_live_textbox("Body site", suggestions="body-sites")
            self.date = create_live_textbox("Date", 10, placeholder="Today")
        self.follows = create_dropdown("Same lesion as", visible=False)
        self.notes = create_live_textbox("Notes", MAX_NOTES_LENGTH, max_lines=8)

    def render(self, page: Page, form: Form, case_id: int | None = None) -> Updates:
        choices = [
            (f"Case {case.id}, {case.details.date} {case.details.body_site}".strip(), str(case.id))
            for case in self._list_other_cases(page, form, case_id)
        ]
        return {self.follows: gr.update(choices=[("None: a new lesion", ""), *choices], visible=bool(choices))}

    def get_details(self, form: Form) -> CaseDetails:
        date = form.get_text(self.date)
        try:
            parsed_date = datetime.date.fromisoformat(date) if date else datetime.date.today()
        except ValueError:
            raise ScanError(f"The date “{date}” should be year-month-day, such as {datetime.date.today()}.") from None
        patient, body_site, notes = map(form.get_text, (self.patient, self.body_site, self.notes))
        return CaseDetails(patient, parsed_date, body_site, form.get_optional_integer(self.age), notes).normalize()

    def get_valid_age(self, form: Form) -> int | None:
        """Return None for an invalid age, which `get_details` reports."""
        try:
            return parse_age(form.get_optional_integer(self.age))
        except ScanError:
            return None

    def get_followed_case(self, page: Page, form: Form, case_id: int | None = None) -> int | None:
        """Return the id of the chosen visit, unless the patient code was changed after it was chosen."""
        chosen_id = form.get_optional_integer(self.follows)
        return next((case.id for case in self._list_other_cases(page, form, case_id) if case.id == chosen_id), None)

    def fill(self, details: CaseDetails | None = None, follows: int | None = None) -> Updates:
        values = details.serialize() if details else {}
        updates: Updates = {
            getattr(self, name): "" if values.get(name) is None else str(values[name])
            for name in ("patient", "age", "body_site", "date", "notes")
        }
        return updates | {self.follows: str(follows or "")}

    def _list_other_cases(self, page: Page, form: Form, case_id: int | None) -> list[Case]:
        patient = form.get_text(self.patient) if page.may_edit else ""
        return [case for case in page.clinic.cases.list_cases(patient=patient) if case.id != case_id] if patient else []
