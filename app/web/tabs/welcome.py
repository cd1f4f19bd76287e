"""The actions of the first screen: the reference photo download and the guided example (`templates/welcome.html`)."""

from starlette.responses import HTMLResponse, Response

from app.rendering import render
from app.web.access import Role
from app.web.form import Form
from app.web.open_case import open_case_files
from app.web.page import Page
from app.web.pictures import create_picture_response
from app.web.tab import Reply, Tab, action, route
from scan_core.data.download_store import LicensePolicy, save_license_policy
from scan_core.errors import ScanError
from scan_core.services.examples import ExamplePhoto, load_examples
from scan_core.storage.library import Library
from scan_core.text import format_count


class WelcomeActions(Tab):
    @action(Role.OWNER)
    def start_download(self, page: Page, form: Form) -> None:
        page.app_state.reference_photos.start_downloads()

    @action(Role.OWNER)
    def cancel_download(self, page: Page, form: Form) -> None:
        page.app_state.reference_photos.cancel_downloads()

    @action(Role.OWNER)
    def set_licenses(self, page: Page, form: Form) -> None:
        if (policy := form.get_choice("licenses", LicensePolicy)) is None:
            raise ScanError("Choose which licences to allow.")
        page.app_state.reference_photos.cancel_downloads()
        save_license_policy(policy)

    @route("map/download-status", Role.VIEWER)
    def get_download_status(self, page: Page, form: Form) -> Response:
        return HTMLResponse(render("download_status", page=page))

    @action(Role.VIEWER, in_background=True)
    def start_example(self, page: Page, form: Form) -> Reply:
        """Download the example photos if necessary, and open an empty in-memory library for them."""
        if not load_examples():
            job = page.app_state.reference_photos.example_download
            job.start()
            status = job.wait("Downloading example photos", form.progress)
            if not load_examples():
                raise ScanError(
                    f"The example photos are missing. {status.error or 'Their download was cancelled.'} "
                    "Everything else works without them."
                )
        page.open_library(Library.in_memory())
        return Reply(location="#classify")

    @action(Role.VIEWER, in_background=True)
    def teach_example(self, page: Page, form: Form) -> Reply:
        photos = [photo for photo in _get_open_examples(page) if not photo.held_out]
        page.clinic.teach([photo.to_labelled_photo() for photo in photos], form.progress)
        return Reply(f"Taught 2 conditions from {format_count(len(photos), 'photo')}.", location="#classify")

    @action(Role.VIEWER)
    def classify_example(self, page: Page, form: Form) -> Reply:
        patient = form.get_text("patient")
        if not (files := [p.file for p in _get_open_examples(page) if p.held_out and p.patient == patient]):
            raise ScanError("That patient is not in the example.")
        open_case_files(page, files)
        return Reply(location="#classify")

    @route("map/example-photo", Role.VIEWER)
    def get_example_photo(self, page: Page, form: Form) -> Response:
        files = (photo.file for photo in load_examples() if photo.id == form.get_text("id"))
        return create_picture_response(next(files, None), form)


def _get_open_examples(page: Page) -> list[ExamplePhoto]:
    """Return the example photos, after checking that they cannot be added to the user's own library."""
    if not page.shows_examples or not (examples := load_examples()):
        raise ScanError("Start the guided example first.")
    return examples
