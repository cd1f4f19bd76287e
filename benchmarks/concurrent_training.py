"""Several `Trainer`s in lockstep on one GPU, each on its own CUDA stream with its step captured in a CUDA graph.

A batch of 16 on Conv4 is bound by kernel launches and fills a small part of a GPU. The trainers share the default
random generator, so dropout masks, unlike weights, batches and augmentations, depend on which trainers run together.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from scan_core.training.trainer import Trainer

# Optimiser state, loss accumulators and cuDNN plans must exist before capture.
_WARMUP_STEP_COUNT = 3


class GraphedTrainer:
    """For SGD in bf16 or fp32: Adam's step counter and fp16's gradient scaler cannot be captured."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.stream = torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        self._graph = torch.cuda.CUDAGraph()
        self._static_batch: tuple[Tensor, Tensor] | None = None
        self._step_count = 0

    def train_step(self, inputs: Tensor, indices: Tensor) -> None:
        """Call with `stream` as the current stream."""
        self._step_count += 1
        if self._step_count <= _WARMUP_STEP_COUNT:
            self.trainer.train_step(inputs, indices)
            return
        if self._static_batch is None:
            self._static_batch = inputs.clone(), indices.clone()
            self.trainer.optimizer.zero_grad()
            # cuBLAS keeps one workspace for each stream, so graphs that replay concurrently need separate streams.
            with torch.cuda.graph(self._graph, stream=self.stream):
                self.trainer.train_step(*self._static_batch)
        self._static_batch[0].copy_(inputs)
        self._static_batch[1].copy_(indices)
        self._graph.replay()


def train_epoch_concurrently(runners: Sequence[GraphedTrainer]) -> None:
    """Train one epoch of each. All must have the same number of steps in an epoch. Returns with every stream idle."""
    iterators = []
    for runner in runners:
        with torch.cuda.stream(runner.stream):
            iterators.append(runner.trainer.start_epoch())
    has_batch = True
    while has_batch:
        for runner, iterator in zip(runners, iterators, strict=True):
            with torch.cuda.stream(runner.stream):
                batch = next(iterator, None)
                if has_batch := batch is not None:
                    runner.train_step(*batch)
    for runner in runners:
        with torch.cuda.stream(runner.stream):
            runner.trainer.finish_epoch()
    torch.cuda.synchronize()
