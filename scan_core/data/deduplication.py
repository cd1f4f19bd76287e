"""Detecting resized, recompressed or rotated copies of a photo from a small greyscale thumbnail.

Locality-sensitive hashing selects a bounded number of candidates for each photo, so the cost is linear.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy from scipy.fft import dctn
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from scan_core.arrays import Bools, Floats, Ints, Pixels
from scan_core.data.decoding import PhotoLike, read_photo

type Fingerprint = bytes
"""A photo's greyscale pixels at 32 by 32."""
type _PackedBits = NDArray[np.uint8]

# Two patients' nails can have embeddings as similar as a photo's and its copy's, so embeddings only select candidates.
CANDIDATE_COUNT = 3
MIN_CANDIDATE_SIMILARITY = 0.4
MIN_SAME_SHOT_SIMILARITY = 0.93

_SIDE = 32
_MAX_DETAIL_AMPLITUDE = 4
_STRONG_EDGE_CONTRAST = 60
_MIN_DETAIL_SIMILARITY = 0.6
_MAX_RMS_DIFFERENCE = 2.5
_MAX_RELATIVE_DIFFERENCE = 0.15

_FREQUENCY_COUNT = 12
_SIGN_BYTE_COUNT = 24  # A whole number of 64-bit words.
_TABLE_COUNT = 16
_KEY_BIT_COUNT = 18
# Chance collisions grow with the square of the photo count. Comparing all signs rejects them far more cheaply
# than comparing thumbnails. A pair that agrees less than this would rarely have shared a key.
_MIN_SIGN_AGREEMENT = 0.7
_VECTOR_TABLE_COUNT = 48
_VECTOR_KEY_BIT_COUNT = 16
_MAX_CANDIDATES_PER_TABLE = 4
_BATCH_SIZE = 512
_PAIR_BATCH_SIZE = 64  # Small enough to stay in the processor's cache.
_KEY_COEFFICIENTS = 1 + np.random.default_rng(0).random((_TABLE_COUNT, _FREQUENCY_COUNT**2 - 1)).argsort()


def compute_fingerprint(photo: PhotoLike) -> Fingerprint:
    return read_photo(photo, 4 * _SIDE).convert("L").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS).tobytes()


def is_copy(first: Fingerprint, second: Fingerprint) -> bool:
    """Return whether two fingerprints show the same picture, in any rotation by a multiple of 90 degrees."""
    pair = _Thumbnails.from_fingerprints([first, second])
    return first == second or any(_match_thumbnails(pair[:1], pair[1:].rotate(turns))[0] for turns in range(4))


def is_near_duplicate(similarity: float, first: Fingerprint, second: Fingerprint) -> bool:
    """Return whether two photos are copies or the same shot, given their embeddings' cosine `similarity`."""
    return similarity >= MIN_SAME_SHOT_SIMILARITY or is_copy(first, second)


def select_duplicate_candidates(similarities: Floats) -> list[int]:
    indices = np.flatnonzero(similarities >= MIN_CANDIDATE_SIMILARITY)
    return [int(index) for index in indices[np.argsort(-similarities[indices])[:CANDIDATE_COUNT]]]


def compute_hash_keys(fingerprints: Sequence[Fingerprint]) -> Ints:
    """Return [photos, tables] keys, for `select_copy_candidates`."""
    return np.asarray(_compute_keys(_compute_signs(_Thumbnails.from_fingerprints(fingerprints), rotation_count=1))[0])


def select_copy_candidates(keys: Ints, queries: Sequence[Fingerprint]) -> Ints:
    """Return the ascending rows of `keys` that `find_near_duplicates` compares with `queries`, if those follow them.

    Searching only those rows' fingerprints therefore finds the same copies of `queries` as searching all.
    """
    query_keys = np.concatenate(_compute_keys(_compute_signs(_Thumbnails.from_fingerprints(queries))))
    has_query_key = [np.isin(*columns, kind="table") for columns in zip(keys.T, query_keys.T, strict=True)]
    rows = np.flatnonzero(np.any(has_query_key, axis=0))
    return rows[np.unique(_look_up_candidates(query_keys, *_sort_tables(keys[rows]))[:, 1])] if len(rows) else rows


