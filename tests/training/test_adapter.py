import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, normalize
from transformers import SiglipVisionConfig, SiglipVisionModel

from scan_core import Clinic, Library, load_model, read_source
from scan_core.models.encoders.adapter import attach_adapter, extract_adapter, merge_adapter, stack_adapters
from scan_core.models.encoders.siglip_towers import VisionTower, WeightReader
from scan_core.training.adapter import AdapterData, AdapterSettings, AdapterTrainer, compute_sampling
from scan_core.training.finalization import ExtraPhotos
from scan_core.training.settings import TrainingSettings
from scan_core.training.train import train
from tests.synthetic_images import create_photo_file, draw_skin, write_source

WIDTH = 32


@pytest.fixture
def tower():
    torch.manual_seed(0)
    config = SiglipVisionConfig(
        hidden_size=WIDTH, intermediate_size=64, num_hidden_layers=3, num_attention_heads=2, image_size=32, patch_size=8
    )
    weights = {name.removeprefix("vision_model."): w for name, w in SiglipVisionModel(config).state_dict().items()}
    return VisionTower(WeightReader(weights.__getitem__, config.to_dict()))


@pytest.fixture
def data():
    """Red, green and blue photos with noise."""
    labels = torch.arange(3).repeat(16)
    noise = torch.randint(60, (48, 40, 40, 3), generator=torch.Generator().manual_seed(0))
    return AdapterData(
        (noise + 60 + 90 * torch.eye(3)[(labels + 1) % 3, None, None]).byte(), labels, torch.zeros_like(labels)
    )


def run_trainer(tower, data, **settings):
    settings = AdapterSettings(8, rank=4, batch_size=8, learning_rate=5e-3, **settings)
    trainer = AdapterTrainer(tower, torch.eye(3, WIDTH), data, settings, torch.device("cpu"))
    for epoch in range(settings.epochs):
        trainer.train_epoch(epoch)


@torch.no_grad()
def encode(tower, data):
    return normalize(tower(data.pixels[:, :32, :32]))


@pytest.mark.parametrize("settings", [{}, {"token_fraction": 0.35, "trained_block_fraction": 2 / 3}])
def test_training_learns_and_the_merged_adapter_gives_the_trained_features(tower, data, settings):
    original = copy.deepcopy(tower)
    assert (encode(tower, data)[:, :3].argmax(dim=1) == data.labels).float().mean() < 0.7
    run_trainer(tower, data, **settings)
    assert (encode(tower, data)[:, :3].argmax(dim=1) == data.labels).all()
    adapter = extract_adapter(tower, 1.0)
    assert ("blocks.0.qkv.up" in adapter) == (not settings)
    merge_adapter(original, adapter)
    assert encode(original, data) == pytest.approx(encode(tower, data), abs=2e-3)


def test_int8_gradients_match_float_gradients(tower, data):
    gradients = []
    for each, quantize in ((copy.deepcopy(tower), False), (tower, True)):
        torch.manual_seed(0)
        attach_adapter(each, rank=4, first_block=1, quantize=quantize)
        cross_entropy(each(data.pixels[:, :32, :32]), data.labels).backward()
        gradients.append(each.get_parameter("blocks.1.qkv.up").grad.flatten())
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()


def test_the_anchor_keeps_the_features_nearer_to_the_original_ones(tower, data):
    towers, original = [tower, copy.deepcopy(tower)], encode(tower, data)
    for each, weight in zip(towers, (0, 10), strict=True):
        run_trainer(each, data, anchor_weight=weight)
    free, anchored = (1 - (encode(each, data) * original).sum(dim=1).mean() for each in towers)
    assert anchored < free / 2


def test_stacked_adapters_add_up():
    random = np.random.default_rng(0)
    first, second = (
        {"a.up": random.normal(size=(3, rank)), "a.down": random.normal(size=(rank, 5))} for rank in (1, 2)
    )
    stacked = stack_adapters(first, second)
    assert stacked["a.up"] @ stacked["a.down"] == pytest.approx(sum(a["a.up"] @ a["a.down"] for a in (first, second)))


def test_sampling_flattens_the_classes_and_masks_those_of_other_domains():
    weights, offsets = compute_sampling(torch.tensor([0, 0, 0, 0, 1, 2]), torch.tensor([0, 0, 0, 0, 0, 1]), 3)
    assert weights.tolist() == [0.5, 0.5, 0.5, 0.5, 1, 1]
    assert offsets.softmax(dim=1) == pytest.approx(torch.tensor([[2 / 3, 1 / 3, 0], [0, 0, 1]]))


def test_the_command_adapts_the_encoder_and_keeps_the_built_in_conditions(scan, model, tmp_path):
    source = write_source(tmp_path / "photos", 3, ("Dark spot", "Red ring"))
    status, output, errors = scan("train", source, "--out", tmp_path / "model", "--adapter-epochs", 1, "--epochs", 2)
    assert status == 0
    assert "will take roughly" in errors
    assert "The default model, taught the same photos" in output
    adapted = load_model(tmp_path / "model")
    assert set(adapted.built_in_conditions) == {*model.built_in_conditions, "Dark spot", "Red ring"}
    assert adapted.encoder.spec.key != model.encoder.spec.key
    before, after = (each.unpack(each.embed(draw_skin("ring", 9))).pooled[0] for each in (model, adapted))
    assert 0.9 < before @ after < 0.99999
    assert (
        Clinic(Library.in_memory(), adapted).classify(create_photo_file("ring", 9)).ranking[0].condition == "Red ring"
    )


def test_the_adapter_can_learn_from_more_photos_than_the_rest_of_the_model(model, tmp_path, monkeypatch):
    photo_counts = []

    def record_photo_count(encoder, parent, data, *_):
        photo_counts.append(len(data.labels))
        return parent.adapter

    monkeypatch.setattr("scan_core.training.train.adapt_encoder", record_photo_count)
    few, many = (read_source(write_source(tmp_path / str(count), count, ("Dark spot", "Red ring"))) for count in (3, 5))
    settings = TrainingSettings.from_defaults(adapter_epochs=1, epochs=1, hold_out=0)
    outcome = train([few], tmp_path / "model", settings, extra=ExtraPhotos(adapter=[many]))
    assert photo_counts == [len(many.photos)]
    assert len(outcome.model.atlas.labels) == len(few.photos) < len(many.photos)
