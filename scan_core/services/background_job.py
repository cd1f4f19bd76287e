"""A cancellable function that runs on a background thread and can be started again."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from scan_core.errors import ScanError
from scan_core.progress import Progress

_LOGGER = logging.getLogger(__name__)
_POLL_INTERVAL_SECONDS = 0.25


class JobState(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    CANCELLED = "cancelled"
    FAILED = "failed"
    FINISHED = "finished"


@dataclass
class JobStatus:
    """The status of one run."""

    state: JobState = JobState.IDLE
    done: int = 0
    total: int = 0
    error: str = ""
    stopped: threading.Event = field(default_factory=threading.Event, repr=False)
    """Set when the run's thread has returned, which can be after it was cancelled."""


class _CancelledError(Exception):
    pass


class BackgroundJob:
    """Runs `function(progress)`. After `cancel`, the next call to `progress` raises and so ends the run."""

    def __init__(self, function: Callable[[Progress], object]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self.status = JobStatus()

    def start(self) -> None:
        """Start a run, unless one is in progress."""
        with self._lock:
            if self.status.state is not JobState.RUNNING:
                self.status = JobStatus(JobState.RUNNING, self.status.done, self.status.total)
                threading.Thread(target=self._run, args=(self.status,), daemon=True).start()

    def cancel(self) -> None:
        self._set_final_state(self.status, JobState.CANCELLED)

    def wait(self, task: str, progress: Progress) -> JobStatus:
        """Block until the current run has stopped, relaying its progress under the name `task`."""
        status = self.status
        while status.state is JobState.RUNNING and not status.stopped.wait(_POLL_INTERVAL_SECONDS):
            progress(task, status.done, max(status.total, 1))
        return status

    def _run(self, status: JobStatus) -> None:
        def report_progress(task: str, done: int, total: int) -> None:
            if status.state is JobState.CANCELLED:
                raise _CancelledError
            status.done, status.total = done, total

        try:
            self._function(report_progress)
            self._set_final_state(status, JobState.FINISHED)
        except Exception as error:
            if not isinstance(error, ScanError | OSError | _CancelledError):
                _LOGGER.exception("Background job failed")
            self._set_final_state(status, JobState.FAILED, str(error))
        finally:
            status.stopped.set()

    def _set_final_state(self, status: JobStatus, state: JobState, error: str = "") -> None:
        with self._lock:
            if status.state is JobState.RUNNING:
                status.error, status.state = error, state
