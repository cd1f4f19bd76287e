"""`/classify`."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, File

from app.web.api.dependencies import CurrentClinic, encode_photos
from app.web.api.schemas import ClassifyForm, Result, UnreadablePhoto
from app.web.dependencies import REQUIRE_VIEWER
from scan_core.errors import PhotoError
from scan_core.storage.case_records import check_age

router = APIRouter(tags=["classify"], dependencies=REQUIRE_VIEWER)


@router.post("/classify", response_model=list[Result | UnreadablePhoto])
def classify_photos(clinic: CurrentClinic, form: Annotated[ClassifyForm, File()]) -> list[dict[str, Any]]:
    """Rank the conditions for each photo, in the order sent. Nothing is stored.

    With `one_case`, the list holds an error for each unreadable photo, then one result for the others.
    """
    check_age(form.age, 1 if form.one_case else len(form.photos), "age", "one_case")
    predict = partial(
        clinic.predict_case, taught_only=form.taught_only, considering=form.consider, force=form.force, age=form.age
    )
    responses, case = [], []
    for file, query in encode_photos(clinic, form):
        if isinstance(query, PhotoError):
            responses.append({"photo": file.path, "error": str(query)})
        elif form.one_case:
            case.append(query)
        else:
            responses.append(predict([query]).to_json())
    if case:
        responses.append(predict(case).to_json())
    return responses
