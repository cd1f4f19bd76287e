"""Accuracy, calibration and warnings, beside the peers: python -m benchmarks.accuracy DATA"""

from typing import Any

from benchmarks.accuracy import few_shot, ranking, warning_rates
from benchmarks.accuracy.data import EXTERNAL_SETS, BenchmarkData
from benchmarks.accuracy.peer import Peer
from benchmarks.results import parse_arguments
from scan_core.data.metadata import Modality
from scan_core.models.model import Model

FEW_SHOT_SETS = (
    ("sd198", "novel", None),
    ("sd198", "val", None),
    ("fitzpatrick17k", "val", None),
    ("fitzpatrick17k", "external", None),
    ("pad-ufes-20", "external", None),
    ("milk10k", "val", Modality.DERMOSCOPIC),
)


def describe_model(model: Model) -> dict[str, Any]:
    atlas = model.atlas
    return atlas.compute_cluster_errors() | {
        "version": model.version,
        "trained": len(model.probe.conditions),
        "few_shot": len(model.prototypes.conditions),
        "photos": len(atlas.labels),
        "sub_clusters": len(atlas.cluster_labels),
        "source_ami": atlas.source_ami,
        "trustworthiness": atlas.trustworthiness,
    }


def main() -> None:
    directory, results = parse_arguments("accuracy", __doc__)
    data = BenchmarkData(directory)
    results.save_entry("model", describe_model(data.shipped_model))
    for name in EXTERNAL_SETS:
        results.measure(f"empty/{name}", ranking.measure_empty_library, data, name)
        results.measure(f"built-in taught/{name}", ranking.measure_teaching_built_in, data, name)
    results.measure("taught", ranking.measure_after_teaching, data)
    results.measure("held out", ranking.measure_held_out, data)
    results.measure("verdicts", warning_rates.measure_verdicts, data)
    results.measure("photo checks", warning_rates.measure_photo_checks, data)
    for name, split, modality in FEW_SHOT_SETS:
        results.measure(f"few-shot/{name} {split}", few_shot.measure_few_shot, data, name, split, modality)
    peer = Peer(data)
    for name in EXTERNAL_SETS:
        results.measure(f"peer/empty/{name}", peer.measure_linear_probe, name)
    for name, split, modality in FEW_SHOT_SETS:
        photos = data.list_photos(name, split, modality=modality)
        results.measure(f"peer/few-shot/{name} {split}", peer.measure_prototypes, photos)


main()
