from types import SimpleNamespace

from transformers import SiglipVisionConfig

from benchmarks import gpu, papers
from benchmarks.render import fill_sections, render_pages
from benchmarks.results import Results
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.sources import Source
from scan_core.training.trainer import Trainer
from tests.synthetic_images import create_photo_file


def test_the_pages_show_the_committed_results():
    pages = render_pages()
    assert pages
    assert [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text] == []


def test_only_the_text_between_markers_is_replaced():
    page = "before\n<!-- generated: table -->\n{}<!-- end -->\nafter"
    assert fill_sections(page.format("stale\n"), SimpleNamespace(table=lambda: "| \\1 |")) == page.format("| \\1 |\n\n")


def test_an_extended_paper_run_resumes_and_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    photos = [
        LabelledPhoto(create_photo_file(pattern, seed), pattern, split="base" if seed < 4 else "novel")
        for pattern in ("spot", "ring")
        for seed in range(6)
    ]
    train_epoch, trained_epochs = Trainer.train_epoch, []

    def record_epoch(trainer, progress):
        trained_epochs.append(len(trainer.history))
        return train_epoch(trainer, progress)

    def measure_runs(directory, epoch_counts):
        monkeypatch.setenv("SCAN_CACHE", str(directory))
        monkeypatch.setattr("benchmarks.results.RESULTS_DIRECTORY", directory)
        for epoch_count in epoch_counts:
            papers.measure_backbones(Source(photos), Results("papers"), ["conv4/scan/0"], epoch_count)
        return Results("papers").entries

    monkeypatch.setenv("SCAN_DEVICE", "cpu")
    monkeypatch.setattr(Trainer, "train_epoch", record_epoch)
    monkeypatch.setattr(papers, "evaluate_features", lambda features, *_: float(features["novel"].sum()))
    extended, uninterrupted = measure_runs(tmp_path / "extended", [1, 2]), measure_runs(tmp_path / "direct", [2])
    assert trained_epochs == [0, 1, 0, 1]
    assert extended["conv4/scan/0@2"] == uninterrupted["conv4/scan/0@2"]
    assert extended["conv4/scan/0@2"]["2-1"] != extended["conv4/scan/0@1"]["2-1"]


def test_the_gpu_benchmark_runs_offline_on_whatever_device_there_is(tmp_path):
    small = SiglipVisionConfig(hidden_size=64, intermediate_size=128, num_hidden_layers=3, num_attention_heads=2)
    assert gpu.measure_encoder(tmp_path, small, {"small": ((120, 90), 8)})["small"]["cosine"] > 0.99
