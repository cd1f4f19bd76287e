"""Actions that run in a thread while the page polls for their progress.

Gradio's own queue is not used: when its event stream breaks, Gradio reloads the page and typed text is lost.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from scan_core.progress import Progress


class JobProgress(NamedTuple):
    task: str
    done: int
    total: int


class JobQueue[Outcome = Any]:
    """Runs jobs one at a time, in the order of submission."""

    def __init__(self) -> None:
        self.progress: JobProgress | None = None
        self._futures: deque[Future[Outcome]] = deque()

    @property
    def is_busy(self) -> bool:
        """Whether any outcome has not been taken yet."""
        return bool(self._futures)

    def submit(self, job: Callable[[Progress], Outcome]) -> None:
        """`job` must not raise. The thread is a daemon, so that a long import does not block shutdown."""
        predecessors, future = list(self._futures), Future[Outcome]()

        def report_progress(task: str, done: int, total: int) -> None:
            self.progress = JobProgress(task, done, total)

        def run_job() -> None:
            wait(predecessors)
            outcome = job(report_progress)
            self.progress = None
            future.set_result(outcome)

        self._futures.append(future)
        threading.Thread(target=run_job, daemon=True).start()

    def take_outcome(self, timeout: float) -> Outcome | None:
        """Remove and return the oldest job's outcome, or return None if there is none within `timeout` seconds."""
        if self._futures and wait([self._futures[0]], timeout).done:
            return self._futures.popleft().result()
        return None
