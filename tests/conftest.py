import os
from pathlib import Path

import pytest
from hypothesis import settings

from app.cli.main import main
from benchmarks.serving import launch_chromium
from scan_core import Clinic, Library, load_model
from scan_core.data.metadata import Modality
from scan_core.models.encoders.loading import reopen_pretrained
from tests.synthetic_images import PATTERNS, create_labelled_photos

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_directories(tmp_path_factory):
    """No test, and no process that one starts, sees the user's own data or reaches the real archive."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCAN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("SCAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SCAN_ISIC_API", "no-archive:")
        for name in ("SCAN_PASSWORD", "SPACE_ID"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SCAN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture(scope="session")
def taught_library_path(model, tmp_path_factory):
    """Three conditions, of four patients each. Copy it before changing it."""
    path = tmp_path_factory.mktemp("taught") / "library.sqlite"
    photos = [photo for name in PATTERNS for photo in create_labelled_photos(name, range(4), kind=Modality.CLINICAL)]
    Clinic(Library.open(path), model).teach(photos)
    return path


@pytest.fixture
def clinic(model, taught_library_path):
    return Clinic(Library.in_memory(taught_library_path), model)


@pytest.fixture
def scan(capsys, monkeypatch, model):
    """Runs a command in this process, and returns its status, output and errors."""
    monkeypatch.setattr("scan_core.models.serialization.reopen_pretrained", create_encoder_loader(model))

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return int(stopped.value.code or 0), *capsys.readouterr()

    return run


def create_encoder_loader(model):
    def load_encoder(spec, adapter):
        encoder = reopen_pretrained(spec, adapter)
        return model.encoder if encoder.spec == model.encoder.spec else encoder

    return load_encoder


@pytest.fixture(scope="session")
def real_photos():
    if "SCAN_DATA" not in os.environ:
        pytest.skip("SCAN_DATA names no folder of real photos")
    return Path(os.environ["SCAN_DATA"])


@pytest.fixture(scope="session")
def browser():
    with launch_chromium() as opened:
        yield opened
