"""Planning an import: what happens to each photo of a source, decided before anything is stored."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from scan_core.data.deduplication import (
    Fingerprint,
    compute_fingerprint,
    find_near_duplicates,
    is_copy,
    label_components,
)
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Basis
from scan_core.data.parallel import map_photos
from scan_core.data.sources import Source, merge_synonyms
from scan_core.errors import PhotoError, ScanError
from scan_core.progress import Progress, ignore_progress
from scan_core.services.corrections import Change
from scan_core.services.fingerprints import load_copy_candidates, load_fingerprints
from scan_core.storage.library import MAX_DESCRIPTION_LENGTH, Library
from scan_core.storage.records import Photo, compute_sha256, generate_patient_code, get_patient_key
from scan_core.text import format_count


class PatientGrouping(StrEnum):
    """How many patients a condition's photos show, where the source records none."""

    ONE = "one"
    EACH = "each"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class ImportOptions:
    patients: PatientGrouping = PatientGrouping.UNKNOWN
    patient_code: str = ""
    """The code for `PatientGrouping.ONE`. Generated if empty."""
    basis: Basis | None = None
    """The basis of the photos that record none."""
    corrections: bool | None = None
    """Whether the source's values replace the library's. By default a table's do. Blanks are always filled."""


DEFAULT_OPTIONS = ImportOptions()


@dataclass(frozen=True)
class ConditionSummary:
    name: str
    is_new: bool
    photo_count: int
    """The photos to add."""
    present_count: int
    patient_count: int
    """The patients on record among the photos to add and those already present."""


@dataclass
class ImportPlan:
    """Each photo or row of `source` is in `new_photos` or `problems`, or is counted in `present_count`."""

    source: Source
    conditions: list[ConditionSummary] = field(default_factory=list)
    new_photos: list[LabelledPhoto] = field(default_factory=list)
    fingerprints: list[Fingerprint] = field(default_factory=list)
    """One for each of `new_photos`."""
    present_count: int = 0
    changes: list[Change] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def skipped(self) -> list[str]:
        return self.source.skipped

    @property
    def found_count(self) -> int:
        return len(self.source.photos) + len(self.source.problems)

    @property
    def has_work(self) -> bool:
        return bool(self.new_photos or self.changes)

    @property
    def summary(self) -> str:
        changes = f" {format_count(len(self.changes), 'change')} to the library." if self.changes else ""
        return (
            f"Found {self.found_count:,}: {len(self.new_photos):,} to add, "
            f"{self.present_count:,} already in the library, {len(self.problems):,} left out.{changes}"
        )


