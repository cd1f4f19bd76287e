"""Undo, the history and the trash."""

import threading
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from scan_core import Library, ScanError
from scan_core.data.metadata import PhotoMetadata
from scan_core.storage.case_records import CaseStatus
from scan_core.storage.errors import ConflictError, NotFoundError
from scan_core.storage.history import use_actor
from tests.storage.helpers import add_case, add_photo, create_case_photo, dump_tables, get_contents, get_labels

NAMES = st.sampled_from(["Red ring", "Morphea", "Melanoma"])
NUMBERS = st.integers(0, 7)
PATIENTS = st.sampled_from(["A-1", "B-2", "C-3"])
INDEXES = st.integers(0, 20)


def get_visible_state(library):
    conditions = [replace(condition, version=0) for condition in library.list_conditions()]
    return conditions, get_contents(library), [replace(case, version=0) for case in library.cases.list_cases()]


def select_item(items, index):
    if not items:
        raise NotFoundError("No item to select.")
    return items[index % len(items)]


class UndoableEdits(RuleBasedStateMachine):
    """Each edit is refused whole, or can be undone exactly. No order of edits and undos breaks an invariant."""

    def __init__(self):
        super().__init__()
        self.library, self.steps = Library.in_memory(), []

    def apply_edit(self, edit):
        before = get_visible_state(self.library)
        try:
            with self.library.record_operation("test") as operation:
                edit(self.library)
        except ScanError:
            assert (get_visible_state(self.library), operation.id) == (before, None)
        if operation.id:
            self.steps.append((operation.id, before))

    @rule(number=NUMBERS, name=NAMES, patient=PATIENTS)
    def add_photo(self, number, name, patient):
        self.apply_edit(lambda library: add_photo(library, number, name, patient))

    @rule(numbers=st.lists(NUMBERS, min_size=1, max_size=3), patient=PATIENTS, name=NAMES)
    def add_case(self, numbers, patient, name):
        self.apply_edit(lambda library: add_case(library, numbers, patient, [name]))

    @rule(index=INDEXES, action=st.integers(0, 2), name=NAMES, patient=PATIENTS)
    def edit_photo(self, index, action, name, patient):
        edit = [
            lambda photo: self.library.move_photos([photo.id], name),
            lambda photo: self.library.remove_photos([photo.id]),
            lambda photo: self.library.set_metadata(photo.id, PhotoMetadata(patient)),
        ][action]
        self.apply_edit(lambda library: edit(select_item(library.list_photos(), index)))

    @rule(index=INDEXES, action=st.integers(0, 2), name=NAMES)
    def edit_condition(self, index, action, name):
        edit = [
            lambda condition: self.library.edit_condition(condition.id, name, "Edited", True),
            lambda condition: self.library.merge_conditions(condition.id, self.library.list_conditions()[0].id),
            lambda condition: self.library.delete_condition(condition.id),
        ][action]
        self.apply_edit(lambda library: edit(select_item(library.list_conditions(), index)))

    @rule(index=INDEXES, action=st.integers(0, 6), name=NAMES, patient=PATIENTS, number=NUMBERS)
    def edit_case(self, index, action, name, patient, number):
        cases = self.library.cases
        edit = [
            *2 * [lambda case: cases.diagnose_case(case.id, name)],
            lambda case: cases.update_case(case.id, status=CaseStatus.AWAITING_HISTOLOGY),
            lambda case: cases.update_case(case.id, replace(case.details, patient=patient)),
            lambda case: cases.insert_photos(case.id, [create_case_photo(number)]),
            lambda case: cases.remove_photo(case.id, case.photos[0].id),
            lambda case: cases.delete_case(case.id),
        ][action]
        self.apply_edit(lambda _: edit(select_item(cases.list_cases(), index)))

    @rule(index=INDEXES)
    def restore_item(self, index):
        def restore(library):
            item = select_item(library.trash.list_items(), index)
            library.trash.restore_case(item.id) if item.kind == "case" else library.trash.restore_photos([item.id])

        self.apply_edit(restore)

    @precondition(lambda self: self.steps)
    @rule()
    def undo_latest(self):
        operation_id, expected = self.steps.pop()
        self.library.undo_operation(operation_id)
        assert get_visible_state(self.library) == expected

    @rule(index=INDEXES)
    def undo_any(self, index):
        before = get_visible_state(self.library)
        try:
            self.library.undo_operation(select_item(self.library.list_operations(), index).id)
            self.steps.clear()
        except ConflictError, NotFoundError:
            assert get_visible_state(self.library) == before

    @rule(patient=st.none() | PATIENTS)
    def purge_rows(self, patient):
        if patient is None:
            self.library.trash.empty()
        elif patient in self.library.list_patients():
            self.library.erase_patient(patient)
            assert patient.encode() not in self.library.database.serialize()
        self.steps.clear()

    @invariant()
    def check_cases(self):
        cases = {case.id: case for case in self.library.cases.list_cases()}
        assert all(case.photos for case in cases.values())
        assert all(bool(case.diagnosis) == (case.status == CaseStatus.DIAGNOSED) for case in cases.values())
        for photo in self.library.list_photos():
            name = self.library.get_condition(photo.condition_id).name
            if photo.case_id:
                case = cases[photo.case_id]
                assert (name, photo.metadata.patient) == (case.diagnosis, case.details.patient)


