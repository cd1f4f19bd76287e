"""One case on one printable page."""

from collections.abc import Sequence

from app.rendering import render
from scan_core.data.files import PhotoFile
from scan_core.data.jpeg import create_thumbnail
from scan_core.services.clinic import Clinic
from scan_core.services.query import Query
from scan_core.services.result import Result
from scan_core.storage.case_records import Case, CaseDetails

_CONDITION_COUNT = 5
_PHOTO_SIDE = 600
_EVIDENCE_SIDE = 160


def render_case_report(
    clinic: Clinic,
    queries: Sequence[Query],
    result: Result,
    with_evidence: bool = False,
    case: Case | None = None,
    details: CaseDetails | None = None,
) -> str:
    """Render a saved `case`, or an unsaved one with `details`.

    Other patients' photos and file names are included only if `with_evidence` is true.
    """
    shown = result.get_top_candidates(_CONDITION_COUNT)
    best_taught = [result.best_taught] if result.best_taught else []
    sections = {
        "Differential": shown,
        "Best match among the clinic's own conditions": [
            candidate for candidate in best_taught if all(candidate.condition != other.condition for other in shown)
        ],
        "Serious conditions outside the list": result.serious_elsewhere,
    }
    evidence = {
        item.photo_id: create_thumbnail(
            PhotoFile.from_bytes(item.name, clinic.library.get_jpeg(item.photo_id)), _EVIDENCE_SIDE
        )
        for candidates in (sections.values() if with_evidence else ())
        for candidate in candidates
        for item in candidate.evidence
        if item.photo_id is not None
    }
    return render(
        "case_report",
        result=result,
        case=case,
        details=case.details if case else details or CaseDetails(),
        sections=sections,
        photos=[(create_thumbnail(query.file, _PHOTO_SIDE), query.box) for query in queries],
        evidence=evidence,
    )
