"""`scan train` in a subprocess, so that the page keeps classifying."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scan_core.data.files import PhotoFile
from scan_core.models.selection import get_models_directory
from scan_core.progress import Progress

_ERROR_LINE_COUNT = 3
_NAME_FORMAT, _NAME_PATTERN = "%Y-%m-%d %H.%M.%S", "????-??-?? ??.??.??"
_NICENESS = 15


class TrainingJob:
    """Trains on a path or on uploaded files. The model's directory is removed unless training completes.

    Uploaded files are kept in the directory as `photos.zip`, for the model's map.
    """

    def __init__(
        self, source: Path | Mapping[str, PhotoFile], epochs: int, progress: Progress, adapt: bool = False
    ) -> None:
        self.directory = get_models_directory() / datetime.now().strftime(_NAME_FORMAT)
        self.task, self.fraction, self.seconds_left = "Starting", 0.0, 0.0
        self.error, self._is_cancelled = "", False
        self.directory.mkdir(mode=0o700, parents=True)
        self._lock = _create_lock(self.directory)
        self._lock.acquire()
        try:
            path = source if isinstance(source, Path) else _write_zip(source, self.directory, progress)
            self._process = _start_process(path, self.directory, epochs, adapt)
        except BaseException:
            self._remove_directory()
            raise
        atexit.register(self.cancel)
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    @property
    def is_running(self) -> bool:
        return self._reader.is_alive()

    def cancel(self) -> None:
        if self._process.poll() is None:
            self._is_cancelled = True
            self._process.kill()
        self._reader.join()

    def _read_output(self) -> None:
        assert self._process.stdout is not None
        messages, started_at = [], time.monotonic()
        with self._process.stdout as lines:
            for line in lines:
                if not (line.startswith('{"task"') and line.endswith("}\n")):
                    messages.append(line.strip())
                    continue
                step = json.loads(line)
                if step["task"] != self.task:
                    started_at = time.monotonic()
                self.task, self.fraction = step["task"], step["done"] / max(step["total"], 1)
                self.seconds_left = (time.monotonic() - started_at) * (1 / self.fraction - 1) if self.fraction else 0
        if self._process.wait() == 0:
            self._lock.release()
        else:
            self.error = "" if self._is_cancelled else " ".join(messages[-_ERROR_LINE_COUNT:]) or "Training stopped."
            self._remove_directory()

    def _remove_directory(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
        self._lock.release()


def _create_lock(directory: Path) -> FileLock:
    """The lock is held while `directory` is being trained. The operating system releases it after a crash."""
    return FileLock(directory.with_name(f".{directory.name}.lock"), timeout=0, thread_local=False)


def _write_zip(files: Mapping[str, PhotoFile], directory: Path, progress: Progress) -> Path:
    with zipfile.ZipFile(directory / "photos.zip", "w") as archive:
        for done, (path, file) in enumerate(files.items(), 1):
            archive.writestr(path, file.read())
            progress("Copying photos", done, len(files))
    return directory / "photos.zip"


def _start_process(source: Path, directory: Path, epochs: int, adapt: bool) -> subprocess.Popen[str]:
    options = ["--json-progress", f"--epochs={epochs}", f"--out={directory}", *(["--adapt"] if adapt else [])]
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "PYTHONUTF8": "1",
        "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 2) // 2)),
    }
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "app", "train", *options, "--", str(source)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=environment,
    )
    if sys.platform != "win32":
        os.setpriority(os.PRIO_PROCESS, process.pid, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))
    return process


def list_trained_models() -> dict[str, Path]:
    """Return the directories of the completed models by name, newest first."""
    summaries = sorted(get_models_directory().glob("*/summary.json"), reverse=True)
    return {summary.parent.name: summary.parent for summary in summaries}


def remove_incomplete_models() -> None:
    """Remove what a killed server left of its training runs, the uploaded photos included."""
    for directory in get_models_directory().glob(_NAME_PATTERN):
        if not (directory / "summary.json").exists():
            with suppress(Timeout), _create_lock(directory):
                shutil.rmtree(directory, ignore_errors=True)


def read_history(directory: Path) -> list[dict[str, Any]]:
    """Return the epochs' records. The trainer may be appending to the last line, which is then left out."""
    try:
        return [json.loads(line) for line in (directory / "history.jsonl").read_bytes().split(b"\n")[:-1]]
    except FileNotFoundError:
        return []
