"""Telling a JPEG that lacks only its end marker from one that lacks pixel data. libjpeg decodes both."""

import io
import re
import zlib

from PIL import Image

END_MARKER = b"\xff\xd9"
_SCAN_HEADER = re.compile(rb"\xff\xda\0[\x08\x0a\x0c\x0e]([\x01-\x04])")
_FILLER_LENGTH = 64


def is_missing_only_end_marker(content: bytes) -> bool:
    """Return whether the pixels are the same whichever data follows `content`, so that none of it is needed."""
    checksums = set()
    for filler in (b"\x00", b"\x55", b"\xa7"):
        # The restart markers make the decoder read the filler when the file ends at a restart interval.
        padding = b"".join(filler * _FILLER_LENGTH + bytes([0xFF, marker]) for marker in range(0xD0, 0xD8))
        image = Image.open(io.BytesIO(content.rstrip(b"\xff") + padding + filler * _FILLER_LENGTH + END_MARKER))
        checksums.add(zlib.crc32(image.tobytes()))
    return len(checksums) == 1 and (
        not image.info.get("progressive") or _has_final_scans(content, len(image.getbands()))
    )


def _has_final_scans(content: bytes, component_count: int) -> bool:
    """Return whether a progressive JPEG has a full-precision scan of each coefficient of each component."""
    coefficients = set()
    for header in _SCAN_HEADER.finditer(content):
        end = header.end() + 2 * header[1][0]
        first, last, approximation = content[end : end + 3].ljust(3, b"\xff")
        # A scan of coefficients 0 to 63 belongs to a baseline thumbnail.
        if approximation & 0x0F == 0 and (first, last) != (0, 63):
            coefficients |= {(c, index) for c in content[header.end() : end : 2] for index in range(first, last + 1)}
    return len(coefficients) >= 64 * component_count