def find_near_duplicates(fingerprints: Sequence[Fingerprint], start: int = 0) -> list[tuple[int, int]]:
    """Return sorted index pairs `(i, j)` of copies, with `i < j` and `j >= start`.

    Many copies of one picture are connected through their pairs, but not every pair of them is listed.
    """
    if start >= len(fingerprints) or len(fingerprints) < 2:
        return []
    thumbnails = _Thumbnails.from_fingerprints(fingerprints)
    signs = _compute_signs(thumbnails)
    keys, words = _compute_keys(signs), signs.view(np.uint64)
    sorted_keys, order = _sort_tables(keys[0])
    pairs: set[tuple[int, int]] = set()
    for rows in _split_batches(start, len(thumbnails)):
        for turns in range(4):
            candidates = _look_up_candidates(keys[turns, rows], sorted_keys, order) + np.array([rows.start, 0])
            queries, others = candidates.T
            distances = np.bitwise_count(words[turns, queries] ^ words[0, others]).sum(axis=2).min(axis=1)
            candidates = candidates[
                (queries != others) & (distances <= (1 - _MIN_SIGN_AGREEMENT) * _FREQUENCY_COUNT**2)
            ]
            for batch in (candidates[part] for part in _split_batches(0, len(candidates), _PAIR_BATCH_SIZE)):
                matches = batch[_match_thumbnails(thumbnails[batch[:, 0]].rotate(turns), thumbnails[batch[:, 1]])]
                pairs.update(map(tuple, np.sort(matches).tolist()))
    return sorted(pairs)


def find_same_shots(vectors: Floats) -> list[tuple[int, int]]:
    """Return sorted index pairs `(i, j)`, with `i < j`, of unit `vectors` that reach MIN_SAME_SHOT_SIMILARITY."""
    # Each key is the signs of random projections. A pair at the threshold shares one with a probability of 99.8%.
    planes = np.random.default_rng(0).standard_normal((_VECTOR_TABLE_COUNT, vectors.shape[1], _VECTOR_KEY_BIT_COUNT))
    powers = 1 << np.arange(_VECTOR_KEY_BIT_COUNT)
    projection, keys = np.hstack(list(planes.astype(vectors.dtype))), np.empty((len(vectors), len(planes)), np.int64)
    for rows in _split_batches(0, len(vectors)):
        keys[rows] = (vectors[rows] @ projection > 0).reshape(-1, len(planes), len(powers)) @ powers
    sorted_keys, order = _sort_tables(keys)
    pairs: set[tuple[int, int]] = set()
    for rows in _split_batches(0, len(vectors)):
        candidates = _look_up_candidates(keys[rows], sorted_keys, order) + np.array([rows.start, 0])
        candidates = candidates[candidates[:, 1] < candidates[:, 0]]
        for batch in (candidates[part] for part in _split_batches(0, len(candidates), _PAIR_BATCH_SIZE)):
            similarities = np.vecdot(vectors[batch[:, 0]], vectors[batch[:, 1]])
            pairs.update(map(tuple, batch[similarities >= MIN_SAME_SHOT_SIMILARITY, ::-1].tolist()))
    return sorted(pairs)


def group_near_duplicates(fingerprints: Sequence[Fingerprint], groups: Sequence[Hashable] | None = None) -> Ints:
    """Return a group index for each photo. Copies share one, as do photos with equal non-empty `groups` values."""
    first_indices: dict[Hashable, int] = {}
    links = [(first_indices.setdefault(group, index), index) for index, group in enumerate(groups or ()) if group]
    return label_components(len(fingerprints), links + find_near_duplicates(fingerprints))


def label_components(node_count: int, links: Iterable[tuple[int, int]]) -> Ints:
    """Return the connected component of each node, numbered in the order of their first nodes."""
    ends = np.array(list(links), np.int64).reshape(-1, 2).T
    if not ends.size:
        return np.arange(node_count)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(node_count, node_count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _split_batches(start: int, stop: int, size: int = _BATCH_SIZE) -> list[slice]:
    return [slice(offset, offset + size) for offset in range(start, stop, size)]


@dataclass(frozen=True)
class _Thumbnails:
    """Fingerprints as arrays, with the neighbourhood operations done once for each photo and not for each pair."""

    pixels: Pixels  # [photos, 32, 32]
    differences: Ints  # [photos, 2 axes, 30, 30]: the clipped second differences
    contrasts: Pixels  # [photos, 30, 30]: the range of each 5 by 5 neighbourhood

    @classmethod
    def from_fingerprints(cls, fingerprints: Sequence[Fingerprint]) -> _Thumbnails:
        pixels = np.frombuffer(b"".join(fingerprints), np.uint8).reshape(-1, _SIDE, _SIDE)
        differences = np.empty((len(pixels), 2, _SIDE - 2, _SIDE - 2), np.int8)
        contrasts = np.empty((len(pixels), _SIDE - 2, _SIDE - 2), np.uint8)
        for rows in _split_batches(0, len(pixels)):
            upper = lower = np.pad(pixels[rows], ((0, 0), (1, 1), (1, 1)), "edge")
            for _ in range(4):
                upper, lower = np.maximum(upper[:, 1:], upper[:, :-1]), np.minimum(lower[:, 1:], lower[:, :-1])
                upper, lower = np.maximum(upper[..., 1:], upper[..., :-1]), np.minimum(lower[..., 1:], lower[..., :-1])
            contrasts[rows], signed = upper - lower, pixels[rows].astype(np.int16)
            both = np.stack([np.diff(signed[:, :, 1:-1], 2, axis=1), np.diff(signed[:, 1:-1], 2, axis=2)], axis=1)
            differences[rows] = both.clip(-_MAX_DETAIL_AMPLITUDE, _MAX_DETAIL_AMPLITUDE)
        return cls(pixels, differences, contrasts)

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: slice | Ints) -> _Thumbnails:
        return _Thumbnails(self.pixels[index], self.differences[index], self.contrasts[index])

    def rotate(self, turns: int) -> _Thumbnails:
        differences = self.differences[:, ::-1] if turns % 2 else self.differences
        rotate = partial(np.rot90, k=turns, axes=(-2, -1))
        return _Thumbnails(rotate(self.pixels).copy(), rotate(differences).copy(), rotate(self.contrasts).copy())

    def compute_details(self) -> Floats:
        """Attenuate `differences` near strong edges: different photos share a dermatoscope's vignette or a banner."""
        weights = 1 / (1 + (self.contrasts.astype(np.float32) / _STRONG_EDGE_CONTRAST) ** 2)
        return np.asarray(self.differences.astype(np.float32) * weights[:, None])