def plan_import(
    library: Library,
    source: Source | Sequence[LabelledPhoto],
    options: ImportOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> ImportPlan:
    """Read every photo of `source`, and compare it with `library`. Writes only to the fingerprint cache."""
    source = source if isinstance(source, Source) else Source(list(source))
    return _Planner(library, source, options, progress).create_plan()


@dataclass
class _Entry:
    """A readable photo of the source."""

    photo: LabelledPhoto
    sha256: str
    fingerprint: Fingerprint = b""
    existing: Photo | None = None
    """The same photo in the library."""
    duplicates: list[LabelledPhoto] = field(default_factory=list)
    """Other files or rows with the same content and label. They count as present, unless this entry is left out."""
    copy_group: int | None = None
    copy_patient: str = ""
    """The patient of another copy of this photo."""


class _Planner:
    def __init__(self, library: Library, source: Source, options: ImportOptions, progress: Progress) -> None:
        self._library, self._options, self._progress = library, options, progress
        self._plan = ImportPlan(source, problems=list(source.problems), notes=list(source.notes))
        with library.database.read_transaction():
            conditions, self._library_photos = library.list_conditions(), library.list_photos()
        self._conditions = {condition.name: condition for condition in conditions}
        names = {condition.id: condition.name for condition in conditions}
        self._labels = {photo.id: names[photo.condition_id] for photo in self._library_photos}
        self._by_hash = {
            digest: photo for photo in self._library_photos for digest in (photo.sha256, photo.stored_sha256)
        }

    def create_plan(self) -> ImportPlan:
        entries = self._read_photos(self._resolve_labels(self._plan.source.photos))
        self._verify_original_hashes(entries)
        entries = [entry for entry in self._remove_exact_duplicates(entries) if self._plan_label(entry)]
        entries = self._remove_conflicting_copies(entries)
        self._plan_metadata(entries)
        for name, members in sorted(_group_by(entries, lambda entry: entry.photo.label).items()):
            self._plan_condition(name, members)
        for entry in entries:
            if not entry.existing:
                self._plan.new_photos.append(entry.photo)
                self._plan.fingerprints.append(entry.fingerprint)
        self._plan.present_count = sum(condition.present_count for condition in self._plan.conditions)
        return self._plan

    def _is_correction(self, photo: LabelledPhoto) -> bool:
        return bool(photo.table_row) if self._options.corrections is None else self._options.corrections

    def _resolve_labels(self, photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
        for photo in photos:
            if len(photo.description) > MAX_DESCRIPTION_LENGTH:
                raise ScanError(
                    f"The description of {photo.label} has {len(photo.description):,} characters; "
                    f"the limit is {MAX_DESCRIPTION_LENGTH:,}."
                )
        names = {label: self._library.resolve_condition_name(label) for label in {photo.label for photo in photos}}
        resolved = [replace(photo, label=names[photo.label]) for photo in photos]
        # Two synonyms that are separate conditions in the library stay separate.
        merged = merge_synonyms(resolved)
        return [old if old.label in self._conditions else new for old, new in zip(resolved, merged, strict=True)]

    def _read_photos(self, photos: list[LabelledPhoto]) -> list[_Entry]:
        def read_entry(photo: LabelledPhoto) -> _Entry:
            content = photo.file.read()
            sha256 = compute_sha256(content)
            if existing := self._by_hash.get(sha256):
                return _Entry(photo, sha256, existing=existing)
            return _Entry(photo, sha256, compute_fingerprint(PhotoFile.from_bytes(photo.file.path, content)))

        entries = []
        for done, result in enumerate(map_photos(read_entry, photos), 1):
            if isinstance(result, PhotoError):
                self._plan.problems.append(str(result))
            else:
                entries.append(result)
            self._progress("Reading photos", done, len(photos))
        return entries

    def _verify_original_hashes(self, entries: list[_Entry]) -> None:
        """Match an export's photos by their originals' hashes, and drop a hash that belongs to another photo."""
        owners = defaultdict(set)
        for entry in entries:
            for digest in (entry.sha256, entry.photo.original_sha256):
                owners[digest].add(entry.sha256)
        claims = (entry.photo.original_sha256 for entry in entries if not entry.existing)
        originals = list(filter(None, map(self._by_hash.get, claims)))
        fingerprints = load_fingerprints(self._library, originals, self._progress)
        for entry in entries:
            if entry.existing or not (digest := entry.photo.original_sha256):
                continue
            if original := self._by_hash.get(digest):
                fingerprint = fingerprints.get(original.id)
                entry.existing = original if not fingerprint or is_copy(fingerprint, entry.fingerprint) else None
            if not entry.existing and (original or len(owners[digest]) > 1):
                entry.photo = replace(entry.photo, original_sha256="")

    def _remove_exact_duplicates(self, entries: list[_Entry]) -> list[_Entry]:
        """Keep one entry for each photo: the first that agrees with the library, or else the first."""
        kept = []
        for group in _group_by(entries, lambda entry: entry.existing.id if entry.existing else entry.sha256).values():
            label = self._labels[group[0].existing.id] if group[0].existing else ""
            primary = next((entry for entry in group if entry.photo.label == label), group[0])
            kept.append(primary)
            for entry in group:
                if entry is primary:
                    continue
                photo, other = entry.photo, primary.photo
                if photo.label != other.label:
                    self._report_copy(photo, "the same photo as", other.file.path, other.label)
                elif photo.metadata.box not in (None, other.metadata.box):
                    self._plan.problems.append(f"{photo.file.path} is listed with a second box. A photo has one box.")
                else:
                    primary.duplicates.append(photo)
        return kept

    def _report_copy(self, photo: LabelledPhoto, relation: str, other_name: str, other_label: str) -> None:
        self._plan.problems.append(
            f"{photo.file.path} is {relation} {other_name}, which is labelled “{other_label}”, "
            f"so it is not added to “{photo.label}”."
        )

    def _plan_label(self, entry: _Entry) -> bool:
        """Plan a change of condition for a photo that is present. Return False if the photo is left out."""
        photo, existing = entry.photo, entry.existing
        if existing is None or (label := self._labels[existing.id]) == photo.label:
            return True
        if existing.case_id is None and self._is_correction(photo):
            self._plan.changes.append(Change(photo.file.path, "label", label, photo.label, existing.id))
            self._labels[existing.id] = photo.label
            return True
        remedy = f"change case {existing.case_id}" if existing.case_id else "move it in the Conditions tab"
        self._plan.problems += [
            f"{item.file.path} is already in the library as “{label}”, so it is not added to “{item.label}”. "
            f"If that is wrong, {remedy}."
            for item in (photo, *entry.duplicates)
        ]
        return False

    def _remove_conflicting_copies(self, entries: list[_Entry]) -> list[_Entry]:
        """Group resized and recompressed copies. The library's photo, or else the largest file, sets their label."""
        new_entries = [entry for entry in entries if not entry.existing]
        if not new_entries:
            return entries
        queries = [entry.fingerprint for entry in new_entries]
        candidates = load_copy_candidates(self._library, self._library_photos, queries, self._progress)
        nodes: list[Photo | _Entry] = [*(photo for photo, _ in candidates), *new_entries]
        fingerprints = [fingerprint for _, fingerprint in candidates] + queries
        components = label_components(len(nodes), find_near_duplicates(fingerprints, len(candidates))).tolist()
        rejected_ids = set()
        for component, indices in _group_by(range(len(nodes)), components.__getitem__).items():
            if len(indices) == 1:
                continue
            stored = [node for index in indices if isinstance(node := nodes[index], Photo)]
            copies = [node for index in indices if isinstance(node := nodes[index], _Entry)]
            largest = None if stored else max(copies, key=lambda entry: entry.photo.file.size)
            originals = {self._labels[photo.id]: f"the library's {photo.file_name}" for photo in stored}
            originals |= {largest.photo.label: largest.photo.file.path} if largest else {}
            accepted = [entry for entry in copies if entry.photo.label in originals]
            patients = [photo.metadata.patient for photo in stored] + [e.photo.metadata.patient for e in accepted]
            patient = next(filter(None, patients), "")
            for entry in copies:
                entry.copy_group, entry.copy_patient = component, patient
                if entry.photo.label not in originals:
                    label, name = next(iter(originals.items()))
                    for photo in (entry.photo, *entry.duplicates):
                        self._report_copy(photo, "a copy of", name, label)
                    rejected_ids.add(id(entry))
                elif entry is not largest:
                    self._plan.notes.append(f"{entry.photo.file.path} is a copy of {originals[entry.photo.label]}.")
        return [entry for entry in entries if id(entry) not in rejected_ids]

    def _plan_metadata(self, entries: list[_Entry]) -> None:
        spellings = {get_patient_key(photo.metadata.patient): photo.metadata.patient for photo in self._library_photos}
        generated_codes: dict[Hashable, str] = defaultdict(generate_patient_code, self._find_resumed_codes(entries))
        for entry in entries:
            photo, patient = entry.photo, entry.photo.metadata.patient.strip()
            if not patient and self._options.patients == PatientGrouping.ONE:
                patient = self._options.patient_code.strip()
            if not patient and entry.existing:
                patient = entry.existing.metadata.patient
            if not patient and self._options.patients == PatientGrouping.ONE:
                patient = generated_codes[photo.label]
            patient = patient or entry.copy_patient
            if not patient and self._options.patients == PatientGrouping.EACH:
                patient = generate_patient_code() if entry.copy_group is None else generated_codes[entry.copy_group]
            if not photo.original_sha256:
                patient = spellings.get(get_patient_key(patient), patient)
            metadata = replace(photo.metadata, patient=patient, basis=photo.metadata.basis or self._options.basis)
            entry.photo = replace(photo, metadata=metadata)
            if entry.existing:
                self._plan_photo_changes(entry, entry.existing, has_own_basis=photo.metadata.basis is not None)

    def _find_resumed_codes(self, entries: list[_Entry]) -> dict[Hashable, str]:
        """Return the code that an earlier run gave each condition's one patient, so that resuming keeps her one."""
        codes = defaultdict(set)
        for entry in entries:
            if entry.existing and entry.existing.metadata.patient and not entry.photo.metadata.patient:
                codes[entry.photo.label].add(entry.existing.metadata.patient)
        return {label: found.pop() for label, found in codes.items() if len(found) == 1}

    def _plan_photo_changes(self, entry: _Entry, existing: Photo, has_own_basis: bool) -> None:
        photo, old = entry.photo, existing.metadata
        is_correction = self._is_correction(photo)
        # An export without file names is anonymised: its patient codes are random.
        if photo.original_sha256 and not photo.original_name and old.patient:
            entry.photo = photo = replace(photo, metadata=replace(photo.metadata, patient=old.patient))
        for name in ("patient", "kind", "box", "credit"):
            change = Change(photo.file.path, name, getattr(old, name), getattr(photo.metadata, name), existing.id)
            self._plan_change(change, is_correction and (name != "patient" or existing.case_id is None))
        basis = photo.metadata.basis
        # A label without a basis is still the clinician's own, so a suggestion never replaces one.
        is_firmer = old.basis in (None, Basis.SUGGESTION) or basis == Basis.HISTOLOGY
        is_allowed = basis != Basis.SUGGESTION and (is_firmer or (is_correction and has_own_basis))
        if is_allowed and existing.case_id is None:
            self._plan_change(Change(photo.file.path, "basis", old.basis, basis, existing.id), is_correction=True)

    def _plan_change(self, change: Change, is_correction: bool) -> None:
        if change.new in (None, "", change.old):
            return
        if is_correction or change.old in (None, ""):
            self._plan.changes.append(change)
        else:
            self._plan.notes.append(change.describe_conflict())

    def _plan_condition(self, name: str, entries: list[_Entry]) -> None:
        condition, new_entries = self._conditions.get(name), [entry for entry in entries if not entry.existing]
        descriptions = [text for entry in entries if (text := entry.photo.description.strip())]
        marks = {entry.photo.serious for entry in entries} - {None}
        description, serious = next(iter(descriptions), ""), any(marks) if marks else None
        if len(marks) > 1:
            self._plan.notes.append(f"The rows of {name} disagree on whether it is serious, so it is marked serious.")
        if len(set(descriptions)) > 1:
            self._plan.notes.append(f"The rows of {name} have several descriptions. The first one is used.")
        if condition or not new_entries:
            # Another library's export adds photos, and does not overrule this library's description or mark.
            is_correction = any(
                self._is_correction(entry.photo) and (entry.existing or not entry.photo.original_sha256)
                for entry in entries
            )
            old_description, old_serious = (condition.description, condition.serious) if condition else ("", None)
            self._plan_change(Change(name, "description", old_description, description), is_correction)
            self._plan_change(Change(name, "serious", old_serious, serious), is_correction)
        for entry in new_entries:
            entry.photo = replace(entry.photo, description=description, serious=serious)
        present_count = len(entries) - len(new_entries) + sum(len(entry.duplicates) for entry in entries)
        patient_count = len({entry.photo.metadata.patient for entry in entries} - {""})
        self._plan.conditions.append(
            ConditionSummary(name, not condition, len(new_entries), present_count, patient_count)
        )


def _group_by[T, K](items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return groups
