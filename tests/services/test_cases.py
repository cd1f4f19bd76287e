import dataclasses
import datetime
import json

import pytest
from PIL import Image

from scan_core import Clinic, Library, PhotoError, ScanError
from scan_core.data.files import PhotoFile
from scan_core.data.metadata import Basis, Box
from scan_core.services import cases_results
from scan_core.services.cases_accuracy import compute_accuracy
from scan_core.services.result import Candidate, Evidence, LibraryMatch, Result
from scan_core.storage.case_records import CaseDetails, CaseStatus
from tests.storage.helpers import add_case
from tests.synthetic_images import create_photo_file, draw_skin, encode_image

BOX = Box(0.1, 0.1, 0.9, 0.9)


@pytest.fixture
def queries(clinic):
    return list(clinic.encode_queries([create_photo_file("ring", 20)], BOX))


def list_evidence_ids(result):
    return [item.photo_id for candidate in result.ranking for item in candidate.evidence if item.photo_id]


def test_case_keeps_its_ranking_and_teaches_once_diagnosed(clinic, queries):
    result = clinic.predict_case(queries)
    case = clinic.cases.save_case(queries, CaseDetails("A-1"), result, status=CaseStatus.AWAITING_HISTOLOGY)
    assert (case.model_version, case.photos[0].box) == (clinic.model.version, BOX)
    assert clinic.predict_case(queries) == result
    assert clinic.library.list_history()[0].description == "Saved case 1"

    clinic.cases.diagnose_case(case.id, "Annular thing", Basis.HISTOLOGY)
    assert clinic.cases.get_result(case.id) == result
    (reloaded,) = clinic.cases.load_queries(case.id)
    assert (reloaded.sha256, reloaded.box) == (queries[0].sha256, BOX)
    assert clinic.predict_case([reloaded]).in_library[0].condition == "Annular thing"


def test_recording_a_diagnosis_is_one_step_that_skips_photos_of_other_things(clinic, queries):
    blank = PhotoFile.from_bytes("blank.jpg", encode_image(Image.new("RGB", (320, 240), "blue")))
    case = clinic.cases.save_case([*queries, *clinic.encode_queries([blank])], diagnosis="Red ring")
    assert ([photo.taught for photo in case.photos], clinic.library.count_photos()) == ([True, False], 13)
    assert clinic.cases.get_result(case.id).excluded_photos == [1]
    clinic.library.undo_operation(clinic.library.list_operations()[0].id)
    assert (clinic.cases.list_cases(), clinic.library.count_photos()) == ([], 12)


def test_resized_copy_is_not_taught_under_a_second_label(clinic):
    copy = PhotoFile.from_bytes("copy.jpg", encode_image(draw_skin("ring", 0).resize((240, 180)), quality=70))
    case = clinic.cases.save_case(list(clinic.encode_queries([copy])), diagnosis="Morphea")
    assert (clinic.library.count_photos(), case.details.patient, case.was_in_library) == (12, "Red ring0", True)
    assert "library already had it" in case.warnings[0]
    assert clinic.cases.get_result(case.id).in_library[0].name == "ring-0.jpg"


def test_damaged_feature_cache_is_recomputed(clinic, queries):
    expected = clinic.predict_case(queries).ranking[0]
    query = "SELECT length(features) FROM photo_features WHERE photo_id = 5"
    length = clinic.library.database.fetch_column(query)
    clinic.library.database.fetch_rows("UPDATE photo_features SET features = x'0102' WHERE photo_id = 5")
    best = Clinic(clinic.library, clinic.model).predict_case(queries).ranking[0]
    assert (best.condition, best.probability) == (expected.condition, pytest.approx(expected.probability, abs=0.01))
    assert clinic.library.database.fetch_column(query) == length


def test_invalid_case_stores_nothing(clinic, queries):
    with pytest.raises(PhotoError):
        clinic.cases.save_case([*queries, *clinic.encode_queries([PhotoFile.from_bytes("a.jpg", b"text")])])
    with pytest.raises(ScanError, match="limit is 200"):
        clinic.cases.save_case(queries, diagnosis="x" * 201)
    assert (clinic.cases.list_cases(), clinic.library.count_stored_photos()) == ([], 12)


