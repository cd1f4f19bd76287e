"""The page, in a headless browser that shares the server's cores."""

import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Page

from benchmarks.serving import Server, launch_chromium, start_server
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import measure_seconds, read_memory_gb
from scan_core.taxonomy import load_conditions

START_COUNT = 3
LABEL_PHOTO_COUNT = 24
TIMEOUT_SECONDS = 60

_FILE_INPUT = "#classify-start [data-drop] input[multiple]"
_LABEL_INPUT = "#tab-label [data-drop] input[multiple]"
_IS_IDLE = "document.body?.ariaBusy === 'false' && !document.querySelector('[data-busy-tab], .sending')"
_ACCEPTS_PHOTO = f"document.querySelector('{_FILE_INPUT}')"
_SHOWS_RESULT = """(name) => {
    const photo = document.querySelector("#classify-photos img");
    const evidence = [...document.querySelectorAll("#classify-result .ranking > li:first-child img")];
    return photo?.alt === name && photo.naturalWidth && document.querySelector("#classify-result [data-reveal]")
        && evidence.every((image) => image.complete || !image.checkVisibility());
}"""


@dataclass(frozen=True)
class RunningApp:
    page: Page
    server: Server
    start_seconds: float
    """From the command to a page that accepts a photo."""

    def wait_until(self, expression: str, argument: object = None) -> None:
        self.page.wait_for_function(expression, arg=argument, polling=10)

    def measure_classification(self, path: Path) -> float:
        """Return the seconds until the photo, the ranking and the first condition's evidence are on screen."""
        start_time = time.perf_counter()
        self.page.set_input_files(_FILE_INPUT, path)
        self.wait_until(_SHOWS_RESULT, path.name)
        duration = time.perf_counter() - start_time
        if not self.page.locator("#classify-result .ranking > li").count():
            raise RuntimeError(f"The page shows no ranking for {path.name}: {self.page.inner_text('#classify-result')}")
        self.wait_until(_IS_IDLE)
        return duration

    def measure_case_exit(self, button_name: str) -> float:
        """Click the button that saves or discards the open case, and return the seconds until the next can start."""
        button = self.page.get_by_role("button", name=button_name, exact=True).element_handle()
        return measure_seconds(button.dispatch_event, "click") + measure_seconds(self.wait_until, _ACCEPTS_PHOTO)

    def measure_tab(self, name: str, is_drawn: str) -> float:
        """Select a tab, and return the seconds until the JavaScript expression `is_drawn` holds."""
        button = self.page.locator(f"[role=tab][data-tab-id={name}]").element_handle()
        duration = measure_seconds(button.dispatch_event, "click") + measure_seconds(self.wait_until, is_drawn)
        self.wait_until(_IS_IDLE)
        return duration

    def measure_labelling(self, paths: Sequence[Path]) -> float:
        """Return the seconds per photo until the Label tab shows its suggestions."""
        self.measure_tab("label", f"document.querySelector('{_LABEL_INPUT}')")
        duration = measure_seconds(self.page.set_input_files, _LABEL_INPUT, paths)
        is_shown = f"document.querySelectorAll('#tab-label figure').length === {len(paths)}"
        return (duration + measure_seconds(self.wait_until, is_shown)) / len(paths)

    def discard_case(self) -> None:
        self.measure_case_exit("Next case, without saving")
        self.wait_until(_IS_IDLE)


@contextmanager
def start_app(library_path: Path) -> Iterator[RunningApp]:
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        start_time = time.perf_counter()
        with start_server("--library", library_path) as server:
            page.goto(server.url, wait_until="commit")
            page.wait_for_function(f"document.querySelector('[data-page]') && {_ACCEPTS_PHOTO}", polling=10)
            yield RunningApp(page, server, time.perf_counter() - start_time)


def measure_start(inputs: Inputs) -> dict[str, float]:
    durations = []
    for _ in range(START_COUNT):
        with start_app(inputs.copy_small_library()) as app:
            durations.append(app.start_seconds)
    return {"seconds": statistics.median(durations)}


def measure_page(inputs: Inputs, synthetic_photo_count: int | None = None) -> dict[str, float]:
    """Classify and save 12 MP photos, then open the other tabs, with the small library or a synthetic one."""
    first_path, *paths = inputs.large_photos
    library_path = (
        inputs.get_synthetic_library(synthetic_photo_count) if synthetic_photo_count else inputs.copy_small_library()
    )
    with start_app(library_path) as app:
        entry = {"first result": app.start_seconds + app.measure_classification(first_path)}
        durations = []
        for path in paths:
            app.discard_case()
            durations.append(app.measure_classification(path))
        entry |= {"classify": statistics.median(durations), "memory": read_memory_gb(app.server.process.pid)}
        entry |= _measure_saving(app, [first_path, *paths][:3])
        entry["conditions"] = app.measure_tab("conditions", "document.querySelector('#condition-list li')")
        entry["label"] = app.measure_labelling(inputs.list_small_photos(300)[-LABEL_PHOTO_COUNT:])
        entry["map"] = app.measure_tab("map", "document.getElementById('skin-map')?.map?.overlay.scene")
        return entry | {"peak memory": read_memory_gb(app.server.process.pid, peak=True)}


def _measure_saving(app: RunningApp, paths: Sequence[Path]) -> dict[str, float]:
    """For each of `paths`, save the open case with a diagnosis, which teaches it, and classify the path at once."""
    save_durations, classify_durations = [], []
    for path in paths:
        field = app.page.get_by_label("Diagnosis, if known", exact=True).filter(visible=True)
        field.fill(load_conditions()[0].name)
        field.blur()
        app.page.wait_for_timeout(300)  # The field's own event must not count towards the save.
        app.wait_until(_IS_IDLE)
        save_durations.append(app.measure_case_exit("Save case"))
        classify_durations.append(app.measure_classification(path))
    return {
        "save case": statistics.median(save_durations),
        "classify after saving": statistics.median(classify_durations),
    }
