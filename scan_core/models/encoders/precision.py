"""The precision setting and the CPU's description, which both runtimes share."""

import os
from typing import Literal, cast, get_args

from scan_core.errors import ScanError

Precision = Literal["fp32", "bf16", "fp16", "int8"]
CPU_DESCRIPTION = "processor (CPU)"


def get_requested_precision() -> Precision | None:
    name = os.environ.get("SCAN_PRECISION") or None
    if name and name not in get_args(Precision):
        raise ScanError(f"SCAN_PRECISION is “{name}”; it should be one of {', '.join(get_args(Precision))}.")
    return cast(Precision | None, name)
