"""What each directory level and table column of a source means."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class LevelRole(StrEnum):
    CONDITION = "condition"
    PATIENT = "patient"
    SPLIT = "split"
    KIND = "kind"
    IGNORE = "ignore"


@dataclass(frozen=True)
class Layout:
    """The user's instructions for reading a source. Whatever is left at its default is inferred."""

    levels: tuple[LevelRole, ...] | None = None
    """The role of each directory level, outermost first. Deeper levels are ignored."""
    condition: str = ""
    """The condition of all photos that no table labels."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The role of a column, by its header. The role "" ignores the column."""
    use_tables: bool = True
    encoding: str = ""
    """The encoding of text tables and of a zip's file names."""


@dataclass(frozen=True)
class Level:
    """One directory level of a source, with the role that it has for most photos."""

    index: int
    role: LevelRole
    examples: list[str]
    name_count: int


@dataclass(frozen=True)
class Column:
    """One column of a source's tables. `role` is "" if the column is not used."""

    header: str
    role: str
    examples: list[str]
