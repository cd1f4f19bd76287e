"""Update the generated sections of the docs from `results/`: python -m benchmarks.render [PAGE ...]

In `docs/PAGE.md`, the text between `<!-- generated: NAME -->` and `<!-- end -->` is the output of the macro NAME in
`tables/PAGE.jinja`. Each `results/FILE.json` is a variable named FILE there.
"""

import json
import re
import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from benchmarks.results import RESULTS_DIRECTORY

TABLES_DIRECTORY = Path(__file__).with_name("tables")
DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_GENERATED_SECTION = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def render_pages(names: Collection[str] = ()) -> dict[Path, str]:
    """The up-to-date text of the pages in `names`; by default, of each page that has a file in `tables/`."""
    environment = Environment(
        loader=FileSystemLoader(TABLES_DIRECTORY), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        percent=lambda fraction: f"{100 * fraction:.1f}",
        signed_percent=lambda fraction: f"{100 * fraction:+z.1f}",
        fixed=lambda value, digits=2: f"{value:.{digits}f}",
        mean=np.mean,
        stdev=lambda values: np.std(values, ddof=1),
    )
    results = {path.stem: json.loads(path.read_bytes()) for path in RESULTS_DIRECTORY.glob("*.json")}
    pages = {}
    for name in names or [path.stem for path in TABLES_DIRECTORY.glob("*.jinja")]:
        page_path = DOCS_DIRECTORY / f"{name}.md"
        macros = environment.get_template(f"{name}.jinja").make_module(results)
        pages[page_path] = fill_sections(page_path.read_text(encoding="utf-8"), macros)
    return pages


def fill_sections(text: str, macros: object) -> str:
    # Without the blank line, Markdown would read the closing marker as a row of a table.
    return _GENERATED_SECTION.sub(lambda match: f"{match[1]}{getattr(macros, match[2])().strip()}\n\n{match[3]}", text)


if __name__ == "__main__":
    for path, text in render_pages(sys.argv[1:]).items():
        path.write_text(text, encoding="utf-8")
