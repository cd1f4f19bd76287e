"""Choosing between OpenVINO and torch without importing either, which for torch takes over a second."""

import ctypes
import os
import platform
import sys
from pathlib import Path
from types import ModuleType
from typing import cast

from scan_core.errors import ScanError
from scan_core.models.encoders.precision import get_requested_precision
lazy from scan_core.models.encoders.device import select_device


def should_use_int8() -> bool:
    """Return whether SigLIP's vision tower runs in int8 through OpenVINO. That is the default on an x86-64 CPU."""
    is_supported, precision = platform.machine() in ("x86_64", "AMD64"), get_requested_precision()
    if precision == "int8" and not is_supported:
        raise ScanError(f"SCAN_PRECISION is “int8”, which needs an x86-64 processor, not {platform.machine()}.")
    if precision or not is_supported:
        return precision == "int8"
    device_name = os.environ.get("SCAN_DEVICE")
    return device_name == "cpu" or not (device_name or _has_gpu_driver()) or select_device().type == "cpu"


def import_openvino() -> ModuleType:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Importing the package would otherwise send a usage event.
    import openvino

    return cast(ModuleType, openvino)


def _has_gpu_driver() -> bool:
    """Return whether CUDA's or ROCm's driver is installed. Without one, torch would find no device."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()
    return True
