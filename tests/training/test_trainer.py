import json
import os
import subprocess
import sys

import pytest
import torch

from scan_core import ScanError
from scan_core.models.encoders.augmentation import augment_photos
from scan_core.models.encoders.backbones import BACKBONES, crop_center
from scan_core.training import distributed
from scan_core.training.settings import TrainingSettings
from scan_core.training.trainer import Trainer

CPU = torch.device("cpu")


def create_trainer(backbone="conv4", method="scan", **overrides):
    pixels = torch.randint(256, (24, 18, 18, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    overrides = {"epochs": 4, "batch_size": 8, "image_size": 16} | overrides
    settings = TrainingSettings.from_defaults(method, backbone, **overrides)
    return Trainer(pixels if backbone else pixels.flatten(1) / 99, torch.arange(24) % 3, settings, CPU)


def train_and_get_state(output_directory, progress=lambda *_: None, **overrides):
    trainer = create_trainer(**overrides)
    trainer.run(output_directory, "photos", progress)
    return torch.cat([value.flatten().float() for value in trainer.method.state_dict().values()])


def create_textures(count, seed):
    """Horizontal or vertical stripes, by label. Colour, phase and noise are random, and say nothing of the label."""
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 2
    phase = 6.3 * torch.rand(count, 1, 1, 1, generator=generator)
    stripes = (torch.arange(32)[:, None, None] * 0.7 + phase).sin().expand(-1, -1, 32, -1)
    stripes = torch.where(labels[:, None, None, None] == 1, stripes, stripes.transpose(1, 2))
    colors = 60 + 130 * torch.rand(count, 1, 1, 3, generator=generator)
    noise = 10 * torch.randn(count, 32, 32, 3, generator=generator)
    return (colors + 25 * stripes + noise).clamp(0, 255).byte(), labels


@torch.no_grad()
def compute_prototype_accuracy(backbone):
    pixels, labels = create_textures(120, seed=1)
    features = backbone.eval()(crop_center(pixels, 16))
    prototypes = torch.stack([features[:20][labels[:20] == label].mean(dim=0) for label in (0, 1)])
    return float((torch.cdist(features[20:], prototypes).argmin(dim=1) == labels[20:]).float().mean())


@pytest.mark.parametrize("method", ["scan", "baseline", "representative", "protonet", "pcn"])
def test_the_backbone_learns_features_that_separate_unseen_photos(method):
    settings = TrainingSettings.from_defaults(method, "conv4", image_size=16, batch_size=16, min_crop_area=0.7)
    trainer = Trainer(*create_textures(160, seed=0), settings, CPU)
    assert compute_prototype_accuracy(trainer.method.network.backbone) < 0.75
    for _ in range(16):
        trainer.train_epoch()
    assert compute_prototype_accuracy(trainer.method.network.backbone) > 0.95


@pytest.mark.parametrize("backbone", BACKBONES)
def test_gradients_reach_every_parameter_without_host_synchronization(backbone):
    """A meta tensor has no values, so any attempt to read one back, or to size a tensor from one, raises."""
    with torch.device("meta"):
        pixels, labels = torch.zeros(4, 3, 64, 64), torch.arange(4)
    settings = TrainingSettings.from_defaults("scan", backbone, image_size=64)
    trainer = Trainer(torch.zeros(24, 1), torch.arange(24) % 3, settings, CPU)
    trainer.method.to("meta")
    trainer.optimizer = trainer._create_optimizer()
    trainer.train_step(pixels, labels)
    assert [name for name, value in trainer.method.named_parameters() if value.grad is None] == []


def test_only_the_papers_baseline_has_no_projection_head():
    assert create_trainer(method="baseline").method.network.head is None
    assert create_trainer(losses=("class",)).method.network.head is not None
    assert create_trainer(None, "baseline").method.network.head is not None


def test_the_classifier_layers_have_no_momentum():
    trainer = create_trainer()
    trainer.train_epoch()
    parameters = trainer.method.network.named_parameters()
    without_momentum = {name.split(".")[0] for name, value in parameters if not trainer.optimizer.state[value]}
    assert without_momentum == {"branches"}


def test_the_exported_head_equals_the_module():
    trainer = create_trainer(None)
    trainer.train_epoch()
    outputs = trainer.inputs.numpy()
    for weight, bias in trainer.method.network.head.export_layers():
        outputs = (outputs @ weight + bias).clip(min=0)
    assert outputs == pytest.approx(trainer.compute_embeddings().numpy(), abs=1e-3)


def test_crops_cover_from_the_minimum_area_to_the_whole_photo(monkeypatch):
    monkeypatch.setattr("scan_core.models.encoders.augmentation._JITTER_STRENGTH", 0)
    x, y = torch.meshgrid(*[torch.linspace(0, 255, 64)] * 2, indexing="xy")
    pixels = torch.stack([x, y, x], dim=2).byte().expand(300, -1, -1, -1)
    photos = augment_photos(pixels, 64, 0, 0.08, torch.Generator().manual_seed(0))
    areas = (photos.amax(dim=(2, 3)) - photos.amin(dim=(2, 3)))[:, :2].prod(dim=1)
    assert 0.07 < areas.min() < 0.1 < 0.9 < areas.max()
    assert 0.4 < (photos[:, 0, 0, 0] > photos[:, 0, 0, -1]).float().mean() < 0.6  # Flipped horizontally.


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path):
    def interrupt(task, done, total):
        if done == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_and_get_state(tmp_path / "resumed", interrupt)
    steps, expected = [], train_and_get_state(tmp_path / "uninterrupted")
    assert torch.equal(train_and_get_state(tmp_path / "resumed", lambda _, done, total: steps.append(done)), expected)
    assert steps[0] > 1
    lines = (tmp_path / "resumed/history.jsonl").read_text().splitlines()
    assert [json.loads(line)["epoch"] for line in lines] == [1, 2, 3, 4]
    assert not torch.equal(train_and_get_state(tmp_path / "other", seed=1), expected)
    with pytest.raises(ScanError, match="a run with other seed"):
        train_and_get_state(tmp_path / "resumed", seed=1)


def test_the_history_is_never_replaced_under_a_reader(tmp_path):
    (tmp_path / "history.jsonl").touch()
    with (tmp_path / "history.jsonl").open() as reader:
        train_and_get_state(tmp_path, backbone=None)
        assert len(reader.readlines()) == 4


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(ScanError, match=r"loss became (nan|inf).*learning rate"):
        train_and_get_state(tmp_path, backbone=None, learning_rate=1e30)


@pytest.mark.parametrize("losses", [("class",), ("cluster",), ("class", "purity")])
def test_each_loss_can_be_disabled(losses):
    record = create_trainer(losses=losses).train_epoch()
    assert {name for name in record if name.endswith("_loss")} == {f"{name}_loss" for name in losses}


@pytest.mark.parametrize(("has_nccl", "expected"), [(True, "nccl"), (False, "gloo")])
def test_cuda_uses_gloo_where_there_is_no_nccl(has_nccl, expected, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert (distributed.select_backend(torch.device("cuda")), distributed.select_backend(CPU)) == (expected, "gloo")


RANK_SCRIPT = """
import sys, torch
from pathlib import Path
from scan_core.training import distributed
from scan_core.training.settings import TrainingSettings
from scan_core.training.trainer import Trainer

inputs = torch.randn(64, 20, generator=torch.Generator().manual_seed(0))
settings = TrainingSettings.from_defaults(epochs=3, batch_size=8)
with distributed.join_process_group(torch.device("cpu")):
    trainer = Trainer(inputs, torch.arange(64) % 3, settings, torch.device("cpu"))
    trainer.run(Path(sys.argv[1]), "photos")
    tensors = [*trainer.method.banks.state_dict().values(), *trainer.method.parameters()]
    Path(sys.argv[1], f"rank{distributed.get_rank()}").write_text(str([tensor.tolist() for tensor in tensors]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_keep_equal_banks_and_weights(tmp_path):
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", tmp_path / "rank.py", tmp_path]
    subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=300)
    assert (tmp_path / "rank0").read_text() == (tmp_path / "rank1").read_text()
