"""The built-in evidence of a result, as the templates show it."""

from app.web.page import Page
from scan_core.services.reference_tiles import ReferenceTile, resolve_reference_tiles
from scan_core.services.result import Result

_CONDITION_COUNT = 5


def resolve_evidence_tiles(page: Page, result: Result) -> dict[int, ReferenceTile]:
    """Return a tile for each atlas point among the evidence of the candidates that are shown."""
    if page.clinic.index_progress:  # The tiles need the index, and a saved case should open without waiting for it.
        return {}
    candidates = [*result.get_top_candidates(_CONDITION_COUNT), *result.serious_elsewhere, result.best_taught]
    evidence = [item for candidate in candidates if candidate for item in candidate.evidence]
    points = [item.point for item in evidence if item.point is not None]
    return {tile.point: tile for tile in resolve_reference_tiles(page.clinic, page.reference_photos, points)}
