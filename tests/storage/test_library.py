import stat
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from scan_core import Library, ScanError
from scan_core.data.files import list_zip_files
from scan_core.data.metadata import Basis, Box, Modality, PhotoMetadata
from scan_core.data.sources import inspect_source
from scan_core.storage.errors import ConflictError, NotFoundError
from scan_core.storage.feature_cache import FeatureCache
from scan_core.storage.records import NewPhoto
from scan_core.text import get_name_key
from tests.storage.helpers import add_photo, create_new_photo, export_to_buffer, get_contents, get_labels

NAMES = st.sampled_from(["Lupus", "lupus", "Lichen planus", "lichen_Planus", "=A/B: <c>", "乾癬"])
METADATA = st.builds(
    PhotoMetadata,
    st.sampled_from(["", "p1", "-p2", "007", "Unknown", "NA"]),
    st.sampled_from([None, *Modality]),
    st.sampled_from([None, *Basis]),
    st.sampled_from([None, Box(0.1, 0.2, 0.5, 1)]),
    st.sampled_from(["", "CC-BY"]),
)


class LibraryEdits(RuleBasedStateMachine):
    """Compare the library with a set of condition keys and a dictionary of labels."""

    def __init__(self):
        super().__init__()
        self.library, self.keys, self.labels = Library.in_memory(), set(), {}

    def get_photo_id(self, number):
        return next(photo.id for photo in self.library.list_photos() if photo.file_name == f"{number}.png")

    def draw_condition(self, data):
        key = data.draw(st.sampled_from(sorted(self.keys)))
        return key, self.library.find_condition(key).id

    def replace_key(self, old, new):
        self.labels = {number: new if key == old else key for number, key in self.labels.items()}
        self.keys = self.keys - {old} | {new}

    @rule(number=st.integers(0, 9), name=NAMES, metadata=METADATA)
    def add_photo(self, number, name, metadata):
        assert self.library.add_photo(create_new_photo(number, name, metadata))[1] == (number not in self.labels)
        self.keys.add(self.labels.setdefault(number, get_name_key(name)))

    @precondition(lambda self: self.labels)
    @rule(data=st.data(), name=st.none() | NAMES)
    def move_or_remove_photo(self, data, name):
        number = data.draw(st.sampled_from(sorted(self.labels)))
        if name is None:
            self.library.remove_photos([self.get_photo_id(number)])
            del self.labels[number]
        else:
            self.library.move_photos([self.get_photo_id(number)], name)
            self.labels[number] = get_name_key(name)
            self.keys.add(get_name_key(name))

    @precondition(lambda self: self.keys)
    @rule(data=st.data(), name=NAMES, description=st.sampled_from(["", "a;b\n=c"]), serious=st.none() | st.booleans())
    def edit_condition(self, data, name, description, serious):
        key, condition_id = self.draw_condition(data)
        if get_name_key(name) in self.keys - {key}:
            with pytest.raises(ScanError, match="Merge"):
                self.library.edit_condition(condition_id, name, description, serious)
        else:
            self.library.edit_condition(condition_id, name, description, serious)
            self.replace_key(key, get_name_key(name))

    @precondition(lambda self: self.keys)
    @rule(data=st.data())
    def merge_or_delete_condition(self, data):
        (key, condition_id), (target_key, target_id) = self.draw_condition(data), self.draw_condition(data)
        if key == target_key:
            self.library.delete_condition(condition_id)
            self.keys.remove(key)
            self.labels = {number: label for number, label in self.labels.items() if label != key}
        else:
            self.library.merge_conditions(condition_id, target_id)
            self.replace_key(key, target_key)

    @precondition(lambda self: self.labels)
    @rule()
    def check_backup_reads_as_a_source(self):
        copy = Library.in_memory()
        source = inspect_source(list_zip_files(export_to_buffer(self.library, backup=True), "z"), "z")
        for photo in 2 * source.photos:
            copy.add_photo(NewPhoto.read(photo))
        assert (get_contents(copy), source.problems) == (get_contents(self.library), [])

    @invariant()
    def check_labels(self):
        assert sorted(get_name_key(condition.name) for condition in self.library.list_conditions()) == sorted(self.keys)
        assert {number: get_name_key(name) for number, name in get_labels(self.library).items()} == self.labels


