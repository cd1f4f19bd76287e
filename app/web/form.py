"""The values that an event or a request carries. They come from a browser, so each is validated when it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

from gradio.blocks import Block

from scan_core.data.metadata import Box
from scan_core.errors import ScanError
from scan_core.progress import Progress, ignore_progress

type Field = Block | str
"""A component of the tab, or the name of an argument: a button's `data-arguments` key, or a query parameter."""
type Updates = dict[Block, Any]
"""For each component, its new value or a `gr.update`."""

_MAX_INTEGER_DIGITS = 17


@dataclass(frozen=True)
class Form:
    values: Mapping[Field, object]
    progress: Progress = ignore_progress

    def get_list(self, field: Field) -> list[str]:
        value = self.values.get(field)
        items = value if isinstance(value, list) else [value]
        return [str(item) for item in items if item is not None and item is not False]

    def get_text(self, field: Field) -> str:
        return next(iter(self.get_list(field)), "").strip()

    def get_flag(self, field: Field) -> bool:
        return bool(self.get_text(field))

    def get_integers(self, field: Field) -> list[int]:
        return [_parse_integer(field, text.strip()) for text in self.get_list(field) if text.strip()]

    def get_optional_integer(self, field: Field) -> int | None:
        return next(iter(self.get_integers(field)), None)

    def get_integer(self, field: Field) -> int:
        if (value := self.get_optional_integer(field)) is None:
            raise ScanError(f"“{_get_label(field)}” is missing.")
        return value

    def get_choice[Choice: StrEnum](self, field: Field, choices: type[Choice]) -> Choice | None:
        return next((choice for choice in choices if choice == self.get_text(field)), None)

    def get_box(self, field: Field) -> Box | None:
        return Box.parse(text) if (text := self.get_text(field)) else None

    def apply_updates(self, updates: Updates) -> Self:
        """Return the form as the browser will hold it after `updates`."""
        values = dict(self.values)
        for component, update in updates.items():
            values[component] = update.get("value", values.get(component)) if isinstance(update, dict) else update
        return replace(self, values=values)


def _parse_integer(field: Field, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_INTEGER_DIGITS):
        raise ScanError(f"“{_get_label(field)}” should be a whole number, not “{text[:40]}”.")
    return int(text)


def _get_label(field: Field) -> str:
    return field if isinstance(field, str) else str(getattr(field, "label", ""))
