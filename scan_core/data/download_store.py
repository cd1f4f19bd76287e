"""The directories of downloaded photos, and the setting that restricts their licences."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from scan_core.errors import ScanError
from scan_core.paths import get_data_directory, write_atomically

_OPEN_LICENSES = ("CC-0", "CC-BY")


class LicensePolicy(StrEnum):
    ALL = "all"
    OPEN = "open"
    """CC0 and CC BY only, which permit commercial use."""

    def allows(self, credit: str) -> bool:
        """Return whether a photo with this `ArchivePhoto.credit` may be downloaded and displayed."""
        return self is LicensePolicy.ALL or credit.rpartition(" ")[2] in _OPEN_LICENSES


@dataclass(frozen=True)
class DownloadStore:
    """For each ISIC id: the photo (`.jpg`), its credit (`.txt`), or a marker that the archive lacks it (`.missing`).

    A credit without a photo records a licence that the policy excluded.
    """

    directory: Path

    def list_ids(self, suffix: str = ".jpg") -> set[str]:
        """Return the ids that have a file with `suffix`."""
        file_names = os.listdir(self.directory) if self.directory.is_dir() else []  # noqa: PTH208
        return {name.removesuffix(suffix) for name in file_names if name.endswith(suffix)}

    def get_path(self, isic_id: str, suffix: str = ".jpg") -> Path:
        return self.directory / f"{isic_id}{suffix}"

    def read_credit(self, isic_id: str) -> str:
        return self.get_path(isic_id, ".txt").read_text(encoding="utf-8")

    def save_credit(self, isic_id: str, credit: str) -> None:
        write_atomically(self.get_path(isic_id, ".txt"), credit.encode())

    def save_photo(self, isic_id: str, content: bytes, credit: str) -> None:
        # The credit is written first, so that an interrupted download never leaves a photo without one.
        self.save_credit(isic_id, credit)
        write_atomically(self.get_path(isic_id), content)

    def mark_missing(self, isic_id: str) -> None:
        write_atomically(self.get_path(isic_id, ".missing"), b"")


def get_download_directory() -> Path:
    return get_data_directory() / "isic"


def get_atlas_store() -> DownloadStore:
    return DownloadStore(get_download_directory() / "atlas")


def get_example_store() -> DownloadStore:
    return DownloadStore(get_download_directory() / "examples")


def load_license_policy() -> LicensePolicy:
    """Return the policy in `SCAN_LICENSES`, else the saved one, else `ALL`."""
    path = _get_policy_path()
    value = os.environ.get("SCAN_LICENSES") or (path.read_text(encoding="utf-8").strip() if path.exists() else "all")
    if value not in LicensePolicy:
        raise ScanError(f'SCAN_LICENSES and {path} must be "all" or "open", not "{value}".')
    return LicensePolicy(value)


def save_license_policy(policy: LicensePolicy) -> None:
    if (value := os.environ.get("SCAN_LICENSES")) and value != policy:
        raise ScanError(f'The licences cannot be set to "{policy}" while SCAN_LICENSES is "{value}".')
    write_atomically(_get_policy_path(), policy.encode())


def _get_policy_path() -> Path:
    return get_download_directory() / "licenses.txt"
