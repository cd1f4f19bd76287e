"""Kills, full disks and concurrent writers lose nothing that was acknowledged."""

import hashlib
import json
import os
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler

import pytest

from scan_core import Clinic, Library, ScanError, read_source
from scan_core.models.encoders.hub import get_encoder_directory
from tests.fakes import run_fake_server
from tests.storage.helpers import add_photo, start_python
from tests.synthetic_images import create_labelled_photos, write_source

# After the first committed batch, the process is killed inside the transaction of the next one.
KILLED_IMPORT_SCRIPT = """
import os, sys
from scan_core import Clinic, read_source
from scan_core.storage.library import Library

add_photo = Library.add_photo

def add_photo_and_kill(library, new):
    add_photo(library, new)
    os.kill(os.getpid(), 9)

def report_progress(task, done, total):
    if clinic.library.count_photos():
        print(clinic.library.count_photos(), flush=True)
        Library.add_photo = add_photo_and_kill

clinic = Clinic.open(sys.argv[1])
clinic.teach(read_source(sys.argv[2]).photos, report_progress)
"""

KILLED_EXPORT_SCRIPT = """
import os, sys, zipfile
from app.cli.main import main

zipfile.ZipFile.writestr = lambda *arguments: os.kill(os.getpid(), 9)
main(["export", "--library", sys.argv[1], "--out", sys.argv[2]])
"""

WRITER_SCRIPT = """
import sys
from scan_core import Library
from tests.storage.helpers import add_photo

library = Library.open(sys.argv[1])
for iteration in range(20):
    photo = add_photo(library, int(sys.argv[2]) + iteration % 5, "Shared")
    library.move_photos([photo.id], f"Own {sys.argv[2]}")
"""

FILE_SIZE_LIMIT_SCRIPT = """
import os, resource, sys
from scan_core import Library, ScanError
from scan_core.storage.records import NewPhoto
from tests.synthetic_images import create_labelled_photos

resource.setrlimit(resource.RLIMIT_FSIZE, [os.path.getsize(sys.argv[1]) + 5000] * 2)
try:
    Library.open(sys.argv[1]).add_photo(NewPhoto.read(create_labelled_photos("Red ring", [77])[0]))
except ScanError as error:
    print(error)
"""


def is_intact(path):
    return Library.open(path).database.fetch_column("PRAGMA integrity_check") == ["ok"]


def test_killed_import_keeps_the_committed_photos(tmp_path, model):
    path, source = tmp_path / "library.sqlite", write_source(tmp_path / "photos", 4)
    child = start_python(KILLED_IMPORT_SCRIPT, path, source)
    committed_count = int(child.communicate()[0])
    assert (child.returncode, is_intact(path)) == (-9, True)
    result = Clinic(Library.open(path), model).teach(read_source(source).photos)
    assert (result.already_present, len(result.added)) == (committed_count, 12 - committed_count)


def test_killed_export_keeps_the_earlier_one(tmp_path, scan):
    add_photo(Library.open(path := tmp_path / "library.sqlite"), 1, "Lupus")
    output = tmp_path / "x.zip"
    assert scan("export", "--library", path, "--out", output)[0] == 0
    before = output.read_bytes()
    assert start_python(KILLED_EXPORT_SCRIPT, path, output).wait() == -9
    assert output.read_bytes() == before
    assert [(file.name[:6], file.stat().st_mode & 0o77) for file in tmp_path.glob("*.partial")] == [("x.zip.", 0)]


def test_full_disk_keeps_earlier_steps(tmp_path, model):
    clinic = Clinic(Library.open(path := tmp_path / "library.sqlite"), model)
    clinic.teach(create_labelled_photos("Dark spot", [0]))
    clinic.library.database.fetch_rows("PRAGMA max_page_count = 1")  # SQLite then fails as it does on a full disk.
    with pytest.raises(ScanError, match=r"disk is full.*earlier ones are safe"):
        clinic.teach(create_labelled_photos("Red ring", [0, 1]))
    assert [condition.name for condition in clinic.library.list_conditions()] == ["Dark spot"]
    assert is_intact(path)
    assert len(Clinic(Library.open(path), model).teach(create_labelled_photos("Red ring", [0, 1])).added) == 2