TestLibraryEdits = LibraryEdits.TestCase
TestLibraryEdits.settings = settings(max_examples=30, stateful_step_count=25)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (("Melanoma", None), ("Dark spot", None), True),
        (("Melanoma", None), ("Dark spot", False), True),
        (("Red ring", True), ("Dark spot", False), True),
        (("Red ring", False), ("Dark spot", True), True),
        (("Red ring", False), ("Melanoma", None), None),
        (("Melanoma", False), ("Dark spot", None), None),
    ],
)
def test_merge_keeps_the_serious_mark(library, source, target, expected):
    for name, serious in (source, target):
        library.edit_condition(library.ensure_condition(name).id, name, f"About {name}", serious)
    library.merge_conditions(library.find_condition(source[0]).id, library.find_condition(target[0]).id)
    (merged,) = library.list_conditions()
    assert (merged.serious, merged.description) == (expected, f"About {target[0]}\nAbout {source[0]}")


def test_stale_edits_are_refused(library):
    photo = add_photo(library, 1, "Lupus")
    condition = library.get_condition(photo.condition_id)
    library.set_metadata(photo.id, PhotoMetadata("colleague"), photo.version)
    library.edit_condition(condition.id, "Lupus", "colleague", None, condition.version)
    with pytest.raises(ConflictError, match="This photo was changed"):
        library.set_metadata(photo.id, PhotoMetadata("stale"), photo.version)
    with pytest.raises(ConflictError, match="This condition was changed"):
        library.edit_condition(condition.id, "Lupus", "stale", None, condition.version)
    assert library.get_photo(photo.id).metadata.patient == library.get_condition(condition.id).description
    assert library.get_photo(photo.id).metadata.patient == "colleague"


def test_adding_a_photo_does_not_invalidate_a_condition_form(library):
    condition = library.get_condition(add_photo(library, 1, "Lupus").condition_id)
    add_photo(library, 2, "Lupus")
    assert library.get_condition(condition.id).version == condition.version


def test_failed_edit_in_a_larger_transaction_leaves_nothing(library):
    new = create_new_photo(1, "Lupus")
    with library.database.write_transaction():
        with pytest.raises(ScanError, match="limit is 2,000"):
            library.add_photo(replace(new, labelled=replace(new.labelled, description="x" * 2001)))
        add_photo(library, 2, "Morphea")
    assert [condition.name for condition in library.list_conditions()] == ["Morphea"]


@pytest.mark.parametrize("photo_id", [99, -1, 10**30])
def test_unknown_id_is_not_found(library, photo_id):
    with pytest.raises(NotFoundError):
        library.get_photo(photo_id)


@pytest.mark.parametrize("damage", [b"", b"abc", bytes(12), np.float32([1, 2, 4]).tobytes(), "text", 7])
def test_damaged_cache_row_counts_as_missing(library, damage):
    photo, cache = add_photo(library, 1, "Lupus"), FeatureCache(library.database, "encoder")
    cache.store_photo_features(photo, np.float32([1, 2, 3]))
    cache.store_text_features(library.get_condition(photo.condition_id), "lupus", np.float32([1, 2, 3]))
    library.set_fingerprints({photo.id: b"print", 99: b"no such photo"})
    assert cache.get_photo_features([photo])[0].tolist() == cache.get_text_features()["lupus"].tolist() == [1, 2, 3]
    assert library.get_fingerprints([photo.id, 99]) == {photo.id: b"print"}
    for table, column in ("photo_features", "features"), ("name_features", "features"), ("fingerprints", "fingerprint"):
        library.database.fetch_rows(f"UPDATE {table} SET {column} = ?", damage)
    assert (cache.get_photo_features([photo]), cache.get_text_features(), library.get_fingerprints([photo.id])) == (
        [None],
        {},
        {},
    )


def test_settings(library):
    assert library.get_setting("clinic_type", "general") == "general"
    library.set_setting("clinic_type", "lesions")
    assert library.get_setting("clinic_type", "general") == "lesions"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
def test_new_library_is_private(home):
    Library.open().close()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "library.sqlite")] == [0o700, 0o600]
