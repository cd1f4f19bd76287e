"""Few-shot classification of skin photos, with evidence. Imports are lazy, so `scan --help` does not load NumPy."""

lazy from scan_core.classifiers.few_shot import FewShotClassifier, PhotoEmbedder
lazy from scan_core.classifiers.prior import ClinicPrior, ClinicType
lazy from scan_core.data.decoding import read_photo
lazy from scan_core.data.sources import read_source
lazy from scan_core.errors import PhotoError, ScanError
lazy from scan_core.models.serialization import load_model
lazy from scan_core.services.clinic import Clinic
lazy from scan_core.storage.case_records import CaseDetails, CaseStatus
lazy from scan_core.storage.errors import ConflictError
lazy from scan_core.storage.library import Library

__version__ = "0.2.0"
__all__ = [
    "CaseDetails",
    "CaseStatus",
    "Clinic",
    "ClinicPrior",
    "ClinicType",
    "ConflictError",
    "FewShotClassifier",
    "Library",
    "PhotoEmbedder",
    "PhotoError",
    "ScanError",
    "load_model",
    "read_photo",
    "read_source",
]
