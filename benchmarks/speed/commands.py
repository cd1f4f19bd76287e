"""The command line: whole processes, from start to exit."""

import statistics
import subprocess
import time

from benchmarks.serving import SCAN
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import read_memory_gb

ROUND_COUNT = 3
TIMEOUT_SECONDS = 60


def measure_command(*arguments: object) -> dict[str, float]:
    """Return the median duration of `scan ARGUMENTS`, and its highest peak memory."""
    command, durations, peak_memory = [*SCAN, *map(str, arguments)], [], 0.0
    for _ in range(ROUND_COUNT):
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            # The child's ru_maxrss would include the peak of this process, which forked it.
            while process.poll() is None:
                peak_memory = max(peak_memory, read_memory_gb(process.pid, peak=True))
                if time.perf_counter() - start_time > TIMEOUT_SECONDS:
                    process.kill()
                    raise subprocess.TimeoutExpired(command, TIMEOUT_SECONDS)
                time.sleep(0.01)
        durations.append(time.perf_counter() - start_time)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": statistics.median(durations), "peak memory": peak_memory}


def measure_classify(inputs: Inputs) -> dict[str, float]:
    return measure_command("classify", inputs.large_photos[0], "--library", inputs.copy_small_library())
