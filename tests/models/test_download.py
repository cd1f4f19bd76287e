"""The vision-first download, against a mock hub on loopback."""

import hashlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
import safetensors.numpy
from filelock import FileLock
from huggingface_hub import constants, try_to_load_from_cache

from scan_core.errors import ScanError
from scan_core.models.encoders import hub
from scan_core.models.encoders.download import PinnedFile
from scan_core.models.encoders.hub import (
    DEFAULT_ENCODER,
    complete_weights,
    get_encoder_directory,
    get_text_download_fraction,
    get_vision_directory,
    identify_weights,
    start_text_download,
)
from scan_core.models.encoders.release import Release, create_vision_header
from scan_core.models.encoders.siglip_files import open_weights
from tests.fakes import run_fake_server

TENSORS = {
    "text_model.table": np.arange(75_000, dtype=np.float32),
    "vision_model.bias": np.ones(3, np.float32),
    "vision_model.weight": -np.arange(25_000, dtype=np.float32),
}
WEIGHTS = safetensors.numpy.save(TENSORS, {"format": "pt"})
HEADER_SIZE = 8 + int.from_bytes(WEIGHTS[:8], "little")
VISION_OFFSET = HEADER_SIZE + TENSORS["text_model.table"].nbytes
VISION = create_vision_header(WEIGHTS[:HEADER_SIZE], VISION_OFFSET) + WEIGHTS[VISION_OFFSET:]
SMALL_FILES = {"config.json": b"{}", "tokenizer.model": b"pieces"}
VISION_TRANSFER_SIZE = sum(map(len, SMALL_FILES.values())) + HEADER_SIZE + len(WEIGHTS) - VISION_OFFSET
TOTAL_TRANSFER_SIZE = VISION_TRANSFER_SIZE + VISION_OFFSET


class MockHub(BaseHTTPRequestHandler):
    """Sends at most `response_limit` bytes of a response, and `total_limit` bytes in all."""

    def do_GET(self):
        server = self.server
        server.request_started.set()
        assert server.may_respond.wait(20)
        content = server.files[self.path.rpartition("/")[2]]
        if server.supports_ranges:
            start, end = map(int, re.findall(r"\d+", self.headers["Range"]))
            content = content[start : end + 1]
        self.send_response(206 if server.supports_ranges else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        body = content[: min(server.response_limit, server.total_limit - server.sent_size)]
        server.sent_size += len(body)
        self.wfile.write(body)


def pin_file(content):
    return PinnedFile(len(content), hashlib.sha256(content).hexdigest())


@pytest.fixture
def server(tmp_path, monkeypatch):
    small_files = {name: pin_file(content) for name, content in SMALL_FILES.items()}
    release = Release(
        DEFAULT_ENCODER, "a" * 40, small_files, pin_file(WEIGHTS), pin_file(VISION), HEADER_SIZE, VISION_OFFSET
    )
    with run_fake_server(MockHub) as server:
        server.files, server.supports_ranges = SMALL_FILES | {"model.safetensors": WEIGHTS}, True
        server.sent_size, server.response_limit, server.total_limit = 0, 10**9, 10**9
        server.request_started, server.may_respond = threading.Event(), threading.Event()
        server.may_respond.set()
        monkeypatch.delenv("SCAN_ENCODER", raising=False)
        monkeypatch.setattr(hub, "DEFAULT_RELEASE", release)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "{repo_id}/{revision}/{filename}")
        yield server


def assert_complete(directory):
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == SMALL_FILES | {
        "model.safetensors": WEIGHTS
    }


def test_the_vision_tower_is_usable_first_and_has_the_identity_of_the_whole_file(server):
    directory = get_vision_directory(DEFAULT_ENCODER)
    assert (server.sent_size, get_text_download_fraction(directory)) == (VISION_TRANSFER_SIZE, 0)
    with open_weights(directory, "numpy") as file:
        assert file.keys() == ["vision_model.bias", "vision_model.weight"]
        assert np.array_equal(file.get_tensor("vision_model.weight"), TENSORS["vision_model.weight"])
    identity = identify_weights(directory)
    start_text_download(directory).join()
    assert_complete(directory)
    assert (server.sent_size, get_text_download_fraction(directory)) == (TOTAL_TRANSFER_SIZE, 1)
    assert identify_weights(directory) == identity
    cached = try_to_load_from_cache(DEFAULT_ENCODER, "model.safetensors", revision=directory.name)
    assert cached == str(directory / "model.safetensors")


def test_a_damaged_vision_file_has_another_identity(server):
    directory = get_vision_directory(DEFAULT_ENCODER)
    identity = identify_weights(directory)
    (directory / "vision.safetensors").write_bytes(VISION[:-1] + b"\0")
    assert identify_weights(directory) != identity


