"""The rows of `assets/taxonomy.csv`. The table is model-written and has had no clinical review."""

import csv
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from scan_core.paths import get_assets_directory

_BOOLEANS = {"yes": True, "no": False}


class Prevalence(StrEnum):
    """How often a condition is the presenting diagnosis in a general dermatology clinic, in descending order."""

    VERY_COMMON = "very common"
    COMMON = "common"
    UNCOMMON = "uncommon"
    RARE = "rare"
    VERY_RARE = "very rare"


@dataclass(frozen=True, slots=True)
class Condition:
    """One row of the taxonomy.

    Attributes:
        name: The standard name.
        synonyms: Other names, abbreviations and translations of the same condition. A subtype has its own row.
        family: The clinical group over which probabilities are summed, such as "Eczemas".
        description: What is visible in a photo, in lower case.
        prevalence: The prevalence tier.
        serious: Whether the condition is a skin cancer, in situ included, or an emergency.
        lesion: Whether it is a discrete lesion or tumour, as seen in a lesion and skin cancer clinic.
        parent: The name of the broader row of which this is a subtype.
        members: The names of the rows that a composite data set label stands for.
    """

    name: str
    synonyms: tuple[str, ...]
    family: str
    description: str
    prevalence: Prevalence
    serious: bool
    lesion: bool
    parent: str | None = None
    members: tuple[str, ...] = ()

    @property
    def all_names(self) -> tuple[str, ...]:
        """The standard name, then the synonyms."""
        return (self.name, *self.synonyms)


@cache
def load_conditions() -> tuple[Condition, ...]:
    """Return all rows of the taxonomy, in alphabetical order."""
    with (get_assets_directory() / "taxonomy.csv").open(encoding="utf-8", newline="") as file:
        return tuple(_parse_row(row) for row in csv.DictReader(file))


def _parse_row(row: dict[str, str]) -> Condition:
    return Condition(
        name=row["name"],
        synonyms=_parse_list(row["synonyms"]),
        family=row["family"],
        description=row["description"],
        prevalence=Prevalence(row["prevalence"]),
        serious=_BOOLEANS[row["serious"]],
        lesion=_BOOLEANS[row["lesion"]],
        parent=row["parent"] or None,
        members=_parse_list(row["members"]),
    )


def _parse_list(cell: str) -> tuple[str, ...]:
    return tuple(cell.split(";")) if cell else ()
