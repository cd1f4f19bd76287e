import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from scan_core.arrays import l2_normalize
from scan_core.data import deduplication
from scan_core.data.deduplication import (
    compute_fingerprint,
    compute_hash_keys,
    find_near_duplicates,
    find_same_shots,
    group_near_duplicates,
    is_copy,
    select_copy_candidates,
)
from scan_core.data.files import PhotoFile
from tests.synthetic_images import draw_skin, encode_image

IMAGES = [draw_skin(pattern, seed) for pattern in ("spot", "ring") for seed in range(4)]


def add_vignette(image):
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).circle((160, 120), 115, fill=255)
    return Image.composite(image, Image.new("RGB", image.size), mask)


@pytest.mark.parametrize("images", [IMAGES, [add_vignette(image) for image in IMAGES]], ids=["plain", "vignetted"])
@pytest.mark.parametrize(
    "encode_copy",
    [
        lambda image: encode_image(image, quality=40),
        lambda image: encode_image(image.resize((160, 120)), quality=80),
        lambda image: encode_image(image.resize((700, 525)), "WEBP"),
        lambda image: encode_image(image.rotate(90, expand=True)),
        lambda image: encode_image(ImageEnhance.Brightness(image).enhance(0.85)),
    ],
    ids=["recompressed", "smaller", "larger", "rotated", "darker"],
)
def test_each_copy_matches_its_original_alone(images, encode_copy):
    copies = [PhotoFile.from_bytes("copy", encode_copy(image)) for image in images]
    fingerprints, count = [compute_fingerprint(photo) for photo in images + copies], len(images)
    assert find_near_duplicates(fingerprints) == [(index, index + count) for index in range(count)]
    assert find_near_duplicates(fingerprints, start=2 * count - 1) == [(count - 1, 2 * count - 1)]
    assert [is_copy(fingerprints[0], other) for other in fingerprints[count : count + 2]] == [True, False]


def test_searching_the_candidates_equals_searching_all():
    images = [draw_skin(pattern, seed, (160, 120)) for pattern in ("spot", "ring") for seed in range(30)]
    stored = [compute_fingerprint(image) for image in images + images[:1] * 6]
    queries = [compute_fingerprint(images[index].rotate(90 * index, expand=True)) for index in (0, 1, 42)]
    rows = [*select_copy_candidates(compute_hash_keys(stored), queries), *range(len(stored), len(stored) + 3)]
    pairs = find_near_duplicates([(stored + queries)[row] for row in rows], len(rows) - 3)
    assert [(rows[i], rows[j]) for i, j in pairs] == find_near_duplicates(stored + queries, len(stored))
    assert {0, 1, 42} <= {rows[i] for i, _ in pairs}
    assert len(rows) < len(stored)


def test_chance_collisions_rarely_reach_the_thumbnail_comparison(monkeypatch):
    fingerprints = [row.tobytes() for row in np.random.default_rng(0).integers(256, size=(3000, 1024), dtype=np.uint8)]
    match_thumbnails, pair_counts = deduplication._match_thumbnails, []

    def count_pairs(first, second):
        pair_counts.append(len(first))
        return match_thumbnails(first, second)

    monkeypatch.setattr(deduplication, "_match_thumbnails", count_pairs)
    assert find_near_duplicates([*fingerprints, fingerprints[7]]) == [(7, 3000)]
    assert sum(pair_counts) < 100  # About 4,400 pairs share a key.


def test_blank_photos_are_not_copies():
    assert find_near_duplicates([compute_fingerprint(Image.new("L", (64, 64), level)) for level in (90, 91)]) == []


def test_same_shots_equal_those_of_an_exhaustive_search():
    generator = np.random.default_rng(0)
    originals = l2_normalize(generator.normal(size=(600, 64)) + generator.normal(size=64))
    vectors = l2_normalize(np.concatenate([originals, originals[:100] + 0.03 * generator.normal(size=(100, 64))]))
    expected = np.argwhere(np.triu(vectors @ vectors.T >= deduplication.MIN_SAME_SHOT_SIMILARITY, 1))
    assert len(expected) == 100
    assert find_same_shots(vectors) == list(map(tuple, expected))


def test_groups_join_copies_and_patients():
    first, second, third, fourth = map(compute_fingerprint, IMAGES[:4])
    groups = group_near_duplicates([first, second, third, first, fourth], ["", "p1", "", "p1", ""])
    assert groups.tolist() == [0, 0, 1, 0, 2]
    assert group_near_duplicates([]).tolist() == []


def test_comparison_count_is_linear_even_if_all_photos_are_copies(monkeypatch):
    counts, match_thumbnails = [], deduplication._match_thumbnails

    def count_comparisons(first, second):
        counts.append(len(first))
        return match_thumbnails(first, second)

    monkeypatch.setattr(deduplication, "_match_thumbnails", count_comparisons)
    assert np.all(group_near_duplicates([compute_fingerprint(IMAGES[0])] * 600) == 0)
    assert sum(counts) <= 600 * 16
