"""`/conditions`: the conditions that the library was taught."""

from dataclasses import replace

from fastapi import APIRouter

from app.web.api import schemas
from app.web.api.dependencies import CurrentClinic, PathId
from app.web.dependencies import REQUIRE_EDITOR, REQUIRE_VIEWER
from scan_core.storage.library import Library
from scan_core.storage.records import Condition, count_patients
from scan_core.taxonomy import is_serious

router = APIRouter(prefix="/conditions", tags=["conditions"])


@router.get("", dependencies=REQUIRE_VIEWER)
def list_conditions(clinic: CurrentClinic) -> list[schemas.Condition]:
    """List the taught conditions. The built-in ones appear in every ranking."""
    return [_serialize_condition(clinic.library, condition) for condition in clinic.library.list_conditions()]


@router.patch("/{condition_id}", dependencies=REQUIRE_EDITOR)
def update_condition(clinic: CurrentClinic, condition_id: PathId, update: schemas.ConditionUpdate) -> schemas.Condition:
    library, changes = clinic.library, update.model_dump(exclude_unset=True, exclude={"version"})
    with library.database.write_transaction():
        edited = replace(library.get_condition(condition_id), **changes)
        library.edit_condition(condition_id, edited.name, edited.description, edited.serious, update.version)
        return _serialize_condition(library, library.get_condition(condition_id))


@router.delete("/{condition_id}", status_code=204, dependencies=REQUIRE_EDITOR)
def delete_condition(clinic: CurrentClinic, condition_id: PathId) -> None:
    """Delete the condition. Its photos stay in the trash for 30 days."""
    clinic.library.delete_condition(condition_id)


def _serialize_condition(library: Library, condition: Condition) -> schemas.Condition:
    photos = library.list_photos(condition.id)
    return schemas.Condition(
        id=condition.id,
        version=condition.version,
        name=condition.name,
        description=condition.description,
        serious=is_serious(condition.name, condition.serious),
        photos=len(photos),
        patients=count_patients(photos),
    )
