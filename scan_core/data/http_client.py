"""HTTP GET requests with retries and a limit on the response size."""

from http import HTTPStatus

import httpx
from httpx_retries import Retry, RetryTransport

from scan_core.errors import ScanError

MAX_RESPONSE_BYTES = 100_000_000
TIMEOUT = httpx.Timeout(30, connect=10)
# A failure to connect is not retried, so that a computer without a network reports it immediately.
RETRY = Retry(
    total=5,
    backoff_factor=0.5,
    max_backoff_wait=30,
    status_forcelist=[HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600)],
    retry_on_exceptions=[httpx.ReadTimeout, httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError],
)


class RetryingClient(httpx.BaseTransport):
    """Wraps a default `httpx.Client` in a `RetryTransport`.

    The usual nesting, `Client(transport=RetryTransport())`, ignores `HTTPS_PROXY` and does not retry a truncated body.
    """

    def __init__(self, base_url: str) -> None:
        self._client = httpx.Client(base_url=base_url, timeout=TIMEOUT, follow_redirects=True)

    def get(self, url: str) -> httpx.Response:
        """Return the last attempt's response, whatever its status."""
        return RetryTransport(self, RETRY).handle_request(self._client.build_request("GET", url))

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Make one attempt, and read the whole body."""
        content = bytearray()
        with self._client.stream(request.method, request.url) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_RESPONSE_BYTES:
                    raise ScanError(f"The response from {request.url} exceeds {MAX_RESPONSE_BYTES:,} bytes.")
        headers = {"Retry-After": response.headers.get("Retry-After", "")}
        return httpx.Response(response.status_code, headers=headers, content=bytes(content))

    def close(self) -> None:
        self._client.close()
