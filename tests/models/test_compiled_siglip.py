"""The cache of compiled encoders, on a small random network."""

import os
import subprocess
import sys

import numpy as np
import pytest
from transformers import SiglipVisionConfig

from benchmarks.gpu import save_random_network
from scan_core.arrays import l2_normalize
from scan_core.errors import ScanError
from scan_core.models.encoders import compiled_siglip
from scan_core.models.encoders.loading import open_pretrained, reopen_pretrained
from scan_core.models.encoders.siglip import Siglip

PIXELS = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
ADAPTER = {
    f"blocks.0.mlp.1.{name}": np.random.default_rng(1).normal(size=shape).astype(np.float32)
    for name, shape in (("up", (64, 2)), ("down", (2, 128)))
}
compile_model = compiled_siglip._compile_model


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("encoder")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2}
    save_random_network(path, SiglipVisionConfig(image_size=64, **sizes))
    return path


@pytest.fixture(scope="module")
def spec(directory):
    return open_pretrained(str(directory)).spec


@pytest.fixture(scope="module")
def compiled_content(directory):
    return compile_model(directory, ADAPTER)


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch, compiled_content):
    """The arguments of each compilation. All return `compiled_content`, since a real one takes seconds."""
    calls = []
    monkeypatch.setenv("SCAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SCAN_PRECISION", "int8")
    monkeypatch.setattr(compiled_siglip, "_compile_model", lambda *call: calls.append(call) or compiled_content)
    return calls


def encode_pixels(spec, adapter=ADAPTER):
    return reopen_pretrained(spec, adapter).encode(PIXELS)


def test_the_compiled_network_has_the_adapter(directory, spec, monkeypatch):
    features = l2_normalize(encode_pixels(spec))
    monkeypatch.setenv("SCAN_PRECISION", "fp32")
    with_adapter, without_adapter = (
        np.linalg.norm(features - l2_normalize(Siglip(directory, adapter).encode_images(PIXELS)), axis=1).max()
        for adapter in (ADAPTER, {})
    )
    assert with_adapter < 0.05 < without_adapter


def test_only_the_same_adapter_reuses_a_compiled_network(spec, compilations):
    assert np.array_equal(encode_pixels(spec), encode_pixels(spec))
    assert len(compilations) == 1
    encode_pixels(spec, {})
    assert len(compilations) == 2


def test_a_damaged_file_is_compiled_again(spec, compilations, tmp_path):
    expected = encode_pixels(spec)
    [path] = (tmp_path / "cache" / "compiled-encoders").iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 0xFF
    path.unlink()
    path.write_bytes(content)
    assert np.array_equal(encode_pixels(spec), expected)
    encode_pixels(spec)
    assert len(compilations) == 2


def test_the_oldest_files_are_evicted(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(compiled_siglip, "_MAX_CACHED_MODEL_COUNT", 2)
    for value in range(4):
        encode_pixels(spec, {"layer.up": np.full(1, value, np.float32)})
    assert len(list((tmp_path / "cache" / "compiled-encoders").iterdir())) == 2


def test_the_cache_directory_need_not_be_writable(spec, tmp_path, monkeypatch):
    expected = encode_pixels(spec)
    (tmp_path / "file").touch()
    monkeypatch.setenv("SCAN_CACHE", str(tmp_path / "file"))
    assert np.array_equal(encode_pixels(spec), expected)


def test_a_failed_compilation_names_its_cause(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(ScanError, match=r"could not be compiled.*model\.safetensors is damaged"):
        compile_model(tmp_path, {})


def test_a_cached_network_runs_without_torch_or_telemetry(directory, tmp_path):
    open_pretrained(str(directory)).warm_up()
    script = f"""
import sys
from scan_core.models.encoders.loading import open_pretrained
open_pretrained({str(directory)!r}).warm_up()
print("torch" in sys.modules, sys.modules["openvino_telemetry"].Telemetry.opted_out_by_env())
"""
    # CI=true also turns the telemetry off, so that a regression fails this test without sending anything.
    environment = {name: value for name, value in os.environ.items() if "OPENVINO" not in name} | {"CI": "true"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "False True\n"
