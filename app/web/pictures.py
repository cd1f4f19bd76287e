"""Photos for the browser. They are always encoded anew, so an original's metadata never leaves the server."""

from starlette.responses import Response

from app.web.access import Role
from app.web.form import Form
from app.web.open_case import PREVIEW_SIDE, OpenCase
from app.web.page import Page
from scan_core.data.decoding import SHORT_SIDE
from scan_core.data.files import PhotoFile
from scan_core.data.jpeg import THUMBNAIL_SIDE, create_thumbnail
from scan_core.errors import ScanError


def serve_picture(page: Page, form: Form) -> Response:
    name = form.get_text("of")
    file = _find_photo(page, name)
    if file and form.get_flag("preview"):
        preview = page.get_state(OpenCase).previews.get(name.removeprefix("case-"))
        return Response(preview.result() if preview else create_thumbnail(file, PREVIEW_SIDE), media_type="image/jpeg")
    return create_picture_response(file, form)


def create_picture_response(file: PhotoFile | None, form: Form) -> Response:
    if file is None:
        raise ScanError("That photo is no longer open.")
    side = SHORT_SIDE if form.get_flag("large") else THUMBNAIL_SIDE
    return Response(create_thumbnail(file, side), media_type="image/jpeg")


def _find_photo(page: Page, name: str) -> PhotoFile | None:
    """`name` is `case-<key>` (open case), `atlas-<point>`, `library-<id>` (taught) or `stored-<id>` (any stored)."""
    source, _, key = name.partition("-")
    if source == "case":
        return next((query.file for query in page.get_state(OpenCase).queries if query.key == key), None)
    number = Form({"photo": key}).get_integer("photo")
    if source == "atlas":
        photo = page.reference_photos.get_photo(number)
        return photo.file if photo else None
    if source == "library":
        page.library.get_photo(number)  # Raises for a photo that is only in a case or in the trash.
    else:
        page.require_role(Role.EDITOR)
    return PhotoFile.from_bytes(f"Photo {number}", page.library.get_jpeg(number))
