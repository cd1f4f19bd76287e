"""Returning freed memory to the operating system."""

import ctypes
import gc
import platform


def release_memory() -> None:
    """glibc retains memory freed in per-thread arenas, so a server's resident size would stay at its peak."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