def test_stored_result_holds_nothing_of_an_erased_patient(clinic, queries):
    case = clinic.cases.save_case(queries, result=clinic.predict_case(queries, taught_only=True))
    erased_id, *kept_ids = list_evidence_ids(clinic.cases.get_result(case.id))
    photo = clinic.library.get_photo(erased_id)
    clinic.library.erase_patient(photo.metadata.patient)
    assert photo.file_name.encode() not in clinic.library.database.serialize()
    assert list_evidence_ids(clinic.cases.get_result(case.id)) == kept_ids


def test_stored_result_tolerates_other_versions(clinic, queries):
    case = clinic.cases.save_case(queries)
    expected = clinic.cases.get_result(case.id)
    other_model = cases_results.load_result(clinic.library, case.id, "another model")
    assert all(item.photo_id for candidate in other_model.ranking for item in candidate.evidence)

    stored = json.loads(clinic.cases.get_result_json(case.id)) | {"key_from_a_later_version": 1}
    clinic.library.database.fetch_rows("UPDATE case_results SET result = ?", json.dumps(stored))
    assert clinic.cases.get_result(case.id) == expected
    clinic.library.database.fetch_rows("UPDATE case_results SET result = '{'")
    with pytest.raises(ScanError, match="ranking of case 1 is damaged"):
        clinic.cases.get_result(case.id)


@pytest.mark.parametrize(
    ("result_type", "stored_type"),
    [
        (Result, cases_results.StoredResult),
        (Candidate, cases_results.StoredCandidate),
        (Evidence, cases_results.StoredEvidence),
        (LibraryMatch, cases_results.StoredMatch),
    ],
)
def test_schema_has_every_field_of_a_result(result_type, stored_type):
    file_name_fields = {"photo", "name"}
    assert {
        field.name for field in dataclasses.fields(result_type)
    } - file_name_fields <= stored_type.model_fields.keys()


def test_accuracy_scores_each_lesion_once():
    library, ranking = Library.in_memory(), ["Basal cell carcinoma", "Morphea", "Psoriasis"]

    def add_diagnosed_case(number, diagnosis, basis=None, top=ranking, **options):
        return library.cases.diagnose_case(add_case(library, [number], top=top, **options).id, diagnosis, basis)

    assert str(compute_accuracy(library).overall.top1) == "no cases yet"
    add_diagnosed_case(1, "BCC", Basis.SUGGESTION)
    add_diagnosed_case(2, "Psoriasis", Basis.HISTOLOGY)
    add_diagnosed_case(3, "Psoriasis", top=[])
    add_diagnosed_case(4, "BCC", was_in_library=True)
    first_visit = add_diagnosed_case(5, "Morphea")
    add_diagnosed_case(6, "Lupus", Basis.HISTOLOGY, ["Lupus"], follows=first_visit.id, date=datetime.date(2026, 9, 1))
    add_case(library, [7], top=ranking)

    accuracy = compute_accuracy(library)
    assert (str(accuracy.overall.top1), str(accuracy.overall.top3)) == ("1 of 4, 25% (5–70%)", "2 of 4, 50% (15–85%)")
    assert (accuracy.histology.case_count, accuracy.histology.top1.correct, accuracy.histology.top3.correct) == (
        2,
        0,
        1,
    )
    assert (accuracy.accepted_count, accuracy.excluded_count) == (1, 1)


def test_features_prepared_for_teaching_equal_those_that_the_library_computes(clinic, model, taught_library_path):
    # A PNG is stored as another file, whose features differ from the query's.
    file = PhotoFile.from_bytes("ring.png", encode_image(draw_skin("ring", 20), "PNG"))
    queries, other = list(clinic.encode_queries([file], BOX)), Clinic(Library.in_memory(taught_library_path), model)
    clinic.cases.prepare_teaching(queries)
    for each in (clinic, other):
        each.cases.save_case(queries, diagnosis="Red ring")
    tasks = []
    prepared = clinic.get_index(lambda task, *_: tasks.append(task))
    assert tasks == []
    assert prepared.photos[-1].stored_sha256 == other.get_index().photos[-1].stored_sha256
    assert prepared.embeddings.vectors[-1] == pytest.approx(other.get_index().embeddings.vectors[-1], abs=1e-6)
