"""The Train tab: make a model of the clinic's own archive, see how it does, and switch to it or back."""

import json
import math
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import gradio as gr

from app.rendering import render
from app.web.access import Role
from app.web.fields import create_textbox
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply, Tab, action, create_panel
from app.web.training_job import TrainingJob, list_trained_models, read_history
from scan_core.data.files import PhotoFile
from scan_core.data.sources import inspect_source, read_source
from scan_core.errors import ScanError
lazy from scan_core.training.adaptation import estimate_adapter_seconds, get_default_adapter_epochs
lazy from scan_core.training.settings import TrainingSettings

_MAX_EPOCHS = 1000


@dataclass
class TrainingUpload:
    files: dict[str, PhotoFile] = field(default_factory=dict)
    upload_key: str = ""
    summary: tuple[int, int] = (0, 0)
    """The numbers of photos and of conditions."""
    estimated_minutes: int | None = None
    """How long adapting the encoder would take, while that waits for confirmation."""


class TrainTab(Tab):
    name, title, required_role = "train", "Train a model", Role.OWNER

    def build(self) -> None:
        with gr.Column(elem_classes="narrow-column"):
            self.status = create_panel()
            with gr.Column(elem_classes="form-card") as self.settings:
                self.source = create_panel()
                with gr.Row(elem_classes="actions"):
                    self.path = create_textbox("Or the path of a folder, zip or table on this computer", 4096, scale=4)
                    self.epochs = create_textbox("Passes over the photos", 4, value="30", min_width=150)
                self.adapt = gr.Checkbox(
                    label="Also adapt the encoder",
                    info="Changes how SCAN sees photos. It is slow without a graphics card; you see an estimate first.",
                    interactive=True,
                )
                with gr.Row(elem_classes="actions"):
                    self.bind(gr.Button("Start training", variant="primary").click, self.start_training)
                self.estimate = create_panel()
            self.models = create_panel()

    def render(self, page: Page, form: Form) -> Updates:
        job = page.app_state.training_job
        is_running = bool(job and job.is_running)
        models = {
            directory: (json.loads((directory / "summary.json").read_bytes()), read_history(directory))
            for directory in list_trained_models().values()
        }
        history = read_history(job.directory) if job else []
        return {
            self.status: render("train/status", job=job, is_running=is_running, history=history),
            self.settings: gr.update(visible=not is_running),
            self.source: render("train/source", upload=page.get_state(TrainingUpload)),
            self.estimate: render("train/estimate", minutes=page.get_state(TrainingUpload).estimated_minutes),
            self.models: render("train/models", models=models, current=page.app_state.model_directory),
        }

    @action(Role.OWNER, in_background=True)
    def open_source(self, page: Page, form: Form) -> Reply:
        files = page.take_upload(form.get_text("upload")).list_files()
        source = inspect_source(files, "What you chose")
        if source.question:
            raise ScanError(f"{source.question} Lay them out as condition/patient/photo, or add a labels.csv.")
        upload = page.get_state(TrainingUpload)
        upload.files, upload.upload_key = files, form.get_text("upload")
        upload.estimated_minutes = None
        upload.summary = len(source.photos), len({photo.label for photo in source.photos})
        return Reply(updates={self.path: ""})

    @action(Role.OWNER, in_background=True)
    def start_training(self, page: Page, form: Form) -> None:
        app_state, upload, epochs = page.app_state, page.get_state(TrainingUpload), form.get_integer(self.epochs)
        if app_state.training_job and app_state.training_job.is_running:
            raise ScanError("A model is being trained already.")
        if not 1 <= epochs <= _MAX_EPOCHS:
            raise ScanError(f"The number of passes should be from 1 to {_MAX_EPOCHS}, not {epochs}.")
        path = Path(text).expanduser().resolve() if (text := form.get_text(self.path).strip('"')) else None
        if not (path or upload.files):
            raise ScanError("Choose a folder or zip, or type a path, first.")
        photo_count, adapt = len(read_source(path).photos) if path else upload.summary[0], form.get_flag(self.adapt)
        if adapt and not form.get_flag("confirmed"):
            settings = TrainingSettings.from_defaults(adapter_epochs=get_default_adapter_epochs())
            upload.estimated_minutes = math.ceil(estimate_adapter_seconds(photo_count, settings) / 60)
            return
        app_state.training_job = TrainingJob(path or upload.files, epochs, form.progress, adapt)
        upload.files, upload.estimated_minutes = {}, None

    @action(Role.OWNER)
    def cancel_training(self, page: Page, form: Form) -> Reply:
        if page.app_state.training_job:
            page.app_state.training_job.cancel()
        return Reply("Training was cancelled.")

    @action(Role.OWNER, in_background=True)
    def switch_model(self, page: Page, form: Form) -> Reply:
        page.app_state.switch_model(_find_model(form) if form.get_text("model") else None, form.progress)
        return Reply("Switched. Your library is unchanged.")

    @action(Role.OWNER)
    def delete_model(self, page: Page, form: Form) -> Reply:
        if (directory := _find_model(form)) == page.app_state.model_directory:
            raise ScanError("This model is in use. Switch to another first.")
        shutil.rmtree(directory)
        return Reply("Deleted the model, and the photos that were uploaded for it.")


def _find_model(form: Form) -> Path:
    if (directory := list_trained_models().get(form.get_text("model"))) is None:
        raise ScanError("That model is no longer there.")
    return directory
