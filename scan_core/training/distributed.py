"""Collective operations under `torchrun`. With a world size of 1, each is a no-op."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(select_backend(device))
    try:
        yield
    finally:
        distributed.destroy_process_group()


def select_backend(device: torch.device) -> str:
    """Windows builds of torch have no NCCL; Gloo handles CUDA tensors there."""
    return "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gather_rows(tensor: Tensor) -> Tensor:
    """Every rank's rows, in rank order."""
    if get_world_size() == 1:
        return tensor
    parts = [torch.empty_like(tensor) for _ in range(get_world_size())]
    distributed.all_gather(parts, tensor.contiguous())
    return torch.cat(parts)


def broadcast_tensor(tensor: Tensor) -> Tensor:
    """Overwrite `tensor` with rank 0's."""
    if get_world_size() > 1:
        distributed.broadcast(tensor, 0)
    return tensor
