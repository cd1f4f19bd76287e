"""`scan embed`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option
lazy import pyarrow as pa
lazy from pyarrow.parquet import read_schema, write_table

from app.cli.options import (
    ColumnOption,
    ConditionOption,
    EncodingOption,
    LayoutOption,
    ModelPath,
    SourcePath,
    TablesOption,
    parse_layout,
)
from app.cli.terminal import print_message, print_warnings, show_progress_bars
from scan_core.outputs import OutputType, check_output, open_output
from scan_core.text import format_count
lazy from scan_core.data.sources import read_source
lazy from scan_core.models.selection import get_selected_model
lazy from scan_core.models.serialization import load_model
lazy from scan_core.services.embedding_table import MODEL_METADATA_KEY, build_embedding_table


def _is_embedding_table(path: Path) -> bool:
    """A file that pandas has rewritten, perhaps with the user's own columns, has other metadata."""
    try:
        return list(read_schema(path).metadata or {}) == [MODEL_METADATA_KEY]
    except pa.ArrowInvalid:
        return False


EMBEDDING_TABLE = OutputType("a table of embeddings", _is_embedding_table)


def embed(
    source: SourcePath,
    out: Annotated[Path, Option(metavar="FILE", help="The Parquet file. It holds the photos' paths, but no pixels.")],
    model: ModelPath = None,
    split: Annotated[str | None, Option(help="Embed only the photos of this split.")] = None,
    layout: LayoutOption = None,
    condition: ConditionOption = None,
    column: ColumnOption = None,
    tables: TablesOption = True,
    encoding: EncodingOption = None,
) -> None:
    """Write each photo's embedding, label, group, sub-cluster and map position as Parquet."""
    check_output(out, EMBEDDING_TABLE)
    photos = read_source(source, layout=parse_layout(layout, condition, column, tables, encoding)).split(split)
    with show_progress_bars() as progress:
        table, problems = build_embedding_table(load_model(model or get_selected_model()), photos, progress)
    with open_output(out, EMBEDDING_TABLE) as file:
        write_table(table, file)
    print_warnings(problems)
    print_message(f"Wrote {out}: {format_count(table.num_rows, 'photo')}.")
    raise Exit(bool(problems))
