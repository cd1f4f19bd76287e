"""The view that exports conditions, or backs up the library."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import IO

import gradio as gr
from starlette.responses import Response, StreamingResponse

from app.rendering import render
from app.web.access import Role
from app.web.fields import create_dropdown
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply, Tab, action, create_panel, route
from scan_core.errors import ScanError
from scan_core.storage.backup import write_backup
from scan_core.storage.export import export_library
from scan_core.text import format_count

_CHUNK_SIZE = 1 << 20


@dataclass
class PendingDownload:
    """A finished zip in an unnamed temporary file. It is served once."""

    file: IO[bytes] | None = None
    name: str = ""


class ExportView(Tab):
    def build_export_view(self) -> gr.Column:
        view = gr.Column(visible=False)
        with view:
            with gr.Column(elem_classes="form-card"):
                self.export_heading = create_panel()
                self.exported = create_dropdown("Conditions (all, if left empty)", multiselect=True, filterable=True)
                with gr.Row(elem_classes="actions"):
                    self.bind(gr.Button("Export", variant="primary").click, self.export_conditions)
            self.backup = create_panel()
        return view

    def render_export_view(self, page: Page, form: Form) -> Updates:
        choices = [(condition.name, str(condition.id)) for condition in page.library.list_conditions()]
        return {
            self.export_heading: render("conditions/export_heading"),
            self.exported: gr.update(choices=choices),
            self.backup: render("conditions/backup"),
        }

    @action(Role.EDITOR, in_background=True)
    def export_conditions(self, page: Page, form: Form) -> Reply:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        count = export_library(page.library, file, form.get_integers(self.exported) or None, progress=form.progress)
        return Reply(f"Exported {format_count(count, 'photo')}.", location=_offer_download(page, file, "export"))

    @action(Role.EDITOR, in_background=True)
    def back_up(self, page: Page, form: Form) -> Reply:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        report = write_backup(page.library, file, form.progress)
        message = (
            f"Backed up {format_count(report.photo_count, 'photo')} and {format_count(report.case_count, 'case')}."
        )
        return Reply(message, report.problems, bool(report.problems), location=_offer_download(page, file, "backup"))

    @route("conditions/download", Role.EDITOR)
    def serve_download(self, page: Page, form: Form) -> Response:
        download = page.get_state(PendingDownload)
        file, download.file = download.file, None
        if file is None:
            raise ScanError("That zip was downloaded already. Make it again in the Conditions tab.")
        headers = {"Content-Disposition": f'attachment; filename="{download.name}"', "Content-Length": str(file.tell())}
        return StreamingResponse(_read_chunks(file), 200, headers, "application/zip")


def _offer_download(page: Page, file: IO[bytes], kind: str) -> str:
    download = page.get_state(PendingDownload)
    download.file, download.name = file, f"scan-{kind}-{date.today()}.zip"
    return f"{page.url}conditions/download"


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, _CHUNK_SIZE), b"")
