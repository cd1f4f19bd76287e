"""Replaying a network as CUDA graphs: one launch per batch, in place of hundreds that each compete for the GIL."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_WARM_UP_COUNT = 2


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    outputs: Tensor


class GraphedFunction:
    """Runs `function` from one graph for each power of two of the batch size, captured on first use.

    `function` must treat rows independently, and must not synchronise with the host. Calls must not overlap.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self._function, self._device = function, device
        self._captures: dict[int, _Capture] = {}
        self._memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, batch: Tensor) -> Tensor:
        """The next call overwrites the returned tensor."""
        padded_size = 1 << (len(batch) - 1).bit_length()
        with torch.cuda.device(self._device):
            if padded_size not in self._captures:
                self._captures[padded_size] = self._capture_graph((padded_size, *batch.shape[1:]), batch.dtype)
            capture = self._captures[padded_size]
            capture.inputs[: len(batch)].copy_(batch)
            capture.graph.replay()
        return capture.outputs[: len(batch)]

    def _capture_graph(self, shape: tuple[int, ...], dtype: torch.dtype) -> _Capture:
        # A capture in inference mode would turn the random generator's state into inference tensors for the process.
        with torch.inference_mode(False), torch.no_grad():
            inputs = torch.zeros(shape, dtype=dtype, device=self._device)
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # cuBLAS and cuDNN initialise on first use, which cannot be captured.
                for _ in range(_WARM_UP_COUNT):
                    self._function(inputs)
            # "thread_local" lets the text tower's thread use the device during the capture.
            with torch.cuda.graph(graph, self._memory_pool, stream, capture_error_mode="thread_local"):
                outputs = self._function(inputs)
        return _Capture(graph, inputs, outputs)
