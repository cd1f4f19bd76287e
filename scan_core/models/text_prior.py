"""Text features: how well a name matches a photo, and whether a picture shows skin at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Self

import numpy as np

from scan_core.arrays import Floats, l2_normalize
from scan_core.models.encoders.encoder import Encoder
from scan_core.paths import get_assets_directory
from scan_core.progress import Progress, ignore_progress
from scan_core.taxonomy import find_condition, standardize_name

NAME_PROMPTS = ("{}", "a photo of {}", "{} on the skin", "a clinical photo of {}, a skin condition")
_SUBJECT_PROMPTS = ("{}", "a photo of {}")
_TERM_BATCH_SIZE = 4
# The z-scores, among all skin terms, at which a name's match with its own photos gives it weight 0 and weight 1.
_NAME_WEIGHT_Z_SCORES = (0.2, 1.0)


def get_name_text(name: str) -> str:
    """Return the key of a name's text features. Synonyms share it: "BCC" gives "basal cell carcinoma"."""
    return standardize_name(name).lower()


def encode_terms(
    encoder: Encoder, terms: Sequence[str], prompts: Sequence[str] = NAME_PROMPTS, progress: Progress = ignore_progress
) -> Floats:
    """Return each term's unit text features, averaged over `prompts`."""
    rows: list[Floats] = []
    for batch in batched(terms, _TERM_BATCH_SIZE, strict=False):
        features = encoder.encode_texts([prompt.format(term.lower()) for term in batch for prompt in prompts])
        rows.extend(l2_normalize(features).reshape(len(batch), len(prompts), -1).mean(axis=1))
        progress("Reading names", len(rows), len(terms))
    return l2_normalize(np.array(rows, np.float32))


def encode_names(
    encoder: Encoder, names: Sequence[str], known: Mapping[str, Floats], progress: Progress = ignore_progress
) -> dict[str, Floats]:
    """Return the features of `names` by `get_name_text`, encoding those that `known` lacks.

    A name in the taxonomy is averaged with its description, which matches photos better than either does alone.
    """
    texts, features = dict.fromkeys(map(get_name_text, names)), {}
    for done, text in enumerate(texts, 1):
        if text in known:
            features[text] = known[text]
            continue
        terms = [text, condition.description] if (condition := find_condition(text)) else [text]
        features[text] = l2_normalize(encode_terms(encoder, terms).sum(axis=0))
        progress("Reading names", done, len(texts))
    return features


@dataclass(frozen=True)
class TextPrior:
    skin_terms: Floats  # [terms, width]
    other_subjects: Floats  # [subjects, width]

    @classmethod
    def from_encoder(cls, encoder: Encoder, progress: Progress = ignore_progress) -> Self:
        return cls(
            encode_terms(encoder, _read_terms("skin_terms.txt"), progress=progress),
            encode_terms(encoder, _read_terms("other_subjects.txt"), _SUBJECT_PROMPTS, progress),
        )

    def compute_name_weights(self, names: Floats, pooled_means: Floats) -> Floats:
        """Return a weight from 0 to 1 for each name, given the mean pooled output of its own photos.

        "Group A", or a real name on photos of something else, matches them no better than an average skin term.
        """
        scores = pooled_means @ self.skin_terms.T
        z_scores = ((names * pooled_means).sum(axis=1) - scores.mean(axis=1)) / scores.std(axis=1).clip(min=1e-9)
        return np.asarray(np.interp(z_scores, _NAME_WEIGHT_Z_SCORES, (0, 1)), np.float32)

    def center_names(self, names: Floats) -> Floats:
        """Subtract the mean skin term, leaving what distinguishes each name from "a skin condition"."""
        return np.asarray(names - self.skin_terms.mean(axis=0))

    def compute_skin_margin(self, pooled: Floats) -> Floats:
        """Return the best skin term's similarity to each picture, minus the best other subject's."""
        return np.asarray((pooled @ self.skin_terms.T).max(axis=1) - (pooled @ self.other_subjects.T).max(axis=1))


def _read_terms(file_name: str) -> list[str]:
    return (get_assets_directory() / file_name).read_text(encoding="utf-8").splitlines()
