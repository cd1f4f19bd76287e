"""A sliding-window rate limiter."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable

from cachetools import TTLCache

WINDOW_SECONDS = 60
_MAX_KEYS = 100_000


class RateLimiter:
    """Allows each key `limit` events in any `WINDOW_SECONDS`."""

    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit, self._clock = limit, clock
        self._timestamps: TTLCache[Hashable, deque[float]] = TTLCache(_MAX_KEYS, WINDOW_SECONDS, clock)
        self._lock = threading.Lock()

    def is_exceeded(self, key: Hashable) -> bool:
        with self._lock:
            timestamps = self._timestamps.get(key, deque())
            return len(timestamps) == self.limit and self._clock() - timestamps[0] < WINDOW_SECONDS

    def record_event(self, key: Hashable) -> None:
        with self._lock:
            timestamps = self._timestamps.get(key, deque(maxlen=self.limit))
            timestamps.append(self._clock())
            self._timestamps[key] = timestamps
