"""Selecting the device and the precision of the networks that run in torch."""

import logging
import os
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from scan_core.errors import ScanError
from scan_core.models.encoders.precision import CPU_DESCRIPTION, Precision, get_requested_precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MPS_LOCK = threading.RLock()


def select_device() -> torch.device:
    """Return CUDA or Apple's MPS if usable, else the CPU. `SCAN_DEVICE` overrides the choice."""
    if name := os.environ.get("SCAN_DEVICE"):
        if name.partition(":")[0] not in ("cpu", "cuda", "mps"):
            raise ScanError(f"SCAN_DEVICE is “{name}”; it should be cpu, cuda or mps.")
        return torch.device(name)
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        return device if _can_run_kernels(device) else torch.device("cpu")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def _can_run_kernels(device: torch.device) -> bool:
    """torch reports a card as available even when it ships no kernels for the card's architecture."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        logging.getLogger(__name__).warning(
            "The graphics card cannot run torch %s, so SCAN uses the CPU: %s",
            torch.__version__,
            str(error).partition("\n")[0],
        )
        return False
    return True


def select_precision(device: torch.device) -> Precision:
    """Return the fastest floating-point precision on `device`. `SCAN_PRECISION` overrides it, unless it is int8."""
    if (name := get_requested_precision()) and name in DTYPES:
        return name
    return "fp16" if device.type != "cpu" else "bf16" if cpu_has_bf16() else "fp32"


def get_device_lock(device: torch.device) -> AbstractContextManager[object]:
    """Hold it while `device` is in use. MPS aborts the process if two threads submit work at once."""
    return _MPS_LOCK if device.type == "mps" else nullcontext()


def cpu_has_bf16() -> bool:
    # The second test detects when torch is restricted to older instructions.
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"graphics card ({torch.cuda.get_device_name(device)}, CUDA)"
    return "Apple graphics (MPS)" if device.type == "mps" else CPU_DESCRIPTION


def is_out_of_memory(error: RuntimeError) -> bool:
    # MPS raises a plain RuntimeError, "MPS backend out of memory".
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
