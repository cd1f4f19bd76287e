"""A small atlas whose correct sub-clusters are known by construction."""

import hashlib
from functools import cache
from unittest.mock import patch

import numpy as np

from scan_core.arrays import l2_normalize
from scan_core.atlas.atlas import append_modality
from scan_core.atlas.building import build_atlas
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto

# (condition, modality, subtype, source, training cluster), with `CELL_SIZE` photos each.
CELLS = [
    # The source separates these photos more than the subtype does, and training clustered them by source.
    *(("Melanoma", 1, subtype, source, source) for subtype in (0, 1) for source in (0, 1)),
    ("Melanoma", 0, 0, 0, 2),
    # Training put this condition in one cluster with the previous one.
    ("Psoriasis", 0, 0, 2, 2),
    ("Morphea", 0, 0, 2, -1),
    ("Morphea", 0, 1, 2, -1),
]
CELL_SIZE = 12
FEATURE_WIDTH = 64


def create_atlas_inputs():
    """Return the keyword arguments of `build_atlas`, and the index into `CELLS` of each photo."""
    rng, cells = np.random.default_rng(0), np.repeat(np.arange(len(CELLS)), CELL_SIZE)
    names, modalities, subtypes, sources, clusters = (np.array(column)[cells] for column in zip(*CELLS, strict=True))
    basis, labels = np.eye(FEATURE_WIDTH), np.unique(names, return_inverse=True)[1]
    directions = basis[labels] + 0.5 * basis[4 + subtypes] + 0.8 * basis[8 + sources]
    features = append_modality(l2_normalize(directions + rng.normal(0, 0.03, directions.shape)), modalities)
    held_out = (np.arange(len(cells)) % 6 == 0) & (clusters >= 0)
    photos = []
    for index, (name, source) in enumerate(zip(names.tolist(), sources, strict=True)):
        file = PhotoFile.from_bytes(f"Jane Doe {index}.jpg" if source == 2 else f"ISIC_{index:07}.jpg", b"%d" % index)
        photos.append(LabelledPhoto(file, name, original_sha256=hashlib.sha256(file.read()).hexdigest()))
    arguments = {"photos": photos, "features": features, "held_out": held_out}
    return arguments | {"clusters": clusters[~held_out], "sources": sources}, cells


def build_atlas_with_pca_layout(**arguments):
    """Skip t-SNE and UMAP, which are slow and have their own tests."""
    with patch("scan_core.atlas.layout.MIN_MANIFOLD_POINTS", 10_000):
        return build_atlas(**arguments)


@cache
def create_atlas():
    return build_atlas_with_pca_layout(**create_atlas_inputs()[0])
