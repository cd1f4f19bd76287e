"""Loopback servers that replace external services."""

import json
import re
import threading
import zlib
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.synthetic_images import PATTERNS, draw_skin, encode_image

EXAMPLE_DIAGNOSES = ("Blue nevus", "Dermatofibroma")
IMAGE_TYPES = ("clinical: close-up", "dermoscopic")


@contextmanager
def run_fake_server(handler):
    """Yield a server with its `url`, the `requests` that it has answered, and a queue of `statuses` to answer with."""

    class RecordingHandler(handler):
        def log_request(self, *_):
            self.server.requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.url, server.requests, server.statuses = f"http://127.0.0.1:{server.server_port}/", [], []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@cache
def create_jpeg(pattern_index, seed):
    return encode_image(draw_skin(list(PATTERNS.values())[pattern_index], seed, (160, 120)))


class FakeIsicArchive(BaseHTTPRequestHandler):
    """The ISIC Archive's API. Every id exists, and is licensed CC-BY-NC if it is divisible by 3.

    Searches find `ISIC_9999DLT`: diagnosis D of `EXAMPLE_DIAGNOSES`, lesion L, image type T of `IMAGE_TYPES`.
    """

    page_size = 4

    def do_GET(self):
        url, status = urlsplit(self.path), self.server.statuses.pop(0) if self.server.statuses else 200
        name = url.path.strip("/").rsplit("/", 1)[-1]
        if name.endswith(".jpg"):
            content = self.get_file(name.removesuffix(".jpg"))
        else:
            content = json.dumps(self.get_page(parse_qs(url.query)) if name == "search" else self.get_record(name))
        self.send_content(status, content.encode() if isinstance(content, str) else content)

    def send_content(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with suppress(ConnectionError):  # The client may have cancelled the request.
            self.wfile.write(content)

    def get_file(self, isic_id):
        if isic_id.startswith("ISIC_9999"):
            return create_jpeg(int(isic_id[-3]) % len(PATTERNS), zlib.crc32(isic_id.encode()))
        return create_jpeg(0, 0)

    def search_ids(self, diagnosis, image_type):
        prefix = f"ISIC_9999{EXAMPLE_DIAGNOSES.index(diagnosis)}"
        return [f"{prefix}{lesion}{IMAGE_TYPES.index(image_type)}" for lesion in range(8)]

    def get_page(self, parameters):
        query, start = parameters["query"][0], int(parameters.get("cursor", ["0"])[0])
        ids = self.search_ids(*re.fullmatch(r'diagnosis_\d:"(.+?)" AND image_type:"?(.+?)"?', query).groups())
        end = start + self.page_size
        next_url = f"{self.server.url}images/search/?{urlencode({'query': query, 'cursor': end})}"
        return {"results": list(map(self.get_record, ids[start:end])), "next": next_url if end < len(ids) else None}

    def get_record(self, isic_id):
        file = {"url": f"{self.server.url}files/{isic_id}.jpg"}
        return {
            "isic_id": isic_id,
            "copyright_license": "CC-BY" if int(isic_id[5:]) % 3 else "CC-BY-NC",
            "attribution": "A <test> clinic",
            "files": {"full": file, "thumbnail_256": file},
            "metadata": {"clinical": {"lesion_id": f"IL_{isic_id[5:-1]}"}},
        }
