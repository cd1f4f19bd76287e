"""What the API's endpoints share: the clinic, the rate limit, and the encoding of uploaded photos."""

from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request

from app.web.access import Role
from app.web.api.schemas import PhotosForm
from app.web.authentication import get_client_address
from app.web.dependencies import MAX_ID, Context
from app.web.rate_limiting import WINDOW_SECONDS
from app.web.uploads import Upload
from scan_core.data.files import PhotoFile
from scan_core.data.metadata import Box
from scan_core.errors import PhotoError
from scan_core.services.clinic import Clinic
from scan_core.services.query import Query


def get_clinic(request: Request, context: Context) -> Clinic:
    """Count the request against the caller's rate limit, and return the clinic that it acts on."""
    limiter, key = context.api_limiter, request.state.account or get_client_address(request)
    if request.state.role < Role.OWNER:
        if limiter.is_exceeded(key):
            message = f"The limit is {limiter.limit} requests a minute."
            raise HTTPException(429, message, {"Retry-After": str(WINDOW_SECONDS)})
        limiter.record_event(key)
    return context.app_state.owner_clinic or context.demo_clinic


CurrentClinic = Annotated[Clinic, Depends(get_clinic)]
PathId = Annotated[int, Path(ge=1, le=MAX_ID)]


def encode_photos(clinic: Clinic, form: PhotosForm) -> list[tuple[PhotoFile, Query | PhotoError]]:
    """Return one item for each part of the form, in order."""
    files = Upload.from_files(form.photos).list_parts()
    queries = clinic.encode_queries(files, Box.parse(form.box) if form.box else None, form.kind)
    return list(zip(files, queries, strict=True))
