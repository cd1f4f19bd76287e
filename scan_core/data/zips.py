"""Reading zip members in memory, including the OEM file names and Deflate64 that Windows Explorer writes."""

import copy
import lzma
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

lazy import inflate64

from scan_core.data.encodings import ZIP_NAME_ENCODINGS, decode_text, detect_encoding
from scan_core.errors import PhotoError, ScanError

MAX_ZIP_BYTES = 100_000_000_000
# Photos barely compress. Uncompressed bitmaps do, but stay below this ratio over a large archive.
MAX_ZIP_RATIO = 100
MIN_BYTES_FOR_RATIO_CHECK = 1_000_000_000

_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
_DEFLATE64 = 9
# Deflate64 expands at most about 30,000 times, so one chunk yields at most about 60 MB.
_DEFLATE64_CHUNK_BYTES = 2048


def list_zip_members(
    file: Path | IO[bytes], name: str, max_count: int, encoding: str = ""
) -> list[tuple[str, int, Callable[[], bytes]]]:
    """Return the path, size and reader of each file, sorted by path. `encoding` applies to names without one."""
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError, EOFError) as error:
        raise ScanError(f"{name} is not a zip, or it is cut off.") from error
    members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
    _check_limits(members, name, max_count)
    listing = []
    for member, member_name in zip(members, _decode_names(members, name, encoding), strict=True):
        parts = PurePosixPath(member_name.replace("\\", "/").lstrip("/")).parts
        path = "/".join(part for part in parts if part != "..")
        listing.append((path, member.file_size, partial(_read_member, archive, member, path)))
    return sorted(listing, key=lambda entry: entry[0])


def _decode_names(members: list[zipfile.ZipInfo], name: str, encoding: str) -> list[str]:
    """Decode the names that zipfile read as cp437. macOS writes them in UTF-8, and Windows in an OEM code page."""
    raw_names = {
        index: member.orig_filename.encode("cp437")
        for index, member in enumerate(members)
        if not member.flag_bits & _UTF8_FLAG and not member.filename.isascii() and not _has_unicode_path(member)
    }
    encoding = encoding or (detect_encoding(b"\n".join(raw_names.values()), ZIP_NAME_ENCODINGS) if raw_names else "")
    return [
        decode_text(raw_names[index], encoding, f"A file name in {name}") if index in raw_names else member.filename
        for index, member in enumerate(members)
    ]


def _has_unicode_path(member: zipfile.ZipInfo) -> bool:
    """Return whether zipfile replaced the name with the one in Info-ZIP's Unicode Path field."""
    return member.filename.replace("\\", "/") != member.orig_filename.replace("\\", "/")


def _check_limits(members: list[zipfile.ZipInfo], name: str, max_count: int) -> None:
    if len(members) > max_count:
        raise ScanError(f"{name} holds {len(members):,} files; the limit is {max_count:,}.")
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise ScanError(f"{name} is protected by a password. Extract it, and use the directory.")
    size = sum(member.file_size for member in members)
    compressed_size = sum(member.compress_size for member in members)
    limit = min(MAX_ZIP_BYTES, max(MIN_BYTES_FOR_RATIO_CHECK, compressed_size * MAX_ZIP_RATIO))
    if size > limit:
        raise ScanError(f"{name} unpacks to {size / 1e9:,.1f} GB; the limit for it is {limit / 1e9:,.1f} GB.")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: str) -> bytes:
    try:
        if member.compress_type == _DEFLATE64:
            return _read_deflate64_member(archive, member)
        with archive.open(member) as stream:
            # The size argument bounds the output of a member that understates its size.
            return stream.read(member.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, ValueError) as error:
        raise PhotoError(f"{path} cannot be extracted from its zip: {error}.") from error


def _read_deflate64_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # zipfile returns the compressed bytes of a member that is declared as stored and has no checksum.
    raw_member = copy.copy(member)
    raw_member.compress_type, raw_member.file_size = zipfile.ZIP_STORED, member.compress_size
    del raw_member.CRC
    inflater, content = inflate64.Inflater(), bytearray()
    with archive.open(raw_member) as stream:
        while len(content) <= member.file_size and (chunk := stream.read(_DEFLATE64_CHUNK_BYTES)):
            content += inflater.inflate(chunk)
    if len(content) != member.file_size or zlib.crc32(content) != member.CRC:
        raise zipfile.BadZipFile("the size or the CRC-32 does not match")
    return bytes(content)
