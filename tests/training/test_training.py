import json
from dataclasses import replace

import numpy as np
import pytest
import transformers

from scan_core import Clinic, Library, load_model, read_source
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.sources import Source
from scan_core.evaluation.evaluator import Evaluator
from scan_core.evaluation.settings import EvaluationSettings
from scan_core.models.encoders.backbones import BACKBONES, build_backbone
from scan_core.services.map_data import build_atlas_data, build_library_data
from scan_core.training.dataset import TrainingPhotos, select_held_out
from scan_core.training.settings import TrainingSettings
from scan_core.training.train import train
from tests.synthetic_images import (
    PATTERNS,
    create_labelled_photos,
    create_photo_file,
    draw_skin,
    encode_image,
    write_source,
)


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("photos"), 6)


def check_model_is_usable(model, source):
    evaluation = Evaluator(model, source).evaluate_episodes(EvaluationSettings(way=3, shot=1, queries=1, episodes=4))
    clinic = Clinic(Library.in_memory(), model)
    clinic.teach(create_labelled_photos("Red ring", [30]))
    assert evaluation.predictions.shape == (4, 3)
    assert clinic.classify(create_photo_file("ring", 30)).ranking[0].evidence
    assert len(build_atlas_data(model.atlas)["points"]["labels"]) == len(source.photos)
    assert np.isfinite(build_library_data(clinic)["points"]["positions"]["umap"]).all()


@pytest.mark.parametrize(
    ("method", "backbone"),
    [("scan", name) for name in BACKBONES]
    + [("baseline", "conv4"), ("protonet", "conv4"), ("pcn", "conv4"), ("representative", "conv64")],
)
def test_every_backbone_and_method_writes_a_usable_model(method, backbone, tmp_path):
    source = Source([photo for name in PATTERNS for photo in create_labelled_photos(name, range(2))])
    side = 64 if backbone in ("conv64", "resnet50") else 16
    settings = TrainingSettings.from_defaults(
        method, backbone, epochs=1, batch_size=3, image_size=side, learning_rate=1e-5
    )
    check_model_is_usable(train([source], tmp_path, settings).model, source)


@pytest.mark.parametrize(("name", "width"), [("conv4", 1600), ("conv6", 1600), ("wrn28-10", 640)])
def test_the_papers_feature_widths(name, width):
    assert build_backbone(name, 80)[1] == width


def test_the_command_trains_a_head_by_default(scan, source_directory, tmp_path):
    status, output, _ = scan("train", source_directory, "--out", tmp_path / "m", "--epochs", 8)
    history = [json.loads(line) for line in (tmp_path / "m/history.jsonl").read_text().splitlines()]
    assert (status, len(history)) == (0, 8)
    assert "top-1 100%" in output
    assert set(history[0]) >= {"seconds", "photos", "classes", "class_loss", "cluster_loss", "purity_loss"}
    assert history[-1]["class_loss"] < history[0]["class_loss"] / 2
    check_model_is_usable(load_model(tmp_path / "m"), read_source(source_directory))
    assert scan("map", "--model", tmp_path / "m", "--out", tmp_path / "map.html", "--with-photos")[1].endswith(
        "18 points, 18 photos.\n"
    )


def test_another_hugging_face_encoder_from_a_directory(scan, source_directory, tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 28}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path / "dino")
    (tmp_path / "dino/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [1] * 3}))
    assert (
        scan("train", source_directory, "--out", tmp_path / "m", "--encoder", tmp_path / "dino", "--epochs", 2)[0] == 0
    )
    check_model_is_usable(load_model(tmp_path / "m"), read_source(source_directory))


def test_three_photos_get_a_map_and_one_condition_a_message(scan, tmp_path):
    assert scan("train", write_source(tmp_path / "three", 1), "--out", tmp_path / "m", "--epochs", 2)[0] == 0
    assert scan("map", "--model", tmp_path / "m", "--out", tmp_path / "map.html")[0] == 0
    status, _, errors = scan("train", write_source(tmp_path / "one", 3, ["Red ring"]), "--out", tmp_path / "n")
    assert (status, "3 readable photos of 1 condition" in errors) == (1, True)


def test_a_held_out_patient_is_out_under_every_label():
    photos = [
        p for name in PATTERNS for n in range(10) for p in create_labelled_photos(name, [0], patient=f"patient {n}")
    ]
    held_out = select_held_out(photos, 0.2).reshape(3, 10)
    assert held_out[0].sum() == 2
    assert (held_out == held_out[0]).all()


def test_training_never_reads_novel_photos():
    novel = LabelledPhoto(PhotoFile("novel.jpg", 1, lambda: pytest.fail("A novel photo was read")), "C", split="novel")
    base = [replace(photo, split="base") for photo in create_labelled_photos("Dark spot", range(2))]
    photos = TrainingPhotos.from_sources([Source([*base, novel])])
    assert ([photo.file for photo in photos.base.photos], photos.tuning) == ([photo.file for photo in base], [])


def test_synonyms_are_one_class_except_under_a_papers_protocol():
    photos = [
        replace(photo, split="base")
        for name, pattern in (("BCC", "spot"), ("Basal cell carcinoma", "ring"))
        for photo in create_labelled_photos(name, [0], pattern)
    ]
    for paper_protocol, expected in ((False, {"Basal cell carcinoma"}), (True, {"BCC", "Basal cell carcinoma"})):
        base = TrainingPhotos.from_sources([Source(photos)], paper_protocol).base
        assert {photo.label for photo in base.photos} == expected


def test_a_resized_copy_is_never_held_out_or_tuned_on_apart_from_its_original():
    def create_copy(seed, split):
        content = encode_image(draw_skin("spot", seed).resize((240, 180)), quality=75)
        return LabelledPhoto(PhotoFile.from_bytes(f"copy-{seed}.jpg", content), "Dark spot", split=split)

    originals = [replace(photo, split="base") for photo in create_labelled_photos("Dark spot", range(6))]
    copies = [create_copy(seed, "base") for seed in range(6)]
    photos = TrainingPhotos.from_sources([Source([*originals, *copies, create_copy(0, "val"), create_copy(9, "val")])])
    held_out = select_held_out(photos.base.photos, 0.5).reshape(2, 6)
    assert held_out[0].sum() == 3
    assert held_out[0].tolist() == held_out[1].tolist()
    assert [photo.file.path for photo in photos.tuning[0].photos] == ["copy-9.jpg"]
