"""HTML from templates. Every value is escaped, so users' text stays text."""

import secrets
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from scan_core.data.jpeg import encode_data_uri
from scan_core.data.metadata import Box
from scan_core.services.result import MIN_SERIOUS_PROBABILITY, format_percent, format_photo_counts
from scan_core.storage.records import count_patients
from scan_core.taxonomy import is_serious
from scan_core.text import format_count

STATIC = Path(__file__).with_name("static")
DISCLAIMER = "SCAN supports a clinician's judgement. It is not a medical device."


@cache
def read_static_text(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def get_plotly_path() -> Path:
    """Return the path of the JavaScript inside the plotly package, so that the map needs no network."""
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def _format_box_style(box: Box) -> str:
    return f"inset: {box.top:.1%} {1 - box.right:.1%} {1 - box.bottom:.1%} {box.left:.1%}"


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    format_count=format_count,
    format_percent=format_percent,
    format_date=lambda date: f"{date.day} {date:%b %Y}",
    format_box_style=_format_box_style,
    encode_data_uri=encode_data_uri,
    is_serious=lambda condition: is_serious(condition.name, condition.serious),
    count_patients=count_patients,
)
_TEMPLATES.globals.update(
    DISCLAIMER=DISCLAIMER,
    MIN_SERIOUS_PROBABILITY=MIN_SERIOUS_PROBABILITY,
    read_static_text=read_static_text,
    format_photo_counts=format_photo_counts,
    generate_token=lambda: secrets.token_hex(4),
)


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(**values)
