"""Reading and editing cases. Each method is one transaction, and none needs a model.

Invariants: every photo of a case has the case's patient code, and is either untaught or taught as its diagnosis.
"""

import json
import secrets
import time
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scan_core.data.metadata import Basis, PhotoMetadata
from scan_core.errors import ScanError
from scan_core.storage.case_records import (
    MAX_CASE_PHOTOS,
    Case,
    CaseDetails,
    CasePhoto,
    CaseStatus,
    NewCasePhoto,
    StoredRanking,
)
from scan_core.storage.errors import NotFoundError, check_version
from scan_core.storage.records import compute_sha256, generate_patient_code, get_patient_key, serialize_metadata
from scan_core.taxonomy import find_condition, get_condition_key, standardize_name
from scan_core.text import format_count, get_name_key

if TYPE_CHECKING:
    from scan_core.storage.library import Library

_SELECT_CASES = "SELECT * FROM cases WHERE deleted_at IS NULL"
_SELECT_SEARCH_TEXT = """
SELECT id, diagnosis,
    patient || ' ' || date || ' ' || body_site || ' ' || notes || ' ' || status || ' ' || diagnosis AS text
FROM cases WHERE deleted_at IS NULL
"""
_WORKLIST_ORDER = "ORDER BY status != 'awaiting_histology', status != 'open', date DESC, id DESC"
_VISIT_ORDER = "ORDER BY date, id"