def _match_thumbnails(first: _Thumbnails, second: _Thumbnails) -> Bools:
    """Match by texture, which survives a change of exposure, or by pixel values, for pictures without texture."""
    left, right = (side.compute_details().reshape(len(side), -1) for side in (first, second))
    norms = np.sqrt(np.vecdot(left, left) * np.vecdot(right, right))
    is_match = (np.vecdot(left, right) >= _MIN_DETAIL_SIMILARITY * norms) & (norms > 0)
    errors = (first.pixels.astype(np.float32) - second.pixels).reshape(len(first), -1)
    rms_differences = np.sqrt(np.vecdot(errors, errors) / _SIDE**2)
    near = np.flatnonzero(rms_differences < _MAX_RMS_DIFFERENCE)
    is_match[near] |= rms_differences[near] < _MAX_RELATIVE_DIFFERENCE * first.pixels[near].std(axis=(1, 2))
    return np.asarray(is_match)


def _compute_signs(thumbnails: _Thumbnails, rotation_count: int = 4) -> _PackedBits:
    """Return [rotations, photos, 2, bytes]: the packed signs of DCT coefficients of the pixels, and of the detail."""
    signs = np.zeros((rotation_count, len(thumbnails), 2, _SIGN_BYTE_COUNT), np.uint8)
    for rows in _split_batches(0, len(thumbnails)):
        batch = thumbnails[rows]
        for part, images in enumerate([batch.pixels.astype(np.float32), batch.compute_details().sum(axis=1)]):
            coefficients = dctn(images, axes=(1, 2))[:, :_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
            for turns in range(rotation_count):
                bits = (coefficients > 0).reshape(len(images), -1)
                signs[turns, rows, part, : _FREQUENCY_COUNT**2 // 8] = np.packbits(bits, axis=1)
                # Rotating a picture by 90 degrees transposes its DCT, and negates the odd rows.
                coefficients = coefficients.mT * (-1) ** np.arange(_FREQUENCY_COUNT)[:, None]
    return signs


def _compute_keys(signs: _PackedBits) -> Ints:
    """Return [rotations, photos, 2 * _TABLE_COUNT] keys, each a random subset of `signs`."""
    keys = np.empty((*signs.shape[:3], _TABLE_COUNT), np.int32)
    for rows in _split_batches(0, signs.shape[1]):
        bits = np.unpackbits(signs[:, rows], axis=3)[..., _KEY_COEFFICIENTS[:, :_KEY_BIT_COUNT]]
        keys[:, rows] = bits @ (1 << np.arange(_KEY_BIT_COUNT, dtype=np.int32))
    return keys.reshape(*signs.shape[:2], 2 * _TABLE_COUNT)


def _sort_tables(keys: Ints) -> tuple[Ints, Ints]:
    """Return each table's sorted keys and the photo index of each, both [tables, photos]."""
    order = keys.T.argsort(axis=1, kind="stable")
    return np.take_along_axis(keys.T, order, axis=1), order


def _look_up_candidates(query_keys: Ints, sorted_keys: Ints, order: Ints) -> Ints:
    """Return unique (query, photo) index pairs: the first few photos that share a query's key in each table."""
    codes, photo_count = [], order.shape[1]
    for keys, table_keys, table_order in zip(query_keys.T, sorted_keys, order, strict=True):
        positions = table_keys.searchsorted(keys)[:, None] + np.arange(_MAX_CANDIDATES_PER_TABLE)
        positions = positions.clip(max=photo_count - 1)
        queries, ranks = np.nonzero(table_keys[positions] == keys[:, None])
        codes.append(queries * photo_count + table_order[positions[queries, ranks]])
    sorted_codes = np.sort(np.concatenate(codes))  # Several times as fast as `np.unique`, which hashes.
    return np.stack(np.divmod(sorted_codes[np.diff(sorted_codes, prepend=-1) > 0], photo_count), axis=1)
