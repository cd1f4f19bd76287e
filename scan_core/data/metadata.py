"""Metadata of a photo: patient, modality, basis of the diagnosis, bounding box and credit."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from scan_core.errors import ScanError


class Modality(StrEnum):
    CLINICAL = "clinical"
    DERMOSCOPIC = "dermoscopic"


MODALITY_NAMES = dict.fromkeys(
    ["clinical", "clinical: close-up", "clinical: overview", "klinisch", "macroscopic"], Modality.CLINICAL
) | dict.fromkeys(
    ["dermoscopic", "dermoscopy", "dermatoscopic", "dermatoscopy", "dermatoskopie", "dermoscopie"], Modality.DERMOSCOPIC
)


def parse_modality(name: str) -> Modality | None:
    return MODALITY_NAMES.get(name.casefold())


class Basis(StrEnum):
    """How a photo's diagnosis was made."""

    HISTOLOGY = "histology"
    CLINICAL = "clinical"
    SUGGESTION = "suggestion"


class Box(NamedTuple):
    """A region of the upright photo, in fractions of its width and height."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls(*map(float, text.replace(",", " ").split())).validate()
        except TypeError, ValueError:
            raise ScanError(
                f"The box “{text}” should be left, top, right and bottom as fractions from 0 to 1, "
                "such as 0.2 0.1 0.8 0.9."
            ) from None

    def validate(self) -> Self:
        if not (0 <= self.left < self.right <= 1 and 0 <= self.top < self.bottom <= 1):
            raise ScanError(f"The box {self} should be left < right and top < bottom, as fractions from 0 to 1.")
        return self

    def __str__(self) -> str:
        return " ".join(f"{edge:g}" for edge in self)


@dataclass(frozen=True)
class PhotoMetadata:
    """`None` and "" mean not recorded."""

    patient: str = ""
    kind: Modality | None = None
    basis: Basis | None = None
    box: Box | None = None
    credit: str = ""
