"""The rows of the targets table for SCAN 0.1.0 (commit 0b7fe18), timed with that checkout's own benchmark code."""

import json
import os
import subprocess
from pathlib import Path

from benchmarks.speed.inputs import Inputs

# The names are those of 0.1.0. Its photos and libraries are made as today's are, but are not the same files.
_SCRIPT = """
import json, statistics, sys
from pathlib import Path
from benchmarks.speed import commands, page
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import median_seconds, memory, seconds
from scan_core import Clinic
from scan_core.clinic.checking import check_library
from scan_core.encoders.hub import DEFAULT_ENCODER, encoder_folder

inputs, entry, starts, durations = Inputs(Path(sys.argv[1]), Path(sys.argv[2])), {}, [], []
photos = inputs.large_photos()
entry["command"] = commands.command("classify", photos[0], "--library", inputs.small_library(), rounds=3)[0]
for index in range(3):
    with page.opened("--library", inputs.small_library()) as (tab, server, start_seconds):
        starts.append(start_seconds)
        if index == 0:
            page.classify(tab, photos[0])
            page.until(tab, "window.Plotly")
            entry["classify"] = median_seconds(lambda path: page.classify(tab, path), photos[1:6])
            entry["memory"] = memory(server.process.pid)
clinic = Clinic.open(inputs.large_library())
clinic.answerer()
entry["check"] = seconds(check_library, clinic)
with page.opened("--library", inputs.large_library()) as (tab, _, _):
    page.classify(tab, photos[0])
    page.until(tab, "window.Plotly")
    for path in photos[1:4]:
        tab.fill("#record-name", "Condition 7")
        page.press(tab, "Add to the library", ".narrow > .drop")
        durations.append(seconds(page.classify, tab, path))
entry["download"] = sum(path.stat().st_size for path in encoder_folder(DEFAULT_ENCODER).iterdir()) / 1e9
print(json.dumps(entry | {"start": statistics.median(starts), "classify after saving": statistics.median(durations)}))
"""


def measure_baseline(inputs: Inputs, checkout: Path, python: Path) -> dict[str, float]:
    """`python` needs the checkout's requirements and Playwright."""
    directory = inputs.work_directory / "baseline"
    directory.mkdir()
    environment = os.environ | {"SCAN_HOME": f"{directory}/home", "SCAN_CACHE": f"{directory}/cache"}
    command = [str(python.absolute()), "-c", _SCRIPT, str(inputs.data_directory), str(directory)]
    output = subprocess.check_output(command, cwd=checkout, env=environment)
    return dict(json.loads(output.splitlines()[-1]))
