"""`scan train`."""

import json
import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from app.cli.options import (
    SOURCE_HELP,
    ColumnOption,
    ConditionOption,
    EncodingOption,
    LayoutOption,
    TablesOption,
    parse_layout,
)
from app.cli.terminal import print_message, print_progress_lines, print_warnings, show_progress_bars
from scan_core.errors import ScanError
from scan_core.paths import write_atomically
from scan_core.text import format_count
lazy from scan_core.data.sources import read_source
lazy from scan_core.services.atlas_photos import remember_photo_directories
lazy from scan_core.training.adaptation import estimate_adapter_seconds, get_default_adapter_epochs
lazy from scan_core.training.settings import TrainingSettings
lazy from scan_core.training.summary import summarize_training
lazy from scan_core.training.train import train as train_model


def train(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help=SOURCE_HELP, show_default=False)],
    out: Annotated[Path, Option(metavar="DIR", help="The model directory. A run that was stopped there is resumed.")],
    method: Annotated[Literal["scan", "baseline", "representative", "protonet", "pcn"], Option()] = "scan",
    backbone: Annotated[
        str | None,
        Option(help="Train from scratch: conv4, conv6, conv64, resnet18, resnet34, resnet50 or wrn28-10."),
    ] = None,
    encoder: Annotated[str | None, Option(help="A Hugging Face name or directory. By default SigLIP 2.")] = None,
    epochs: Annotated[int | None, Option(help="By default 30 on an encoder, and the paper's from scratch.")] = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    image_size: Annotated[int | None, Option(help="For a backbone. By default the paper's.")] = None,
    clusters: Annotated[int | None, Option(help="By default twice the number of conditions.")] = None,
    losses: Annotated[str | None, Option(help="SCAN's losses to keep on. By default class,cluster,purity.")] = None,
    hold_out: Annotated[
        float | None, Option(help="The share of patients kept for testing: 0.2 on an encoder, 0 from scratch.")
    ] = None,
    adapt: Annotated[bool, Option("--adapt", help="Also adapt the encoder itself to these photos.")] = False,
    adapter_epochs: Annotated[
        int | None, Option(min=1, help="Implies --adapt. By default 10 on a graphics card and 2 on a CPU.")
    ] = None,
    built_in: Annotated[bool, Option(help="Keep the default model's built-in conditions, on its encoder.")] = True,
    seed: int = 0,
    layout: LayoutOption = None,
    condition: ConditionOption = None,
    column: ColumnOption = None,
    tables: TablesOption = True,
    encoding: EncodingOption = None,
    json_progress: Annotated[bool, Option("--json-progress", help="Print progress as lines of JSON.")] = False,
) -> None:
    """Train a model on photos of common conditions."""
    if backbone and (encoder or adapt or adapter_epochs):
        raise ScanError("--backbone trains from scratch, so it cannot be combined with --encoder or --adapt.")
    settings = TrainingSettings.from_defaults(
        method,
        backbone and backbone.lower(),
        encoder=encoder,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        image_size=image_size,
        clusters=clusters,
        losses=losses and tuple(name.strip() for name in losses.split(",")),
        hold_out=hold_out,
        adapter_epochs=adapter_epochs or (get_default_adapter_epochs() if adapt else 0),
        keep_built_in=built_in,
        seed=seed,
    )
    source_layout = parse_layout(layout, condition, column, tables, encoding)
    loaded_sources = [read_source(path, method == "representative", source_layout) for path in sources]
    if settings.adapter_epochs and os.environ.get("RANK", "0") == "0":  # torchrun starts one process for each rank.
        photo_count = sum(len(source.photos) for source in loaded_sources)
        minutes = math.ceil(estimate_adapter_seconds(photo_count, settings) / 60)
        print_warnings([f"Adapting the encoder will take roughly {format_count(minutes, 'minute')}."])
    with print_progress_lines() if json_progress else show_progress_bars() as progress:
        outcome = train_model(loaded_sources, out, settings, progress)
        if outcome is None:
            return
        summary = summarize_training(outcome, progress)
    write_atomically(out / "summary.json", json.dumps(summary).encode())
    remember_photo_directories(sources)
    print_warnings(outcome.base.problems)
    if not json_progress:
        print_message(_format_summary(summary, out))


def _format_summary(summary: dict[str, Any], directory: Path) -> str:
    sizes = f"{format_count(summary['photos'], 'photo')} of {format_count(len(summary['conditions']), 'condition')}"
    lines = [
        f"Wrote {directory}: {sizes} in {summary['sub_clusters']} sub-clusters.",
        f"Cluster error: {summary['cluster_error']:.1%}.",
    ]
    if summary["held_out"]:
        lines.append(f"On {format_count(summary['held_out'], 'photo')} of held-out patients: {_format_top(summary)}.")
    if summary["default"]:
        lines.append(f"The default model, taught the same photos: {_format_top(summary['default'])}.")
    if missing := summary["missing_serious"]:
        lines.append(f"This model cannot suggest these serious conditions of the default one: {', '.join(missing)}.")
    return "\n".join(lines)


def _format_top(accuracies: dict[str, Any]) -> str:
    return f"top-1 {accuracies['top_1']:.0%}, top-3 {accuracies['top_3']:.0%}"
