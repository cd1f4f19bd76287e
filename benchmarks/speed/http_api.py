"""The HTTP API, over loopback."""

from contextlib import closing
from pathlib import Path

from benchmarks.serving import HttpSession, start_server
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import measure_median_seconds
from scan_core.taxonomy import load_conditions

REQUEST_COUNT = 3


def measure_http_api(inputs: Inputs) -> dict[str, float]:
    """Return the median seconds per request, each with one photo."""
    small_paths, large_paths = inputs.list_small_photos(REQUEST_COUNT), inputs.large_photos
    with start_server("--library", inputs.copy_small_library()) as server, closing(HttpSession(server.url)) as client:

        def post_photo(endpoint: str, path: Path, **fields: str) -> None:
            files = {"photos": (path.name, path.read_bytes())}
            response = client.post(f"api/v1/{endpoint}", files=files, data=fields).raise_for_status()
            if endpoint == "classify" and not response.json()[0].get("ranking"):
                raise RuntimeError(f"The API returned no ranking for {path.name}: {response.text}")

        def measure_requests(endpoint: str, paths: list[Path], **fields: str) -> float:
            return measure_median_seconds(lambda path: post_photo(endpoint, path, **fields), paths)

        post_photo("classify", large_paths[0])  # Waits for the encoder to load.
        return {
            "classify small": measure_requests("classify", small_paths, force="true"),
            "classify large": measure_requests("classify", large_paths[:REQUEST_COUNT]),
            "save case": measure_requests("cases", large_paths[:REQUEST_COUNT]),
            "teach": measure_requests("teach", large_paths[-REQUEST_COUNT:], condition=load_conditions()[0].name),
        }
