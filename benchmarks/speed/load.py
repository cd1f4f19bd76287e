"""A demo with 30 visitors who teach and classify for ten minutes, and with one who imports 500 photos."""

import html
import itertools
import random
import re
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from app.web.sessions import GRACE_SECONDS
from benchmarks.page_client import PageClient
from benchmarks.results import parse_arguments
from benchmarks.serving import Server, start_server
from benchmarks.speed.inputs import Inputs, create_inputs
from benchmarks.speed.timing import read_memory_gb

VISITOR_COUNT = 30
WAVE_COUNT, WAVE_SECONDS = 5, 120
MEAN_PAUSE_SECONDS = 20.0
_STEPS_PER_TEACHING = 4


@dataclass(frozen=True)
class Outcome:
    seconds: float
    error: str
    is_crossed: bool
    """Whether the visitor was shown another one's text, or could fetch another one's picture."""


class Visitor:
    """Every file name and condition name that it sends contains its `number`."""

    def __init__(self, url: str, number: int, picture_urls: dict[int, str]) -> None:
        """`picture_urls` is shared by all visitors, and holds the latest picture of each."""
        self.client, self.number, self.picture_urls = PageClient(url), number, picture_urls

    def teach_photo(self, step: int, content: bytes) -> str:
        """Return the error, or ""."""
        self.client.run_action("conditions.add_pending_photos", {f"visitor{self.number}-{step}.jpg": content})
        self.client.fill_fields("conditions", taught_name=f"visitor{self.number}-{step % 8}", taught_serious="no")
        notice = self.client.run_action("conditions.teach")
        return "" if notice.text.startswith("Added 1") else f"Not taught: {notice.text}"

    def classify_photo(self, step: int, content: bytes) -> str:
        """Classify, and fetch the pictures as a browser would. Return the error, or ""."""
        file_name = f"visitor{self.number}-{step}.jpg"
        notice = self.client.run_action("classify.open_photos", {file_name: content})
        photos, result = self.client.values["classify-photos"], self.client.values["classify-result"]
        if notice.is_error or file_name not in photos:
            return f"Not classified: {notice.text}"
        urls = [html.unescape(url) for url in re.findall(r'src="(scan/[^"]+)"', photos + result)]
        for url in urls:
            self.client.get(url).raise_for_status()
        self.picture_urls[self.number] = urls[0]
        return ""

    def detect_crossing(self, generator: random.Random) -> bool:
        numbers = {int(number) for number in re.findall(r"visitor(\d+)-", str(self.client.values))}
        other_urls = [url for number, url in self.picture_urls.copy().items() if number != self.number]
        can_fetch = bool(other_urls) and self.client.get(generator.choice(other_urls)).is_success
        return can_fetch or bool(numbers - {self.number})


def simulate_visit(
    url: str, photos: Sequence[Path], mean_pause: float, picture_urls: dict[int, str], number: int
) -> list[Outcome]:
    generator, deadline = random.Random(number), time.monotonic() + WAVE_SECONDS
    time.sleep(generator.uniform(0, mean_pause))
    visitor, outcomes = Visitor(url, number, picture_urls), []
    for step, photo in enumerate(generator.sample(photos, len(photos))):
        run_step = visitor.classify_photo if (step + number) % _STEPS_PER_TEACHING else visitor.teach_photo
        started = time.perf_counter()
        try:
            error = run_step(step, photo.read_bytes())
        except httpx.HTTPError as http_error:
            error = str(http_error)
        outcomes.append(Outcome(time.perf_counter() - started, error, visitor.detect_crossing(generator)))
        time.sleep(max(0, min(generator.uniform(0, 2 * mean_pause), deadline - time.monotonic())))
        if time.monotonic() >= deadline:
            break
    visitor.client.post(f"{visitor.client.page_url}close")
    visitor.client.close()
    return outcomes


def measure_visitors(server: Server, photos: Sequence[Path], mean_pause: float = MEAN_PAUSE_SECONDS) -> dict[str, Any]:
    """Run the waves. Memory is read when each wave ends, and again once its sessions have expired."""
    # The API creates no session, so the warm-up takes none of the demo's visitor slots.
    files = {"photos": photos[0].read_bytes()}
    httpx.post(f"{server.url}api/v1/classify", files=files, timeout=600, trust_env=False).raise_for_status()
    outcomes: list[Outcome] = []
    resting_memory, loaded_memory = [read_memory_gb(server.process.pid)], []
    with ThreadPoolExecutor(VISITOR_COUNT) as pool:
        for numbers in itertools.batched(range(WAVE_COUNT * VISITOR_COUNT), VISITOR_COUNT, strict=True):
            visits = pool.map(partial(simulate_visit, server.url, photos, mean_pause, {}), numbers)
            outcomes += itertools.chain.from_iterable(visits)
            loaded_memory.append(read_memory_gb(server.process.pid))
            time.sleep(GRACE_SECONDS + 15)
            resting_memory.append(read_memory_gb(server.process.pid))
    durations, errors = [outcome.seconds for outcome in outcomes], [o.error for o in outcomes if o.error]
    return {
        "requests": len(outcomes),
        "errors": len(errors),
        "error messages": sorted(set(errors))[:10],
        "crossed": sum(outcome.is_crossed for outcome in outcomes),
        "median": statistics.median(durations),
        "slowest twentieth": statistics.quantiles(durations, n=20)[-1],
        "loaded memory": loaded_memory,
        "resting memory": resting_memory,
        "peak memory": read_memory_gb(server.process.pid, peak=True),
    }


def measure_import_delay(url: str, photos: Sequence[Path]) -> dict[str, float]:
    """Measure how much longer a classification takes while another visitor imports `photos`."""
    importer, other = PageClient(url), PageClient(url)
    files = {f"all/Imported {index % 5}/{index}.jpg": path.read_bytes() for index, path in enumerate(photos)}

    def import_photos() -> str:
        importer.run_action("conditions.open_link", view="import")
        importer.run_action("conditions.open_source", files)
        plan_id = re.findall(r'"plan": "(.+?)"', html.unescape(importer.values["conditions-plan"]))[0]
        return importer.run_action("conditions.confirm_import", plan=plan_id).text

    def time_classification() -> float:
        time.sleep(1)  # Keeps within the demo's rate limit.
        started = time.perf_counter()
        notice = other.run_action("classify.open_photos", {"a.jpg": photos[0].read_bytes()})
        if notice.is_error:
            raise RuntimeError(notice.text)
        return time.perf_counter() - started

    baseline, durations = statistics.median(time_classification() for _ in range(5)), []
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(import_photos)
        while not future.done():
            durations.append(time_classification())
    if not future.result().startswith("Added"):
        raise RuntimeError(future.result())
    return {"median delay": statistics.median(durations) - baseline, "worst delay": max(durations) - baseline}


def measure_demo_load(inputs: Inputs) -> dict[str, Any]:
    photos = inputs.list_small_photos(500)
    with start_server("--demo", SCAN_ISIC_API="no-archive:") as server:
        return measure_visitors(server, photos) | measure_import_delay(server.url, photos)


if __name__ == "__main__":
    data_directory, results = parse_arguments("load", __doc__)
    with create_inputs(data_directory) as inputs:
        results.measure("demo", measure_demo_load, inputs)