def test_a_broken_transfer_continues_in_the_same_call(server):
    server.response_limit = 70_001
    assert_complete(get_encoder_directory(DEFAULT_ENCODER))
    assert server.sent_size == TOTAL_TRANSFER_SIZE


@pytest.mark.parametrize(
    ("total_limit", "message", "repeated_size"),
    [(50_000, "The image encoder", HEADER_SIZE), (250_000, "needs the text encoder", 0)],
)
def test_a_failed_download_resumes_at_the_next_call(server, total_limit, message, repeated_size):
    server.total_limit = total_limit
    with pytest.raises(ScanError, match=message):
        get_encoder_directory(DEFAULT_ENCODER)
    server.total_limit = 10**9
    assert_complete(get_encoder_directory(DEFAULT_ENCODER))
    assert server.sent_size == TOTAL_TRANSFER_SIZE + repeated_size


def test_an_interrupted_copy_of_the_vision_tensors_resumes(server):
    directory = get_vision_directory(DEFAULT_ENCODER)
    (directory / "model.safetensors.partial").write_bytes(WEIGHTS[: VISION_OFFSET + 1001])
    complete_weights(directory)
    assert_complete(directory)
    assert server.sent_size == VISION_TRANSFER_SIZE


@pytest.mark.parametrize("offset", [HEADER_SIZE + 5, VISION_OFFSET + 5])
def test_altered_bytes_are_discarded(server, offset):
    server.files["model.safetensors"] = WEIGHTS[:offset] + b"\x55" + WEIGHTS[offset + 1 :]
    with pytest.raises(ScanError, match="SHA-256"):
        get_encoder_directory(DEFAULT_ENCODER)
    server.files["model.safetensors"] = WEIGHTS
    assert_complete(get_encoder_directory(DEFAULT_ENCODER))


def test_a_server_may_ignore_ranges(server):
    server.supports_ranges = False
    assert_complete(get_encoder_directory(DEFAULT_ENCODER))


def test_concurrent_downloads_transfer_each_byte_once(server):
    """The lock is a file lock, and each caller opens it anew, so threads exclude each other as processes do."""
    server.response_limit = 20_000
    with ThreadPoolExecutor(4) as executor:
        [directory] = set(executor.map(get_encoder_directory, [DEFAULT_ENCODER] * 4))
    assert_complete(directory)
    assert server.sent_size == TOTAL_TRANSFER_SIZE


def test_a_waiter_does_not_download_the_vision_file_once_the_whole_file_has_replaced_it(server, monkeypatch):
    directory, acquire = get_vision_directory(DEFAULT_ENCODER), FileLock.acquire
    (directory / "vision.safetensors").unlink()

    def acquire_after_another_process(lock, *arguments):
        (directory / "model.safetensors").write_bytes(WEIGHTS)
        return acquire(lock, *arguments)

    monkeypatch.setattr(FileLock, "acquire", acquire_after_another_process)
    assert_complete(get_vision_directory(DEFAULT_ENCODER))
    assert server.sent_size == VISION_TRANSFER_SIZE


def test_a_text_waits_for_the_background_download_and_a_photo_does_not(server, capsys):
    directory = get_vision_directory(DEFAULT_ENCODER)
    server.may_respond.clear()
    server.request_started.clear()
    thread = start_text_download(directory)
    assert server.request_started.wait(20)
    with ThreadPoolExecutor(1) as executor:
        waiting = executor.submit(complete_weights, directory)
        assert get_vision_directory(DEFAULT_ENCODER) == directory
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        server.may_respond.set()
        waiting.result()
    thread.join()
    assert_complete(directory)
    assert server.sent_size == TOTAL_TRANSFER_SIZE
    assert "Downloading the text encoder" in capsys.readouterr().err


def test_offline_the_files_that_are_there_are_used(server, monkeypatch):
    directory = get_vision_directory(DEFAULT_ENCODER)
    server.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert get_vision_directory(DEFAULT_ENCODER) == directory
    with pytest.raises(ScanError, match=r"needs the text encoder.*offline mode"):
        complete_weights(directory)
    (directory / "vision.safetensors").unlink()
    (directory / "model.safetensors").write_bytes(WEIGHTS)
    assert get_encoder_directory(DEFAULT_ENCODER) == directory
    monkeypatch.setenv("SCAN_ENCODER", str(copy := directory.move(directory.with_name("copy"))))
    assert get_encoder_directory(DEFAULT_ENCODER) == copy
    assert server.requests == []
