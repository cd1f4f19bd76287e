"""What the tabs share when they add photos to the library."""

from collections.abc import Sequence

from app.web.fields import ConditionField
from app.web.form import Form, Updates
from app.web.page import Page
from app.web.tab import Reply
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.services.importing import ImportOptions, ImportResult, teach


def teach_photos(
    page: Page, form: Form, photos: Sequence[LabelledPhoto], options: ImportOptions, condition_field: ConditionField
) -> ImportResult:
    """Teach `photos`, and store the serious mark from `condition_field`, as one undoable operation."""
    page.check_photo_limit(len(photos))
    with page.library.record_operation("import") as operation:
        result = teach(page.library, page.clinic.model, photos, form.progress, options)
        condition_field.store_serious_mark(page, form)
    result.operation_id = operation.id
    page.prepare_predictor()
    return result


def describe_import(result: ImportResult, updates: Updates) -> Reply:
    details = [*result.problems, *result.notes, *map(str, result.changes)]
    has_failed = bool(result.problems) and not result.added
    return Reply(result.summary, details, has_failed, updates, result.operation_id)
