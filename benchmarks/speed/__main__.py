"""Measure the entries that results/speed.json lacks, on an idle Linux machine: python -m benchmarks.speed DATA"""

import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.results import Results, create_parser
from benchmarks.speed import baseline, commands, encoder, http_api, page, python_api
from benchmarks.speed.inputs import Inputs, create_inputs

type Entries = dict[str, Callable[[], object]]


def build_entries(inputs: Inputs) -> Entries:
    """Return the function that measures each entry, most important first."""
    return {
        "encoder": partial(encoder.measure_encoder, inputs),
        "download": encoder.measure_download,
        "command/classify": partial(commands.measure_classify, inputs),
        "start": partial(page.measure_start, inputs),
        "page/small": partial(page.measure_page, inputs),
        "library/1000": partial(python_api.measure_library, inputs, 1_000),
        "library/10000": partial(python_api.measure_library, inputs, 10_000),
        # This entry adds to the synthetic library, so it follows library/10000.
        "page/10000": partial(page.measure_page, inputs, 10_000),
        "python": partial(python_api.measure_calls, inputs),
        "command/help": partial(commands.measure_command, "--help"),
        "api": partial(http_api.measure_http_api, inputs),
        "command/evaluate": lambda: commands.measure_command(
            "evaluate", inputs.small_source, "--shot=1", "--queries=4"
        ),
        "command/map": partial(commands.measure_command, "map", "--out", inputs.work_directory / "map.html"),
        "cases/1000": partial(python_api.measure_cases, inputs, 1_000),
        "cases/10000": partial(python_api.measure_cases, inputs, 10_000),
        "library/100000": partial(python_api.measure_library, inputs, 100_000),
    }


def measure_entries(entries: Entries, results: Results) -> list[str]:
    """Measure and save each pending entry, and return the keys of those that raised an exception."""
    failed_keys = []
    for key, function in entries.items():
        try:
            results.measure(key, function)
        except Exception:
            print(f"{key} failed:\n{traceback.format_exc()}", file=sys.stderr)
            failed_keys.append(key)
    return failed_keys


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--baseline",
        nargs=2,
        type=Path,
        metavar=("CHECKOUT", "PYTHON"),
        help="also measure SCAN 0.1.0 in the directory CHECKOUT, with an interpreter that has its requirements",
    )
    arguments = parser.parse_args()
    with create_inputs(arguments.data) as inputs:
        entries = build_entries(inputs)
        if arguments.baseline:
            entries["baseline"] = partial(baseline.measure_baseline, inputs, *arguments.baseline)
        if failed_keys := measure_entries(entries, Results("speed", arguments.again)):
            raise SystemExit(f"These entries failed: {', '.join(failed_keys)}")


if __name__ == "__main__":
    main()
