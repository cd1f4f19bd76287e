"""The progress callback of long-running functions."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the task's description, the completed count and the total count."""


def ignore_progress(task: str, done: int, total: int) -> None:
    """The default callback, which does nothing."""
