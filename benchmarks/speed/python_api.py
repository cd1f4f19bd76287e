"""The Python API: single calls on real photos, and how the cost grows with the library and with the cases."""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context

from benchmarks.speed.inputs import MAX_FULL_SIZE_PHOTO_COUNT, Inputs
from benchmarks.speed.timing import measure_median_seconds, measure_seconds, read_memory_gb
from scan_core import CaseDetails, Clinic, FewShotClassifier, Library
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.errors import PhotoError
from scan_core.services.cases_results import serialize_result
from scan_core.services.cross_validation import check_library
from scan_core.services.import_plan import plan_import
from scan_core.services.map_data import build_library_data
from scan_core.services.query import Query
from scan_core.storage.backup import write_backup
from scan_core.storage.case_records import NewCasePhoto
from scan_core.storage.export import export_library
from scan_core.storage.records import compute_sha256

ROUND_COUNT = 3
IMPORT_PHOTO_COUNT = 200


def measure_calls(inputs: Inputs) -> dict[str, float]:
    with closing(Library.open(inputs.copy_small_library())) as library:
        clinic = Clinic(library, inputs.model)
        small_paths, large_paths = inputs.list_small_photos(ROUND_COUNT), inputs.large_photos[:ROUND_COUNT]
        clinic.classify(small_paths[0])
        entry = {
            "classify small": measure_median_seconds(clinic.classify, small_paths),
            "classify large": measure_median_seconds(clinic.classify, large_paths),
        }
        label = clinic.get_index().names[0]
        photos = [[LabelledPhoto(PhotoFile.from_path(path), label)] for path in large_paths]
        return entry | {"teach": measure_median_seconds(clinic.teach, photos)}


def measure_library(inputs: Inputs, photo_count: int) -> dict[str, float]:
    """Time the operations whose cost depends on the library's size, in a new process so that its memory is theirs."""
    inputs.get_synthetic_library(photo_count)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure_library, Inputs(inputs.data_directory, inputs.work_directory), photo_count).result()


def _measure_library(inputs: Inputs, photo_count: int) -> dict[str, float]:
    """Only "add" runs the encoder. It comes last, because it changes the library."""
    query, paths = _encode_small_photo(inputs), inputs.list_small_photos(IMPORT_PHOTO_COUNT)
    classifier = FewShotClassifier(inputs.model)
    with closing(Library.open(inputs.get_synthetic_library(photo_count))) as library:
        clinic, baseline_memory = Clinic(library, inputs.model), read_memory_gb(os.getpid())
        entry = {"open": measure_seconds(clinic.get_predictor)}
        entry["memory"] = read_memory_gb(os.getpid()) - baseline_memory
        entry["rank"] = measure_median_seconds(clinic.predict_case, [[query]] * ROUND_COUNT)
        entry["check"] = measure_seconds(check_library, clinic)
        entry["peak memory"] = read_memory_gb(os.getpid(), peak=True)
        index = clinic.get_index()
        entry["fit"] = measure_median_seconds(partial(classifier.fit, index.embeddings), [index.names] * ROUND_COUNT)
        entry["first prediction"] = measure_seconds(classifier.predict_proba, clinic.embed([query]))
        entry["map"] = measure_seconds(build_library_data, clinic)
        photos = [LabelledPhoto(PhotoFile.from_path(path), index.names[0]) for path in paths]
        entry["plan import"] = measure_median_seconds(partial(plan_import, library), [photos] * ROUND_COUNT)
        if photo_count <= MAX_FULL_SIZE_PHOTO_COUNT:
            for name, write_zip in (("export", export_library), ("backup", write_backup)):
                with tempfile.TemporaryFile(dir=inputs.work_directory) as target:
                    entry[name] = measure_seconds(write_zip, library, target)

        def teach_and_rank(photo: LabelledPhoto) -> None:
            if not clinic.teach([photo]).added:
                raise RuntimeError(f"{photo.file.path} was not taught.")
            clinic.predict_case([query])

        return entry | {"add": measure_median_seconds(teach_and_rank, photos[1 : 1 + ROUND_COUNT])}


def measure_cases(inputs: Inputs, case_count: int) -> dict[str, float]:
    """Time saving, listing and searching among `case_count` open cases, which all have one photo and one ranking."""
    query = _encode_small_photo(inputs)
    with closing(Library.open(inputs.copy_small_library())) as library:
        clinic = Clinic(library, inputs.model)
        cases, result = clinic.cases, clinic.predict_case([query], force=True)
        ranking, content = serialize_result(result), query.file.read()
        with library.database.write_transaction():
            for index in range(case_count):
                jpeg = content + index.to_bytes(4)
                details = CaseDetails(patient=f"P{index}", notes=f"Itchy plaque for {index % 50} weeks")
                cases.create_case([NewCasePhoto(f"{index}.jpg", compute_sha256(jpeg), jpeg)], details, ranking)
        return {
            "save": measure_median_seconds(lambda _: cases.save_case([query], result=result), range(ROUND_COUNT)),
            "list": measure_median_seconds(lambda _: cases.list_cases(limit=50), range(ROUND_COUNT)),
            "search": measure_median_seconds(lambda _: cases.list_cases("plaque 17", limit=50), range(ROUND_COUNT)),
        }


def _encode_small_photo(inputs: Inputs) -> Query:
    with closing(Library.in_memory()) as library:
        (query,) = Clinic(library, inputs.model).encode_queries([PhotoFile.from_path(inputs.list_small_photos(1)[0])])
    if isinstance(query, PhotoError):
        raise query
    return query
