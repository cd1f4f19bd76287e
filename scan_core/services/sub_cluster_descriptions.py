"""The text shown for each sub-cluster of an atlas: the user's name for it, or a model-written description."""

import csv
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache

from scan_core.atlas.atlas import Atlas
from scan_core.paths import get_assets_directory
from scan_core.storage.library import Library
from scan_core.taxonomy import find_condition, get_condition_key

_MAX_SIZE_RATIO = 1.5


@dataclass(frozen=True)
class SubClusterDescription:
    text: str
    origin: str
    """One of "user", "model" (written for this sub-cluster) and "taxonomy" (written for the whole condition)."""


def describe_sub_clusters(atlas: Atlas, library: Library | None) -> list[SubClusterDescription]:
    """Return a description for each sub-cluster. Its text is "" for a condition that is not in the taxonomy."""
    user_names = library.get_cluster_names(atlas.identity) if library else {}
    model_texts, descriptions = _match_shipped_descriptions(atlas), []
    for cluster, label in enumerate(atlas.cluster_labels):
        if cluster in user_names:
            descriptions.append(SubClusterDescription(user_names[cluster], "user"))
        elif text := atlas.descriptions[cluster] or model_texts.get(cluster):
            descriptions.append(SubClusterDescription(text, "model"))
        else:
            condition = find_condition(atlas.conditions[label])
            descriptions.append(SubClusterDescription(condition.description if condition else "", "taxonomy"))
    return descriptions


def list_previous_names(atlas: Atlas, library: Library) -> dict[str, list[dict[str, str]]]:
    """Return, by condition key, the user's names for sub-clusters of earlier default models.

    Each has its `name` and the `description` that it replaced. A name is never transferred to a sub-cluster of
    `atlas`, whose photos differ from those that the user named.
    """
    rows = [row for row in _load_table("previous_sub_clusters.csv") if row["atlas"] != atlas.identity]
    user_names = {identity: library.get_cluster_names(identity) for identity in {row["atlas"] for row in rows}}
    previous_names = defaultdict(list)
    for row in rows:
        if name := user_names[row["atlas"]].get(int(row["cluster"])):
            previous_names[get_condition_key(row["condition"])].append(
                {"name": name, "description": row["description"]}
            )
    return dict(previous_names)


@lru_cache(maxsize=1)
def _match_shipped_descriptions(atlas: Atlas) -> dict[int, str]:
    """Assign each row of `sub_clusters.csv` to the sub-cluster that has more than half of the row's photos.

    A sub-cluster gets no description if it is broader than the one that was described: if it matches several rows, or
    has more than `_MAX_SIZE_RATIO` times the row's `size`.
    """
    clusters_by_digest, texts = dict(zip(atlas.digests, atlas.clusters.tolist(), strict=True)), defaultdict(list)
    for row in _load_table("sub_clusters.csv"):
        digests = row["photos"].split()
        cluster, count = Counter(map(clusters_by_digest.get, digests)).most_common(1)[0]
        if cluster is not None and count > len(digests) / 2:
            is_similar_size = len(atlas.cluster_members[cluster]) <= _MAX_SIZE_RATIO * int(row["size"])
            texts[cluster].append(row["description"] if is_similar_size else "")
    return {cluster: matches[0] for cluster, matches in texts.items() if len(matches) == 1}


@cache
def _load_table(file_name: str) -> list[dict[str, str]]:
    with (get_assets_directory() / file_name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
