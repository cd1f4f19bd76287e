"""A client for version 2 of the ISIC Archive's API."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Self

lazy import httpx

from scan_core.errors import ScanError
lazy from scan_core.data.http_client import RetryingClient

DEFAULT_API_URL = "https://api.isic-archive.com/api/v2/"
ISIC_ID = re.compile(r"ISIC_[0-9]{7}")
_PAGE_SIZE = 100


class PhotoUnavailableError(ScanError):
    """The archive does not have one photo. Other requests can still succeed."""


@dataclass(frozen=True)
class ArchivePhoto:
    id: str
    license: str
    attribution: str
    patient: str
    """The patient id, else the lesion id, else ""."""
    full_url: str
    thumbnail_url: str

    @classmethod
    def from_json(cls, result: Any) -> Self:
        try:
            clinical, files = result["metadata"].get("clinical") or {}, result["files"]
            if not ISIC_ID.fullmatch(result["isic_id"]):
                raise KeyError("isic_id")
            return cls(
                id=result["isic_id"],
                license=result["copyright_license"],
                attribution=result["attribution"],
                patient=clinical.get("patient_id") or clinical.get("lesion_id") or "",
                full_url=files["full"]["url"],
                thumbnail_url=files["thumbnail_256"]["url"],
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise ScanError(
                f"The ISIC Archive sent a photo record with a missing or invalid field: {error}."
            ) from error

    @property
    def credit(self) -> str:
        """The attribution to display with the photo. The licence is always its last word."""
        return f"{self.id}, ISIC Archive: {self.attribution}, {self.license}"


class IsicClient:
    """A thread-safe client, closed on leaving a `with` block. `SCAN_ISIC_API` overrides the base URL."""

    def __init__(self) -> None:
        self._client = RetryingClient(os.environ.get("SCAN_ISIC_API", DEFAULT_API_URL))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def get_photo(self, isic_id: str) -> ArchivePhoto:
        return ArchivePhoto.from_json(self._get_json(f"images/{isic_id}/", HTTPStatus.NOT_FOUND, HTTPStatus.GONE))

    def search_photos(self, query: str) -> Iterator[ArchivePhoto]:
        url: str | None = f"images/search/?{httpx.QueryParams(query=query, limit=_PAGE_SIZE)}"
        while url:
            page = self._get_json(url)
            yield from map(ArchivePhoto.from_json, page.get("results", []))
            url = page.get("next")

    def download_file(self, url: str) -> bytes:
        # Object stores answer 403 for a key that does not exist.
        return self._get_content(url, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)

    def _get_json(self, url: str, *unavailable_statuses: int) -> dict[str, Any]:
        content = self._get_content(url, *unavailable_statuses)
        try:
            return dict(json.loads(content))
        except (TypeError, ValueError) as error:
            raise ScanError(
                "The ISIC Archive's response is not a JSON object. The network may require a sign-in."
            ) from error

    def _get_content(self, url: str, *unavailable_statuses: int) -> bytes:
        try:
            response = self._client.get(url)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            raise ScanError(f"The ISIC Archive cannot be reached ({cause}). Check the internet connection.") from error
        if response.status_code in unavailable_statuses:
            raise PhotoUnavailableError(f"The ISIC Archive does not have {url} (status {response.status_code}).")
        if not response.is_success:
            raise ScanError(f"The ISIC Archive answered {url} with status {response.status_code}. Try again later.")
        return response.content
