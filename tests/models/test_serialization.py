import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from scan_core import Clinic, Library, ScanError, load_model
from scan_core.models.serialization import save_model
from tests.synthetic_images import create_labelled_photos, create_photo_file

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_each_format_ranks_its_own_and_taught_conditions(version):
    clinic = Clinic(Library.in_memory(), load_model(FORMATS / f"model-{version}"))
    for pattern, expected in (("spot", "Dark spot"), ("ring", "Red ring")):
        assert clinic.classify(create_photo_file(pattern, 1)).ranking[0].condition == expected
    clinic.teach(create_labelled_photos("Scaly patch", [0]))
    assert len(clinic.classify(create_photo_file("patch", 1)).ranking) == 3


def test_saving_a_loaded_model_changes_nothing(model, tmp_path):
    save_model(model, tmp_path)
    loaded = load_model(tmp_path)
    assert (loaded.encoder.spec, loaded.calibration, loaded.atlas.identity) == (
        model.encoder.spec,
        model.calibration,
        model.atlas.identity,
    )
    assert loaded.built_in_conditions == model.built_in_conditions
    assert np.array_equal(loaded.probe.weights, model.probe.weights)
    assert np.array_equal(loaded.prototypes.differentials, model.prototypes.differentials)


@pytest.mark.parametrize("version", [1, 2])
def test_damaged_settings_give_a_message(version, tmp_path):
    directory = shutil.copytree(FORMATS / f"model-{version}", tmp_path / "model")
    text = (directory / "settings.json").read_text(encoding="utf-8")
    settings = json.loads(text)
    variants = ["", text[:100], "[]", "null"]
    variants += [json.dumps({k: v for k, v in settings.items() if k != key}) for key in settings]
    variants += [json.dumps(settings | {key: value}) for key in settings for value in (None, "text", [1])]
    variants.append(json.dumps(settings | {"atlas": settings["atlas"] | {"conditions": []}}))
    for variant in variants:
        (directory / "settings.json").write_text(variant, encoding="utf-8")
        with pytest.raises(ScanError, match=r"settings\.json"):
            load_model(directory)


def test_a_newer_format_is_refused(tmp_path):
    directory = shutil.copytree(FORMATS / "model-1", tmp_path / "model")
    (directory / "settings.json").write_text('{"format": 99, "weights_sha256": ""}')
    with pytest.raises(ScanError, match="newer SCAN"):
        load_model(directory)
