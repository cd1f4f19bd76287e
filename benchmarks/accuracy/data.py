"""The benchmark's photos, and the model as it was before it learned from any tuning photo."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from assets.build_model import load_sources, select_splits
from scan_core import load_model
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Modality
from scan_core.data.sources import Source
from scan_core.evaluation.libraries import PhotoPool
from scan_core.models.model import Model
from scan_core.progress import ignore_progress
from scan_core.training.finalization import embed_sources, summarize_conditions
from scan_core.training.probe import fit_probe

EXTERNAL_SETS = ("fitzpatrick17k", "pad-ufes-20")


class BenchmarkData:
    def __init__(self, directory: Path) -> None:
        self.sources, self.shipped_model = load_sources(directory), load_model()

    def list_photos(self, name: str, *splits: str, modality: Modality | None = None) -> list[LabelledPhoto]:
        return [p for p in select_splits(self.sources[name], *splits).photos if modality in (None, p.metadata.kind)]

    def load_pool(self, name: str, *splits: str, modality: Modality | None = None, detect: bool = True) -> PhotoPool:
        """With `detect`, the model is not told the modality, as in use."""
        photos = self.list_photos(name, *splits, modality=modality)
        inputs = [replace(p, metadata=replace(p.metadata, kind=None)) for p in photos] if detect else photos
        return embed_sources(self.shipped_model, [Source(inputs)], ignore_progress)[0]

    @cached_property
    def base_pools(self) -> list[PhotoPool]:
        return [self.load_pool(name, "base", detect=False) for name in self.sources if name not in EXTERNAL_SETS]

    @cached_property
    def model(self) -> Model:
        """The shipped model without any photo of the external sets. Of the few-shot conditions it has SD-198's."""
        model = self.shipped_model
        model = replace(model, probe=fit_probe(self.base_pools, model.name_features, bool(model.adapter)))
        few_shot = self.load_pool("sd198", "val", "novel", detect=False)
        return replace(model, prototypes=summarize_conditions(model, [few_shot], is_local=False))
