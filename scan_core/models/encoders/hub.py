"""Finding a pretrained encoder's files: in a directory, in the Hugging Face cache, or by download."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from huggingface_hub import constants, snapshot_download, try_to_load_from_cache

from scan_core.errors import ScanError
from scan_core.models.encoders.download import PinnedFile, get_file_size, get_partial_path
from scan_core.models.encoders.identity import IDENTITY_LENGTH, hash_weights_file
from scan_core.models.encoders.release import VISION_FILE, WEIGHTS_FILE, Release

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
# The default model's adapter and normalizer are valid for these weights only.
DEFAULT_RELEASE = Release(
    DEFAULT_ENCODER,
    revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    small_files={
        "config.json": PinnedFile(253, "fe8b5fe6d5734360678fd71c11c21e1ea3364bd8598d34295d9206335973ffd7"),
        "tokenizer.model": PinnedFile(4_241_003, "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2"),
    },
    weights=PinnedFile(1_500_800_904, "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b"),
    vision=PinnedFile(371_563_408, "c972b61fd75a69c7c2b64489d249f240698c514aff2644c88b763d163b7dd555"),
    header_size=49_024,
    vision_offset=1_129_264_008,
)
_MAX_TIMEOUT_SECONDS = 86_400
_MINIMAL_FILES = ("config.json", WEIGHTS_FILE)
_DOWNLOADED_FILES = ["config.json", "preprocessor_config.json", "tokenizer.model", WEIGHTS_FILE]


def get_encoder_directory(name: str) -> Path:
    """Return the directory of the encoder `name`, with all of its weights."""
    directory = get_vision_directory(name)
    complete_weights(directory)
    return directory


def get_vision_directory(name: str) -> Path:
    """Like `get_encoder_directory`, but the default encoder's text tower may be missing.

    The network is used only while a file is missing. `SCAN_ENCODER` names a copy of the default encoder.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    local_copy = os.environ.get("SCAN_ENCODER") if name == DEFAULT_ENCODER else None
    directory = Path(local_copy or name).expanduser()
    if local_copy or directory.is_dir() or directory.is_absolute():
        if missing := _list_missing_files(name, directory):
            raise ScanError(f"The encoder directory {directory} lacks {', '.join(missing)}.")
        return directory
    if name != DEFAULT_ENCODER:
        return _find_cached_snapshot(name) or _download_snapshot(name)
    with _report_download_error(name):
        DEFAULT_RELEASE.download_vision_tower()
    return DEFAULT_RELEASE.directory


def complete_weights(directory: Path, quiet: bool = False) -> None:
    """Download the text tower if `directory`, from `get_vision_directory`, lacks it, or wait for its download."""
    if (directory / VISION_FILE).is_file() and directory == DEFAULT_RELEASE.directory:
        with _report_download_error(DEFAULT_ENCODER, "This needs the text encoder, but that part of"):
            DEFAULT_RELEASE.download_text_tower(quiet)


def start_text_download(directory: Path) -> threading.Thread:
    """Run `complete_weights` in the background. After a failure, the first text to be encoded resumes the download."""

    def download_text_tower() -> None:
        try:
            complete_weights(directory, quiet=True)
        except ScanError as error:
            logging.getLogger(__name__).warning("%s", error)

    thread = threading.Thread(target=download_text_tower, name="text-download", daemon=True)
    thread.start()
    return thread


def get_text_download_fraction(directory: Path) -> float:
    """Return how much of the text tower `directory` has, from 0 to 1. Only 1 means that it is usable."""
    if (directory / WEIGHTS_FILE).is_file():
        return 1
    return min(0.99, get_file_size(get_partial_path(directory / WEIGHTS_FILE)) / DEFAULT_RELEASE.vision_offset)


def identify_weights(directory: Path) -> str:
    """Return the hash of the whole weights file. The pinned vision file stands for the file that it is part of."""
    if not (directory / WEIGHTS_FILE).is_file():
        with suppress(FileNotFoundError):  # The download has just completed.
            identity = hash_weights_file(directory / VISION_FILE)
            is_intact = DEFAULT_RELEASE.vision.sha256.startswith(identity)
            return DEFAULT_RELEASE.weights.sha256[:IDENTITY_LENGTH] if is_intact else identity
    return hash_weights_file(directory / WEIGHTS_FILE)


def _list_missing_files(name: str, directory: Path) -> list[str]:
    required = (*_MINIMAL_FILES, "tokenizer.model") if name == DEFAULT_ENCODER else _MINIMAL_FILES
    return [file for file in required if not (directory / file).is_file()]


def _find_cached_snapshot(name: str) -> Path | None:
    try:
        weights = try_to_load_from_cache(name, WEIGHTS_FILE)
    except ValueError as error:
        raise ScanError(f"The encoder “{name}” is neither a directory nor a Hugging Face model name.") from error
    return (
        Path(weights).parent
        if isinstance(weights, str) and not _list_missing_files(name, Path(weights).parent)
        else None
    )


def _download_snapshot(name: str) -> Path:
    # A timeout of more than 2**31 ms overflows in the client's transport.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    with _report_download_error(name):
        snapshot_download(name, allow_patterns=_DOWNLOADED_FILES)
        if (directory := _find_cached_snapshot(name)) is None:
            raise OSError(f"the download is incomplete, or the model has no {WEIGHTS_FILE}")
    return directory


@contextmanager
def _report_download_error(name: str, subject: str = "The image encoder") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client passes on whatever its transport raises.
        remedy = (
            "set SCAN_ENCODER to that directory" if name == DEFAULT_ENCODER else "give that directory as the encoder"
        )
        raise ScanError(
            f"{subject} {name} is not on this computer and could not be downloaded. Connect to the internet and "
            f"start again; this is needed once. Or copy the files at https://huggingface.co/{name} to a directory "
            f"here, and {remedy}. Cause: {str(error).partition('\n')[0]}"
        ) from error
