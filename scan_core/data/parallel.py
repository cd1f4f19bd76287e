"""Parallel photo decoding with a bounded number of results in memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from scan_core.errors import PhotoError

WORKER_COUNT = min(16, os.process_cpu_count() or 1)


def map_photos[T, R](function: Callable[[T], R], items: Iterable[T], buffer_size: int = 8) -> Iterator[R | PhotoError]:
    """Yield `function(item)`, or the `PhotoError` that it raises, in order and at most `buffer_size` items ahead."""

    def catch_photo_error(item: T) -> R | PhotoError:
        try:
            return function(item)
        except PhotoError as error:
            return PhotoError(str(error))  # Drop the traceback, which references the file's bytes.

    with ThreadPoolExecutor(WORKER_COUNT, "decoder") as executor:
        yield from executor.map(catch_photo_error, items, buffersize=buffer_size)
