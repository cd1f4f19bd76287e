"""A benchmark's result file. Each entry is saved as soon as it is measured, so an interrupted run resumes."""

import argparse
import json
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy import torch

from scan_core.paths import write_atomically
lazy from scan_core.models.encoders.device import cpu_has_bf16

RESULTS_DIRECTORY = Path(__file__).with_name("results")


class Results:
    def __init__(self, name: str, rerun_pattern: str | None = None) -> None:
        """Entries whose key matches the regular expression `rerun_pattern` are measured again."""
        self.path, self.rerun_pattern = RESULTS_DIRECTORY / f"{name}.json", rerun_pattern
        self.entries: dict[str, Any] = json.loads(self.path.read_bytes()) if self.path.exists() else {}

    def is_pending(self, key: str) -> bool:
        return key not in self.entries or bool(self.rerun_pattern and re.search(self.rerun_pattern, key))

    def measure(self, key: str, function: Callable[..., Any], *arguments: Any) -> None:
        if self.is_pending(key):
            self.save_entry(key, function(*arguments))

    def save_entry(self, key: str, value: Any) -> None:
        self.entries[key] = json.loads(json.dumps(value, default=float), parse_float=lambda x: round(float(x), 4))
        self.entries["machine"] = describe_machine()
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(self.entries[name])}" for name in sorted(self.entries))
        write_atomically(self.path, f"{{\n{lines}\n}}\n".encode())
        print(key, json.dumps(self.entries[key])[:600], flush=True)


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory that holds one subdirectory for each data set")
    parser.add_argument("--again", metavar="REGEX", help="measure the entries whose key matches again; '.' for all")
    return parser


def parse_arguments(name: str, description: str | None) -> tuple[Path, Results]:
    """The data directory given on the command line, and the result file `name`."""
    arguments = create_parser(description).parse_args()
    return arguments.data, Results(name, arguments.again)


def describe_machine() -> str:
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.processor()
    instructions = torch.backends.cpu.get_cpu_capability() + " with BF16" * cpu_has_bf16()
    return f"{name} ({instructions}), {os.cpu_count()} cores, torch {torch.__version__.partition('+')[0]}"
