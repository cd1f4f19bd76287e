"""A photo with its condition, as a source gives it."""

from dataclasses import dataclass, field

from scan_core.data.files import PhotoFile
from scan_core.data.metadata import PhotoMetadata


@dataclass(frozen=True)
class LabelledPhoto:
    file: PhotoFile
    label: str
    metadata: PhotoMetadata = field(default_factory=PhotoMetadata)
    split: str = ""
    skin_type: int | None = None
    description: str = ""
    serious: bool | None = None
    # An export's file is a re-encoded copy. These two identify its original.
    original_name: str = ""
    original_sha256: str = ""
    age: float | None = None
    site: str = ""
    table_row: str = ""
    """The table and row that give the label, such as "labels.csv, row 3". Empty if no table does."""