class CaseStore:
    def __init__(self, library: Library) -> None:
        self.library, self._database, self._history = library, library.database, library.history

    def get_case(self, case_id: int) -> Case:
        with self._database.read_transaction():
            rows = self._database.fetch_rows(f"{_SELECT_CASES} AND id = ?", case_id)
            if not rows:
                raise NotFoundError(f"The library has no case {case_id}.")
            return self._load_case(rows[0])

    def list_cases(
        self,
        search: str = "",
        status: CaseStatus | None = None,
        patient: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Case]:
        """Return the matching cases: those awaiting histology, then open ones, then the rest, each newest first.

        Every word of `search` must occur in the patient code, date, body site, notes, status or diagnosis. `#12`
        matches case 12, and a synonym of a diagnosis matches it too.
        """
        with self._database.read_transaction():
            condition, parameters = self._build_filter(search, status, patient)
            query = f"{_SELECT_CASES} AND {condition} {_WORKLIST_ORDER} LIMIT coalesce(?, -1) OFFSET ?"
            return [self._load_case(row) for row in self._database.fetch_rows(query, *parameters, limit, offset)]

    def count_cases(self, search: str = "", status: CaseStatus | None = None, patient: str | None = None) -> int:
        with self._database.read_transaction():
            condition, parameters = self._build_filter(search, status, patient)
            query = f"SELECT count(*) FROM cases WHERE deleted_at IS NULL AND {condition}"
            return int(self._database.fetch_column(query, *parameters)[0])

    def list_visits(self, case_id: int) -> list[Case]:
        """Return all visits to the lesion of `case_id`, oldest first."""
        with self._database.read_transaction():
            lesion_id = self.get_case(case_id).lesion_id
            rows = self._database.fetch_rows(f"{_SELECT_CASES} AND lesion = ? {_VISIT_ORDER}", lesion_id)
            return [self._load_case(row) for row in rows]

    def count_diagnosed_cases(self) -> dict[str, int]:
        """Count diagnosed lesions by condition name. A lesion counts once, by its latest diagnosed visit."""
        rows = self._database.fetch_rows(
            f"SELECT lesion, diagnosis FROM cases WHERE deleted_at IS NULL AND status = 'diagnosed' {_VISIT_ORDER}"
        )
        return dict(Counter(dict(rows).values()))

    def get_result_json(self, case_id: int) -> str:
        with self._database.read_transaction():
            self.get_case(case_id)
            return str(self._database.fetch_column("SELECT result FROM case_results WHERE case_id = ?", case_id)[0])

    def create_case(
        self,
        photos: Sequence[NewCasePhoto],
        details: CaseDetails,
        ranking: StoredRanking,
        status: CaseStatus = CaseStatus.OPEN,
        follows: int | None = None,
    ) -> Case:
        """Store an undiagnosed case. `follows` is the id of an earlier visit to the same lesion.

        A blank patient code is taken from that visit or from a taught copy of a photo, or else generated, so that
        the photos of one case are always grouped and can be erased.
        """
        if not photos:
            raise ScanError("A case needs at least one photo.")
        _check_undiagnosed(status)
        details = details.normalize()
        with self._history.record_edit("save case") as operation:
            if follows is not None:
                earlier = self.get_case(follows).details
                details = replace(
                    details,
                    patient=details.patient or earlier.patient,
                    body_site=details.body_site or earlier.body_site,
                )
            patient = details.patient or self._find_patient(photos) or generate_patient_code()
            details = replace(details, patient=self._resolve_patient(patient))
            case_id = self._history.insert_row(
                "cases",
                **details.serialize(),
                lesion=self._get_lesion_id(details.patient, follows),
                status=status,
                model_version=ranking.model_version,
                top_conditions=json.dumps(ranking.top_conditions, ensure_ascii=False),
                was_in_library=ranking.was_in_library,
                created_at=time.time(),
            )
            self._database.fetch_rows("INSERT INTO case_results VALUES (?, ?)", case_id, ranking.result_json)
            operation.description = f"Saved case {case_id}"
            return self.insert_photos(case_id, photos)

    def insert_photos(self, case_id: int, photos: Sequence[NewCasePhoto]) -> Case:
        """Add the photos that the case does not have yet. The stored ranking stays as it was given."""
        with self._history.record_edit("edit case") as operation:
            case = self.get_case(case_id)
            known_hashes = set(self._list_hashes(case_id))
            photo_ids = []
            for photo in photos:
                hashes = {"sha256": photo.sha256, "stored_sha256": compute_sha256(photo.jpeg)}
                if known_hashes.isdisjoint(hashes.values()):
                    known_hashes.update(hashes.values())
                    metadata = serialize_metadata(PhotoMetadata(case.details.patient, photo.kind, box=photo.box))
                    columns = {"case_id": case_id, "file_name": photo.file_name, "not_skin": photo.not_skin}
                    photo_ids.append(self.library.insert_photo_row(photo.jpeg, **columns, **hashes, **metadata))
            check_photo_count(len(case.photos) + len(photo_ids))
            self._update_teaching(case, photo_ids)
            operation.description = f"Added {format_count(len(photo_ids), 'photo')} to case {case_id}"
            return self.get_case(case_id)

    def remove_photo(self, case_id: int, photo_id: int) -> Case:
        """Move one photo of a case to the trash."""
        with self._history.record_edit("edit case", f"Removed a photo from case {case_id}"):
            photo_ids = [photo.id for photo in self.get_case(case_id).photos]
            if photo_id not in photo_ids:
                raise NotFoundError(f"Case {case_id} has no photo {photo_id}.")
            if len(photo_ids) == 1:
                raise ScanError("A case needs at least one photo. Delete the case instead.")
            self._history.update_row("photos", photo_id, deleted_at=time.time())
            return self.get_case(case_id)

    def restore_photos(self, case_id: int, photo_ids: Collection[int]) -> None:
        """Take photos of a case out of the trash, with the patient code and diagnosis that the case has now."""
        with self._history.record_edit("restore", f"Restored photos of case {case_id}"):
            case = self.get_case(case_id)
            for photo_id in photo_ids:
                self._history.update_row(
                    "photos", photo_id, deleted_at=None, condition_id=None, basis=None, patient=case.details.patient
                )
            self._update_teaching(case, photo_ids)

    def update_case(
        self,
        case_id: int,
        details: CaseDetails | None = None,
        *,
        status: CaseStatus | None = None,
        expected_version: int | None = None,
    ) -> Case:
        """Change the details, the status or both. Reopening a diagnosed case withdraws its diagnosis.

        A changed patient code separates the case from the other visits to its lesion.
        """
        with self._history.record_edit("edit case", f"Edited case {case_id}") as operation:
            case = self.get_case(case_id)
            check_version(case, expected_version)
            if details is not None:
                self._set_details(case, details.normalize())
            if status not in (None, case.status):
                _check_undiagnosed(status)
                self._set_diagnosis(case, status=status, diagnosis="", basis=None)
                operation.description = f"Marked case {case_id} as {CaseStatus(status).label.lower()}"
            return self.get_case(case_id)

    def diagnose_case(
        self,
        case_id: int,
        diagnosis: str,
        basis: Basis | None = None,
        *,
        suggestion: str = "",
        expected_version: int | None = None,
    ) -> Case:
        """Enter or change the diagnosis, which teaches or moves the case's skin photos.

        `suggestion` is the candidate that the clinician chose to record. The diagnosis is stored as an accepted
        suggestion only if it still names that condition and `basis` is not histology.
        """
        with self._history.record_edit("diagnose") as operation:
            case = self.get_case(case_id)
            check_version(case, expected_version)
            name = self.library.resolve_condition_name(diagnosis)
            if not self.library.find_condition(name) and get_name_key(standardize_name(name)) == get_name_key(name):
                name = standardize_name(name)
            if suggestion and basis != Basis.HISTOLOGY:
                is_accepted = get_condition_key(suggestion) == get_condition_key(name)
                basis = Basis.SUGGESTION if is_accepted else Basis.CLINICAL
            self._set_diagnosis(case, status=CaseStatus.DIAGNOSED, diagnosis=name, basis=basis and Basis(basis))
            previous = f", not “{case.diagnosis}”" if case.diagnosis not in ("", name) else ""
            operation.description = f"Diagnosed case {case_id} as “{name}”{previous}"
            return self.get_case(case_id)

    def link_visit(self, case_id: int, follows: int | None) -> Case:
        """Make a case a visit to the lesion of case `follows`, or with `None` to a lesion of its own."""
        description = f"Unlinked case {case_id}" if follows is None else f"Linked case {case_id} to case {follows}"
        with self._history.record_edit("edit case", description):
            patient = self.get_case(case_id).details.patient
            self._history.update_row("cases", case_id, lesion=self._get_lesion_id(patient, follows))
            return self.get_case(case_id)

    def delete_case(self, case_id: int) -> None:
        """Move a case and its photos to the trash."""
        with self._history.record_edit("delete case", f"Deleted case {case_id}"):
            now = time.time()
            for photo in self.get_case(case_id).photos:
                self._history.update_row("photos", photo.id, deleted_at=now)
            self._history.update_row("cases", case_id, deleted_at=now)

    def rename_condition(self, old_name: str, new_name: str) -> None:
        """Apply a condition's rename or merge to the diagnoses and top conditions of all cases."""
        if old_name == new_name:
            return
        old_key = get_name_key(old_name)
        # The ranking may have meant the taxonomy's condition, which a rename in the library does not change.
        renames_ranking = find_condition(old_name) is None
        for row in self._database.fetch_rows("SELECT id, diagnosis, top_conditions FROM cases"):
            is_diagnosis = get_name_key(row["diagnosis"]) == old_key
            if is_diagnosis:
                self._history.update_row("cases", row["id"], diagnosis=new_name)
            names = json.loads(row["top_conditions"])
            if renames_ranking and old_name in names:
                names = [new_name if name == old_name else name for name in names]
                self._history.update_row("cases", row["id"], top_conditions=json.dumps(names, ensure_ascii=False))

    def _set_details(self, case: Case, details: CaseDetails) -> None:
        patient = details.patient or case.details.patient
        if get_patient_key(patient) == get_patient_key(case.details.patient):
            patient = case.details.patient
        else:
            patient = self._resolve_patient(patient)
            self._history.update_row("cases", case.id, lesion=self._get_lesion_id(patient, None))
            for photo_id in self._database.fetch_column("SELECT id FROM photos WHERE case_id = ?", case.id):
                self._history.update_row("photos", photo_id, patient=patient)
        self._history.update_row("cases", case.id, **replace(details, patient=patient).serialize())

    def _set_diagnosis(self, case: Case, **columns: object) -> None:
        self._history.update_row("cases", case.id, **columns)
        # If only some photos are taught, the others were removed on purpose or cannot be taught.
        taught_ids = [photo.id for photo in case.photos if photo.taught]
        self._update_teaching(self.get_case(case.id), taught_ids or [photo.id for photo in case.photos])
        # A mistyped diagnosis does not stay behind as an empty condition.
        previous = self.library.find_condition(case.diagnosis) if taught_ids else None
        if previous and not previous.description and previous.serious is None:
            query = "SELECT 1 FROM taught_photos WHERE condition_id = ? LIMIT 1"
            if not self._database.fetch_rows(query, previous.id):
                self._history.update_row("conditions", previous.id, deleted_at=time.time())

    def _update_teaching(self, case: Case, photo_ids: Collection[int]) -> None:
        """Teach `photo_ids` as the diagnosis of `case`, or stop teaching them if it has none."""
        for photo_id in photo_ids:
            (row,) = self._database.fetch_rows("SELECT * FROM photos WHERE id = ?", photo_id)
            taught_copy = self.library.find_photo_by_hash(row["sha256"], row["stored_sha256"])
            is_taught_elsewhere = taught_copy is not None and taught_copy.id != photo_id
            if case.status == CaseStatus.DIAGNOSED and not row["not_skin"] and not is_taught_elsewhere:
                condition_id = self.library.ensure_condition(case.diagnosis).id
                self._history.update_row("photos", photo_id, condition_id=condition_id, basis=case.basis)
            else:
                self._history.update_row("photos", photo_id, condition_id=None, basis=None)

    def _find_patient(self, photos: Sequence[NewCasePhoto]) -> str:
        copies = (self.library.find_photo_by_hash(photo.sha256) for photo in photos)
        return next((copy.metadata.patient for copy in copies if copy and copy.metadata.patient), "")

    def _resolve_patient(self, code: str) -> str:
        """Return the library's spelling of `code`, so that letter case does not split one patient in two."""
        spellings = self._database.fetch_column(
            "SELECT patient FROM photos WHERE patient = ? COLLATE NOCASE AND deleted_at IS NULL LIMIT 1", code
        )
        return str(spellings[0]) if spellings else code

    def _get_lesion_id(self, patient: str, follows: int | None) -> str:
        if follows is None:
            return secrets.token_hex(8)
        earlier = self.get_case(follows)
        if get_patient_key(earlier.details.patient) != get_patient_key(patient):
            raise ScanError(f"Case {follows} has another patient code, so it cannot be a visit to the same lesion.")
        return earlier.lesion_id

    def _list_hashes(self, case_id: int) -> list[str]:
        query = "SELECT sha256, stored_sha256 FROM photos WHERE case_id = ? AND deleted_at IS NULL"
        return [digest for row in self._database.fetch_rows(query, case_id) for digest in row]

    def _load_case(self, row: Any) -> Case:
        query = "SELECT * FROM photos WHERE case_id = ? AND deleted_at IS NULL ORDER BY id"
        return Case.from_row(row, [CasePhoto.from_row(photo) for photo in self._database.fetch_rows(query, row["id"])])

    def _build_filter(self, search: str, status: CaseStatus | None, patient: str | None) -> tuple[str, list[object]]:
        """Return an SQL condition and its parameters. Text is matched in Python, since SQLite folds only ASCII."""
        condition, parameters = "status = coalesce(?, status)", list[object]([status])
        if patient is not None:
            key, codes = get_patient_key(patient), self._database.fetch_column("SELECT DISTINCT patient FROM cases")
            condition += " AND patient IN (SELECT value FROM json_each(?))"
            parameters.append(json.dumps([code for code in codes if get_patient_key(code) == key]))
        if words := _fold_text(search).split():
            rows = self._database.fetch_rows(f"{_SELECT_SEARCH_TEXT} AND {condition}", *parameters)
            diagnoses, key = {row["diagnosis"] for row in rows} - {""}, get_condition_key(search)
            synonyms = {name for name in diagnoses if get_condition_key(name) == key}
            ids = [row["id"] for row in rows if row["diagnosis"] in synonyms or _contains_words(row, words)]
            return "id IN (SELECT value FROM json_each(?))", [json.dumps(ids)]
        return condition, parameters


def check_photo_count(photo_count: int) -> None:
    if photo_count > MAX_CASE_PHOTOS:
        raise ScanError(f"The case would have {photo_count:,} photos; the limit is {MAX_CASE_PHOTOS}.")


def _check_undiagnosed(status: CaseStatus) -> None:
    if CaseStatus(status) == CaseStatus.DIAGNOSED:
        raise ScanError("A case becomes diagnosed when you enter its diagnosis.")


def _contains_words(row: Any, words: list[str]) -> bool:
    text = _fold_text(row["text"])
    return all(word == f"#{row['id']}" or word in text for word in words)


def _fold_text(text: str) -> str:
    """Remove letter case and accents, for searching."""
    if text.isascii():
        return text.lower()
    return "".join(c for c in unicodedata.normalize("NFKD", text).casefold() if not unicodedata.combining(c))
