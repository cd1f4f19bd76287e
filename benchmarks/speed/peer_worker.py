"""One ONNX Runtime or OpenVINO peer: python peer_worker.py VARIANT DIRECTORY [CALIBRATION_PHOTO ...]

It imports nothing from SCAN, so that it runs in an interpreter for which the runtime has a build. DIRECTORY holds
`float.onnx`, and caches its quantised forms. For each JSON list of paths on standard input, it prints the pooled
outputs and the seconds that they took.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

type Network = Callable[[Any], Any]

_SIDE = 224


def load_inputs(path: str) -> Any:
    with Image.open(path) as image:
        image.draft("RGB", (_SIDE, _SIDE))
        resized = ImageOps.exif_transpose(image).convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.asarray(resized, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1)


def load_onnx_runtime(variant: str, source: Path) -> list[Network]:
    """Return a session that uses all cores for one photo, and one that uses a single core for each call."""
    onnxruntime = import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()
    path = source.with_name(f"{variant} {onnxruntime.__version__}.onnx") if "int8" in variant else source
    if not path.exists():
        _quantize_onnx(variant, source, partial_path := path.with_suffix(".partial.onnx"))
        partial_path.replace(path)

    def create_session(thread_count: int) -> Network:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda inputs: session.run(None, {session.get_inputs()[0].name: inputs})[0]

    return [create_session(0), create_session(1)]


def _quantize_onnx(variant: str, source: Path, target: Path) -> None:
    onnx = import_module("onnx")
    model = onnx.load(source)
    if "blockwise" in variant:
        module = import_module("onnxruntime.quantization.matmul_nbits_quantizer")
        config = module.DefaultWeightOnlyQuantConfig(block_size=128, is_symmetric=True, accuracy_level=4, bits=8)
        quantizer = module.MatMulNBitsQuantizer(model, algo_config=config)
        quantizer.process()
        onnx.save(quantizer.model.model, target)
        return
    # The inputs of each MLP's second layer have outliers, which one scale for all tokens cannot represent.
    narrowing = {weight.name for weight in model.graph.initializer if weight.dims[:1] > weight.dims[1:] > []}
    excluded = [node.name for node in model.graph.node if "partial" in variant and narrowing.intersection(node.input)]
    del model.graph.value_info[:]
    import_module("onnxruntime.quantization").quantize_dynamic(
        model, target, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=excluded
    )


def load_openvino(variant: str, source: Path, calibration_paths: list[str]) -> list[Network]:
    """Return the model compiled for latency, and for throughput."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    openvino = import_module("openvino")
    core = openvino.Core()
    path = source.with_name(f"{variant} {openvino.__version__[:8]}.xml") if "int8" in variant else source
    if not path.exists():
        nncf = import_module("nncf")
        dataset = nncf.Dataset(calibration_paths, load_inputs)
        options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(calibration_paths)}
        openvino.save_model(nncf.quantize(core.read_model(source), dataset, **options), path, compress_to_fp16=False)

    def compile_model(hint: str) -> Network:
        model, local = core.compile_model(path, "CPU", {"PERFORMANCE_HINT": hint}), threading.local()

        def run_request(inputs: Any) -> Any:
            local.request = getattr(local, "request", None) or model.create_infer_request()
            local.request.start_async(inputs)
            local.request.wait()
            return local.request.get_output_tensor().data.copy()

        return run_request

    return [compile_model("LATENCY"), compile_model("THROUGHPUT")]


def main() -> None:
    variant, directory, *calibration_paths = sys.argv[1:]
    # The libraries log to standard output.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    source = Path(directory, "float.onnx")
    for_latency, for_throughput = (
        load_openvino(variant, source, calibration_paths)
        if variant.startswith("OpenVINO")
        else load_onnx_runtime(variant, source)
    )
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        for line in sys.stdin:
            paths, start_time = json.loads(line), time.perf_counter()
            if len(paths) == 1:
                rows = [for_latency(load_inputs(paths[0]))]
            else:
                rows = list(executor.map(lambda path: for_throughput(load_inputs(path)), paths))
            seconds = time.perf_counter() - start_time
            print(json.dumps({"seconds": seconds, "pooled": np.vstack(rows).tolist()}), file=replies, flush=True)


if __name__ == "__main__":
    main()
