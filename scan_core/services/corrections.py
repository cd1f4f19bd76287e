"""Changes that an import makes to the photos and conditions that a library already has."""

from dataclasses import dataclass, replace
from typing import Any

from scan_core.errors import ScanError
from scan_core.storage.library import Library

_MAX_DISPLAYED_LENGTH = 60
_FIELD_NAMES = {"label": "condition", "serious": "serious mark"}


@dataclass(frozen=True)
class Change:
    """One field of a photo, or of a condition if `photo_id` is None."""

    subject: str
    """The photo's path in the source, or the condition's name."""
    field: str
    old: Any
    new: Any
    photo_id: int | None = None

    def __str__(self) -> str:
        name = _FIELD_NAMES.get(self.field, self.field)
        if self.old in (None, ""):
            return f"{self.subject}: the {name} is set to {_format_value(self.new)}."
        return f"{self.subject}: the {name} changes from {_format_value(self.old)} to {_format_value(self.new)}."

    def describe_conflict(self) -> str:
        """Return the message for a change that is not made."""
        name = _FIELD_NAMES.get(self.field, self.field)
        return f"{self.subject} keeps the library's {name}, {_format_value(self.old)}, not {_format_value(self.new)}."


def apply_change(library: Library, change: Change) -> None:
    """Raise `ScanError` if the field was edited, or the photo removed, after the change was planned."""
    with library.database.write_transaction():
        if change.photo_id is None:
            condition = library.ensure_condition(change.subject)
            _check_unedited(change, getattr(condition, change.field))
            edited = replace(condition, **{change.field: change.new})
            library.edit_condition(edited.id, edited.name, edited.description, edited.serious)
            return
        photo = library.get_photo(change.photo_id)
        if change.field == "label":
            _check_unedited(change, library.get_condition(photo.condition_id).name)
            library.move_photos([photo.id], change.new)
        else:
            _check_unedited(change, getattr(photo.metadata, change.field))
            library.set_metadata(photo.id, replace(photo.metadata, **{change.field: change.new}))


def _check_unedited(change: Change, current: object) -> None:
    if current not in (change.old, change.new):
        raise ScanError(f"It was set to {_format_value(current)} in the meantime.")


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = " ".join(str(value or "").split())
    return f"“{text[:_MAX_DISPLAYED_LENGTH]}{'…' if text[_MAX_DISPLAYED_LENGTH:] else ''}”" if text else "none"