TestUndoableEdits = UndoableEdits.TestCase
TestUndoableEdits.settings = settings(max_examples=50, stateful_step_count=40)


def test_import_across_transactions_is_one_step(library):
    add_photo(library, 0, "Lupus")
    before = get_visible_state(library)
    with library.record_operation("import") as operation:
        for number in range(1, 4):
            add_photo(library, number, "Lupus" if number == 1 else "Morphea")
        operation.description = "Imported 3 photos"
    assert library.list_operations()[0].description == "Imported 3 photos"
    assert library.undo_operation(operation.id).undone
    assert (get_visible_state(library), len(library.trash.list_items())) == (before, 3)
    with pytest.raises(ScanError, match="already been undone"):
        library.undo_operation(operation.id)


def test_interrupted_operation_can_be_undone(library):
    with pytest.raises(KeyboardInterrupt), library.record_operation("import") as operation:
        add_photo(library, 1, "Lupus")
        raise KeyboardInterrupt
    library.undo_operation(operation.id)
    assert get_labels(library) == {}


def test_undo_leaves_other_peoples_edits(library):
    with use_actor("importer"), library.record_operation("import") as operation:
        add_photo(library, 1, "Lupus")

        def add_as_colleague():
            with use_actor("colleague"):
                add_photo(library, 2, "Lupus")

        (thread := threading.Thread(target=add_as_colleague)).start()
        thread.join()
    with use_actor("owner"):
        library.undo_operation(operation.id)
    assert get_labels(library) == {2: "Lupus"}
    assert [(entry.actor, entry.kind, entry.can_undo) for entry in library.list_history()] == [
        ("owner", "undo", False),
        ("colleague", "import", True),
        ("importer", "import", False),
    ]
    assert [entry.id for entry in library.list_history(limit=1, before_id=3)] == [2]


def test_undo_does_not_overwrite_a_later_edit(library):
    photo = add_photo(library, 1, "Lupus")
    library.move_photos([photo.id], "Morphea")
    library.move_photos([photo.id], "Psoriasis")
    second, first, _ = library.list_operations()
    assert first.description == "Moved 1 photo from “Lupus” to “Morphea”"
    with pytest.raises(ConflictError, match="later one"):
        library.undo_operation(first.id)
    library.undo_operation(second.id)
    library.undo_operation(first.id)
    assert get_labels(library) == {1: "Lupus"}


def test_edit_that_changes_nothing_is_not_recorded(library):
    photo = add_photo(library, 1, "Lupus")
    with library.record_operation("import") as operation:
        add_photo(library, 1, "Lupus")
        library.set_metadata(photo.id, photo.metadata)
    assert (operation.id, len(library.list_history())) == (None, 1)


def test_restored_photo_brings_its_condition_back(library):
    photo = add_photo(library, 1, "Red ring", "A-1")
    library.edit_condition(photo.condition_id, "Red ring", "Annular", True)
    before = get_visible_state(library)
    library.delete_condition(photo.condition_id)
    (item,) = library.trash.list_items()
    assert (item.name, item.condition, item.patient, library.count_photos()) == ("1.png", "Red ring", "A-1", 0)
    assert library.count_stored_photos() == 1
    library.trash.restore_photos([item.id])
    assert (get_visible_state(library), library.trash.list_items()) == (before, [])


def test_restored_case_teaches_again(library):
    case = library.cases.diagnose_case(add_case(library, [1, 2, 3]).id, "Morphea")
    library.cases.remove_photo(case.id, case.photos[2].id)
    library.cases.delete_case(case.id)
    assert ([item.kind for item in library.trash.list_items()], get_labels(library)) == (["case"], {})
    library.trash.restore_case(case.id)
    assert get_labels(library) == {1: "Morphea", 2: "Morphea"}
    assert [item.name for item in library.trash.list_items()] == ["3.png"]


def test_trash_and_undo_data_expire_after_30_days(tmp_path, advance_days):
    library = Library.open(path := tmp_path / "library.sqlite")
    photo = add_photo(library, 1, "Lupus", "Chart 4711")
    add_photo(library, 2, "Morphea")
    library.cases.delete_case(add_case(library, [3], "Chart 4712").id)
    library.delete_condition(photo.condition_id)
    advance_days(29.9)
    assert (len(library.trash.list_items()), len(library.list_operations())) == (2, 5)
    advance_days(0.2)
    Library.open(path).close()
    assert b"Chart 471" not in path.read_bytes()
    assert [len(dump_tables(library)[table]) for table in ("conditions", "cases", "photos", "pixels")] == [1, 0, 1, 1]
    assert (library.list_operations(), len(library.list_history())) == ([], 5)
