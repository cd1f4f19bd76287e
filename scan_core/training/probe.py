"""Fitting the linear probe of the trained conditions, as a residual on their name scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from scan_core.arrays import Bools, Floats, compute_group_means
from scan_core.evaluation.libraries import PhotoPool
from scan_core.models.built_in import Probe
from scan_core.models.embedding import MODALITIES, Embeddings
from scan_core.models.text_prior import get_name_text
from scan_core.taxonomy import find_condition
from scan_core.training.adapter import compute_sampling

WEIGHT_DECAY = 3e-5
_ITERATION_COUNT = 40
# An adapter has learned the training photos' names, so at full weight their scores leave the residual little to fit.
_ADAPTED_NAME_WEIGHT = 0.5
# The optimiser's variables are the weights divided by this, so that its first steps have a useful size.
_WEIGHT_SCALE = 10.0


def fit_probe(pools: Sequence[PhotoPool], name_features: Mapping[str, Floats], is_adapted: bool = False) -> Probe:
    """Fit on one pool for each source. As in adapter training, a photo competes only within its source and modality.

    A composite label such as "Benign keratosis" is a partial label: any of its members is a correct answer.
    """
    embeddings = Embeddings.concatenate([pool.embeddings for pool in pools])
    label_names, labels = np.unique(np.concatenate([pool.labels for pool in pools]), return_inverse=True)
    sources = np.repeat(np.arange(len(pools)), [len(pool.photos) for pool in pools])
    conditions, membership = _expand_composite_labels(label_names.tolist())
    no_name = np.zeros(embeddings.pooled.shape[1], np.float32)
    names = np.array([name_features.get(get_name_text(name), no_name) for name in conditions], np.float32)
    names *= _ADAPTED_NAME_WEIGHT if is_adapted else 1

    cells, shape = embeddings.modalities * len(label_names) + labels, (len(MODALITIES), len(label_names))
    label_counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    label_means = compute_group_means(embeddings.vectors, cells, int(np.prod(shape))).reshape(*shape, -1)
    counts = label_counts @ membership
    means = membership.T @ (label_means * label_counts[..., None]) / counts.clip(min=1)[..., None]
    probe = Probe(conditions, names, np.zeros(means.shape[1:], np.float32), means.astype(np.float32), counts)

    domains = torch.from_numpy(len(MODALITIES) * sources + embeddings.modalities)
    sample_weights, label_offsets = compute_sampling(torch.from_numpy(labels), domains, len(label_names))
    shares = torch.from_numpy(membership / membership.sum(axis=1, keepdims=True)).float()
    offsets = (label_offsets.exp() @ shares).log().clamp(min=-1e4)
    base_logits = torch.from_numpy(probe.compute_scores(embeddings)) + offsets[domains]
    is_correct = torch.from_numpy(membership[labels])
    weights = _fit_residual(torch.from_numpy(embeddings.vectors), base_logits, is_correct, sample_weights)
    return replace(probe, weights=weights.numpy(force=True))


def _expand_composite_labels(labels: list[str]) -> tuple[list[str], Bools]:
    """Return the conditions, and [labels, conditions] of which each label stands for.

    A composite label is expanded only if all its members are labels too; otherwise it is a condition of its own.
    """
    members = []
    for label in labels:
        condition = find_condition(label)
        is_composite = condition and condition.members and set(condition.members) <= set(labels)
        members.append(condition.members if condition and is_composite else (label,))
    conditions = sorted({name for names in members for name in names})
    return conditions, np.array([np.isin(conditions, names) for names in members])


def _fit_residual(vectors: Tensor, base_logits: Tensor, is_correct: Tensor, sample_weights: Tensor) -> Tensor:
    variables = torch.zeros(base_logits.shape[1], vectors.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([variables], max_iter=_ITERATION_COUNT, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        weights = _WEIGHT_SCALE * variables
        log_probabilities = (base_logits + vectors @ weights.T).log_softmax(dim=1)
        log_likelihoods = log_probabilities.masked_fill(~is_correct, -torch.inf).logsumexp(dim=1)
        loss = WEIGHT_DECAY * weights.square().sum() - sample_weights @ log_likelihoods / sample_weights.sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return _WEIGHT_SCALE * variables.detach()