def test_write_that_fails_half_way_is_rolled_back(tmp_path, taught_library_path):
    path = shutil.copy(taught_library_path, tmp_path)
    assert b"was not saved" in start_python(FILE_SIZE_LIMIT_SCRIPT, path).communicate()[0]
    assert (Library.open(path).count_photos(), is_intact(path)) == (12, True)


def test_two_processes_create_and_write_one_library(tmp_path):
    writers = [start_python(WRITER_SCRIPT, tmp_path / "library.sqlite", first_number) for first_number in (0, 5)]
    assert [writer.wait() for writer in writers] == [0, 0]
    library = Library.open(tmp_path / "library.sqlite")
    photo_counts = {c.name: len(library.list_photos(c.id)) for c in library.list_conditions()}
    assert photo_counts == {"Own 0": 5, "Own 5": 5, "Shared": 0}


def test_open_clinic_sees_another_writer(tmp_path, model):
    app, command = (Clinic(Library.open(tmp_path / "library.sqlite"), model) for _ in range(2))
    assert not app.get_index().photos
    thread = threading.Thread(target=command.teach, args=(create_labelled_photos("Dark spot", [0, 1]),))
    thread.start()
    app.teach(create_labelled_photos("Red ring", [0]))
    thread.join()
    assert sorted(app.get_index().names) == ["Dark spot", "Dark spot", "Red ring"]


class FakeHub(BaseHTTPRequestHandler):
    """Serves one model, and sends half of its weights while `server.truncates` is set."""

    files = (("config.json", b"{}"), ("model.safetensors", bytes(range(256)) * 400))
    commit = "a" * 40

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path = self.path.partition("?")[0]
        tree = [{"type": "file", "path": name, "size": len(content), "oid": "b" * 40} for name, content in self.files]
        model_info = {"id": "a/b", "sha": self.commit, "siblings": [{"rfilename": name} for name, _ in self.files]}
        content = dict(self.files).get(
            path.rsplit("/", 1)[1], json.dumps(tree if "/tree/" in path else model_info).encode()
        )
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", self.commit)
        self.end_headers()
        if self.command == "GET" and self.server.truncates and path.endswith("safetensors"):
            self.wfile.write(content[: len(content) // 2])
        elif self.command == "GET":
            self.wfile.write(content)


def test_truncated_encoder_download_is_retried(tmp_path):
    script = """
import time
time.sleep = lambda seconds: None
from scan_core.models.encoders.hub import get_encoder_directory
try:
    print((get_encoder_directory("a/b") / "model.safetensors").stat().st_size)
except ValueError as error:
    print(error)
"""
    with run_fake_server(FakeHub) as hub:
        environment = {"HF_ENDPOINT": hub.url.rstrip("/"), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}

        def download_encoder(truncates):
            hub.truncates = truncates
            return start_python(script, env=os.environ | environment, text=True).communicate()[0]

        assert "Connect to the internet and start again" in download_encoder(truncates=True)
        assert download_encoder(truncates=False) == "102400\n"
        hub.requests.clear()
        assert (download_encoder(truncates=True), hub.requests) == ("102400\n", [])


def test_incomplete_encoder_directory_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(ScanError, match=r"lacks model\.safetensors"):
        get_encoder_directory(str(tmp_path))


def test_damaged_zip_member_does_not_stop_an_import(tmp_path, model):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for photo in create_labelled_photos("Dark spot", [0, 1]):
            archive.writestr(f"Dark spot/{photo.file.name}", photo.file.read())
    content = bytearray((tmp_path / "x.zip").read_bytes())
    content[2000] ^= 1
    (tmp_path / "x.zip").write_bytes(content)
    result = Clinic(Library.in_memory(), model).teach(read_source(tmp_path / "x.zip").photos)
    assert len(result.added) == 1
    assert "spot-0.jpg cannot be" in result.problems[0]
