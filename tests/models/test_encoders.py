import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

from scan_core.models.encoders import device
from scan_core.models.encoders.encoder import Encoder, EncoderSpec, FeaturePart
from scan_core.models.encoders.hub import DEFAULT_ENCODER, get_encoder_directory
from scan_core.models.encoders.identity import hash_weights_file
from scan_core.models.encoders.linear import quantize_weight
from scan_core.models.encoders.loading import reopen_pretrained
from scan_core.models.encoders.torch_network import TorchNetwork
from tests.synthetic_images import PATTERNS, draw_skin

FAKE_SPEC = EncoderSpec("fake", "", 1, (FeaturePart("all", 1, 1),))


@pytest.fixture(scope="module")
def pixels(model):
    return np.stack([model.encoder.load_pixels(draw_skin(pattern, 0)) for pattern in PATTERNS.values()])


def load_siglip(precision, spec, adapter):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCAN_PRECISION", precision)
        patch.setenv("SCAN_DEVICE", "cpu")
        return reopen_pretrained(spec, adapter).network


@pytest.fixture(scope="module")
def fp32_embeddings(model, pixels):
    return model.embed_features(load_siglip("fp32", model.encoder.spec, model.adapter).encode_images(pixels))


@torch.inference_mode()
def test_both_towers_equal_those_of_transformers(model, pixels):
    network = load_siglip("fp32", model.encoder.spec, {})
    reference = transformers.AutoModel.from_pretrained(get_encoder_directory(DEFAULT_ENCODER))
    pooled = reference.vision_model(torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
    assert network.encode_images(pixels)[:, :768] == pytest.approx(pooled.numpy(), abs=2e-3)
    ids = torch.tensor([[7140, 1780, 553, 1] + [0] * 60])  # From the published tokenizer.json.
    expected = reference.text_model(ids).pooler_output.numpy()
    assert network.encode_texts(["lichen planus"]) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("precision", "min_cosine"), [("bf16", 0.99), ("int8", 0.95)])
def test_a_fast_path_keeps_the_embedding_and_ignores_the_batch(model, fp32_embeddings, pixels, precision, min_cosine):
    if precision == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this processor has no bf16")
    network = load_siglip(precision, model.encoder.spec, model.adapter)
    batched, single = (model.embed_features(network.encode_images(batch)).vectors for batch in (pixels, pixels[:1]))
    assert (fp32_embeddings.vectors * batched).sum(axis=1).min() > min_cosine
    assert single[0] @ batched[0] > 0.998


@pytest.mark.parametrize("input_width", [64, 65])
def test_no_pair_of_quantized_products_overflows_16_bits(input_width):
    weight = torch.randn(500, input_width, generator=torch.Generator().manual_seed(0))
    weight[:2] = torch.tensor([[1.0], [-1.0]])
    quantized, scales = quantize_weight(weight)
    assert ((quantized * scales[:, None] - weight).abs() <= 0.5001 * scales[:, None]).all()
    assert 255 * quantized[:, :64].long().unflatten(1, (-1, 2)).sum(dim=2).abs().max() < 2**15
    assert quantized.max() > 100


def test_the_identity_changes_with_any_byte_even_if_the_modification_time_does_not(tmp_path):
    path, content = tmp_path / "model.safetensors", bytearray(9_000_000)
    path.write_bytes(content)
    identities, status = {hash_weights_file(path), hash_weights_file(path)}, path.stat()
    assert len(identities) == 1
    for offset in (300, 5_000_000, -1):
        content[offset] = 1
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        identities.add(hash_weights_file(path))
    assert len(identities) == 4


def test_each_adapter_has_its_own_feature_cache():
    adapters = [{}, {"layer.up": np.zeros(4)}, {"layer.up": np.eye(1, 4, 3)[0]}]
    assert len({reopen_pretrained(FAKE_SPEC, adapter).spec.key for adapter in adapters}) == 3


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (allocated...)")])
def test_running_out_of_memory_halves_the_batch_size(error):
    class SmallMemoryNetwork(TorchNetwork):
        def forward(self, pixels):
            if len(pixels) > 1:
                raise error
            return pixels[:, 0, 0]

    network = SmallMemoryNetwork()
    assert network.encode_images(np.arange(5, dtype=np.uint8).reshape(5, 1, 1, 1)).ravel().tolist() == [0, 1, 2, 3, 4]
    assert network.batch_size == 1


def test_networks_on_mps_exclude_each_other():
    first, second = TorchNetwork(), TorchNetwork()
    first.torch_device = second.torch_device = torch.device("mps")
    with first.device_lock, ThreadPoolExecutor(1) as executor:
        assert not executor.submit(second.device_lock.acquire, blocking=False).result()


def test_a_card_without_kernels_falls_back_to_the_cpu(monkeypatch, caplog):
    def launch_kernel(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nDetails")

    monkeypatch.delenv("SCAN_DEVICE", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", launch_kernel)
    monkeypatch.setattr(device, "_can_run_kernels", device._can_run_kernels.__wrapped__)
    assert device.select_device() == torch.device("cpu")
    assert "no kernel image" in caplog.text


def test_a_photo_does_not_wait_for_a_name():
    text_started, photo_done = threading.Event(), threading.Event()

    class SlowTextNetwork:
        def encode_texts(self, texts):
            text_started.set()
            return photo_done.wait(20)

        def encode_images(self, pixels):
            photo_done.set()
            return np.zeros((1, 1))

    encoder = Encoder(FAKE_SPEC, SlowTextNetwork)
    with ThreadPoolExecutor(1) as executor:
        photo_finished_first = executor.submit(encoder.encode_texts, ["a name"])
        text_started.wait()
        encoder.encode("a photo")
    assert photo_finished_first.result()


def test_a_single_photo_goes_before_a_waiting_import():
    order, started, release = [], threading.Event(), threading.Event()

    class BlockingNetwork:
        def encode_images(self, pixels):
            started.set()
            release.wait()
            order.append(pixels)
            return np.zeros((1, 1))

    encoder = Encoder(FAKE_SPEC, BlockingNetwork)
    jobs = [threading.Thread(target=encoder.encode, args=job) for job in [("first", 500), ("second", 500), ("one", 1)]]
    for job in jobs:
        job.start()
        started.wait()
    while encoder._queue.qsize() < 2:
        release.wait(0.01)
    release.set()
    for job in jobs:
        job.join()
    assert order == ["first", "one", "second"]
