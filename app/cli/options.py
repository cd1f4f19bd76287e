"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from scan_core.data.layout import Layout, LevelRole
from scan_core.errors import ScanError

SOURCE_HELP = "A directory or zip laid out as condition/photo or condition/patient/photo, or a table of path,label."

SourcePath = Annotated[Path, Argument(metavar="SOURCE", help=SOURCE_HELP, show_default=False)]
LibraryPath = Annotated[
    Path | None, Option("--library", metavar="FILE", help="The library. By default the one in your data directory.")
]
ModelPath = Annotated[
    Path | None,
    Option("--model", metavar="DIR", help="A directory that `scan train` wrote. By default the model in use."),
]
AsJson = Annotated[bool, Option("--json", help="Print one line of JSON for each result.")]
LayoutOption = Annotated[
    str | None,
    Option(
        "--layout",
        metavar="ROLE/ROLE",
        help=f"The role of each directory level, such as patient/condition. Roles: {', '.join(LevelRole)}.",
    ),
]
ConditionOption = Annotated[
    str | None, Option("--condition", metavar="NAME", help="The condition of all photos that no table labels.")
]
ColumnOption = Annotated[
    list[str] | None,
    Option("--column", metavar="HEADER=ROLE", help="The role of a column, such as Befund=label. May be repeated."),
]
TablesOption = Annotated[bool, Option("--tables/--no-tables", help="Read the tables in a directory or zip.")]
EncodingOption = Annotated[
    str | None,
    Option("--encoding", metavar="NAME", help="The encoding of text tables and of a zip's file names, such as cp1250."),
]


def parse_layout(
    layout: str | None,
    condition: str | None,
    columns: list[str] | None,
    use_tables: bool = True,
    encoding: str | None = None,
) -> Layout:
    """Return the `Layout` that the flags describe."""
    levels = None
    if layout is not None:
        roles = [role for role in layout.lower().replace("\\", "/").removesuffix("/photo").split("/") if role]
        if unknown_roles := [role for role in roles if role not in LevelRole]:
            raise ScanError(f"The role “{unknown_roles[0]}” in --layout should be one of: {', '.join(LevelRole)}.")
        levels = tuple(map(LevelRole, roles))
    column_roles = {}
    for column in columns or []:
        header, separator, role = column.rpartition("=")
        if not separator:
            raise ScanError(f"--column “{column}” should be HEADER=ROLE, such as Befund=label.")
        column_roles[header] = {"ignore": "", "patient": "group", "condition": "label"}.get(role.lower(), role.lower())
    return Layout(levels, condition or "", column_roles, use_tables, encoding or "")
