"""Measuring wall-clock time and resident memory."""

import re
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path


def measure_seconds[**P](function: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> float:
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


def measure_median_seconds[T](function: Callable[[T], object], arguments: Iterable[T]) -> float:
    """Call `function` once with each of `arguments`, and return the median duration."""
    return statistics.median(measure_seconds(function, argument) for argument in arguments)


def read_memory_gb(process_id: int, peak: bool = False) -> float:
    """Return the resident set size, which includes shared libraries, or 0 for a zombie process. Linux only."""
    match = re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return int(match[1]) * 1024 / 1e9 if match else 0
