"""SCAN does its main job when it is installed outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from app.web.space import stage_space_files
from benchmarks.serving import HttpSession, find_free_port, start_server
from tests.synthetic_images import create_photo_file, write_source

ROOT = Path(__file__).parents[1]
PHOTO = create_photo_file("ring", 9).read()
READY_TIMEOUT_SECONDS = 300


def run_command(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install_package(package, source_directory, tmp_path, monkeypatch):
    """Install into `tmp_path`, delete the source, and return the path of the `scan` script."""
    target = tmp_path / "installed"
    run_command(
        sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "-t", target, package
    )
    shutil.rmtree(source_directory)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.fspath(target))
    script = "import scan_core.paths as paths; print(paths.get_assets_directory())"
    assert run_command(sys.executable, "-c", script).startswith(str(target))
    return str(target / "bin" / "scan")


def read_docker_command(instruction, port):
    (arguments,) = re.findall(rf"{instruction} (\[.*\])", (ROOT / "Dockerfile").read_text())
    return json.loads(arguments.replace("7860", str(port)).replace("0.0.0.0", "127.0.0.1"))


def test_git_url_teaches_and_classifies(tmp_path, monkeypatch):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "tests", "benchmarks", "__pycache__"))
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy", "--no-gpg-sign"]):
        run_command("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments, cwd=source)
    scan = install_package(f"git+{source.as_uri()}", source, tmp_path, monkeypatch)
    run_command(scan, "teach", write_source(tmp_path / "photos", 1))
    (tmp_path / "a.jpg").write_bytes(PHOTO)
    result = json.loads(run_command(scan, "classify", "a.jpg", "--json", "--taught-only"))
    assert result["ranking"][0]["condition"] == "Red ring"


def test_wheel_of_the_docker_context_serves(tmp_path, monkeypatch):
    """Follow the Dockerfile without Docker: its files, its entry point on loopback, and its health check."""
    stage_space_files(source := tmp_path / "source")
    run_command(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
    scan, port = install_package(next(tmp_path.glob("*.whl")), source, tmp_path, monkeypatch), find_free_port()
    health_check = [sys.executable, *read_docker_command("CMD", port)[1:]]
    assert subprocess.run(health_check, capture_output=True).returncode != 0
    with start_server(command=[scan, *read_docker_command("ENTRYPOINT", port)[1:]], port=port) as server:
        deadline = time.monotonic() + READY_TIMEOUT_SECONDS
        while subprocess.run(health_check).returncode != 0:
            assert time.monotonic() < deadline
            time.sleep(0.5)
        client = HttpSession(server.url)
        assert "Accounts and history" in client.get("accounts").text
        assert client.post("api/v1/classify", files={"photos": ("a.jpg", PHOTO)}).json()[0]["ranking"]
