"""A photo that has been encoded. Ranking it again, against another library or list, needs no encoder."""

from dataclasses import dataclass

from scan_core.arrays import Floats
from scan_core.data.deduplication import Fingerprint
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Basis, Box, Modality, PhotoMetadata
from scan_core.services.photo_quality import PhotoIssue


@dataclass(frozen=True, eq=False)
class Query:
    file: PhotoFile
    sha256: str
    raw: Floats
    fingerprint: Fingerprint
    box: Box | None = None
    kind: Modality | None = None
    quality_issue: PhotoIssue | None = None

    @property
    def key(self) -> str:
        return self.sha256[:16]

    def to_labelled_photo(self, name: str, basis: Basis | None = None) -> LabelledPhoto:
        return LabelledPhoto(self.file, name, PhotoMetadata(kind=self.kind, basis=basis, box=self.box))
