"""The expected values are computed by hand."""

import math

import pytest
import torch
from torch import tensor

from scan_core.training.banks import MemoryBanks
from scan_core.training.losses import class_loss, cluster_loss, purity_loss
from scan_core.training.methods.pcn import compute_mixture_distances

RIGHT, UP, LEFT, DOWN = (1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0)
ODDS_1_TO_3 = tensor([[0, math.log(3)]] * 2)


def test_class_loss():
    assert class_loss(ODDS_1_TO_3, tensor([0, 1])) == pytest.approx((math.log(4) + math.log(4 / 3)) / 2)


def test_cluster_loss_weights_by_the_inverse_root_of_size():
    expected = (math.log(4) / 2 + math.log(4 / 3) / 4) / (1 / 2 + 1 / 4)
    assert cluster_loss(ODDS_1_TO_3, tensor([0, 1]), sizes=tensor([4, 16])) == pytest.approx(expected)


def test_purity_loss():
    # The anchor (3, 0) is not normalised: 5 - 2 + 0.3. The second triplet gives 0 - 2 + 0.3, which is clamped to 0.
    loss = purity_loss(tensor([(3.0, 0), RIGHT]), tensor([(0, 4.0), RIGHT]), tensor([RIGHT, LEFT]), margin=0.3)
    assert loss == pytest.approx(3.3 / 2)


def test_pcn_weights_distances_by_responsibility():
    near = 1 / (1 + math.exp(-4))
    assert compute_mixture_distances(tensor([RIGHT]), tensor([[RIGHT, LEFT]])).item() == pytest.approx(
        4 * (1 - near), abs=1e-6
    )


def create_banks(features, labels, clusters):
    banks = MemoryBanks(tensor(labels), 2, max(clusters) + 1, momentum=0.5)
    banks.features.copy_(tensor(features))
    banks.clusters.copy_(tensor(clusters))
    banks.cluster_centroids.copy_(banks.compute_cluster_centroids())
    return banks


def test_initialization_is_k_means_on_unit_features():
    banks = MemoryBanks(tensor([0, 1, 0, 1]), 2, 2, momentum=0.5)
    banks.initialize(5 * tensor([RIGHT, RIGHT, UP, UP]))
    assert banks.cluster_centroids[banks.clusters].tolist() == [list(point) for point in (RIGHT, RIGHT, UP, UP)]
    assert banks.compute_class_centroids(tensor([0, 1])).tolist() == [[0.5, 0.5]] * 2


def test_an_update_has_momentum_and_moves_class_centroids_at_once():
    banks, half = create_banks([RIGHT, RIGHT, LEFT, LEFT], [0, 0, 1, 1], [0, 0, 1, 1]), 0.5**0.5
    banks.update(tensor([0]), tensor([[0.0, 7.0]]))
    assert banks.features[0].tolist() == pytest.approx([half, half])
    assert banks.compute_class_centroids(tensor([0]))[0].tolist() == pytest.approx([(1 + half) / 2, half / 2])
    assert banks.cluster_centroids[0].tolist() == list(RIGHT)


def test_a_photo_changes_cluster_and_centroids_follow_every_tenth_step():
    banks = create_banks([RIGHT, RIGHT, UP, UP], [0, 0, 1, 1], [0, 0, 1, 1])
    for _ in range(10):
        banks.update(tensor([0]), tensor([[-0.6, 0.8]]))
    assert banks.clusters.tolist() == [1, 0, 1, 1]
    assert banks.cluster_centroids.flatten().tolist() == pytest.approx([1, 0, -0.2, 2.8 / 3], abs=2e-3)


def test_the_hard_negative_is_in_the_same_cluster_or_else_anywhere():
    banks = create_banks([RIGHT, LEFT, UP, UP, DOWN], [0, 1, 1, 1, 0], [0, 0, 1, 1, 2])
    assert banks.mine_hard_negatives(tensor([0, 2]), tensor([RIGHT, UP])).tolist() == [list(LEFT), list(RIGHT)]


def test_a_small_cluster_is_dissolved_and_the_largest_is_split():
    banks = create_banks([RIGHT] * 4 + [UP] * 4 + [LEFT] * 3 + [(-0.8, -0.6)], [0] * 12, [0] * 8 + [1] * 3 + [2])
    banks.update(tensor([0]), tensor([RIGHT]))
    assert banks.clusters[11] == banks.clusters[10]
    assert banks.clusters[0] != banks.clusters[4]
    assert torch.equal(banks.cluster_sizes, tensor([4, 4, 4]))
    assert torch.allclose(banks.cluster_centroids[[0, 2]], banks.compute_cluster_centroids()[[0, 2]])


def test_assignment_is_by_dot_product_and_not_by_distance():
    banks = create_banks([RIGHT] * 4, [0] * 4, [0, 0, 1, 1])
    banks.cluster_centroids.copy_(tensor([(0.5, 0), (0.6, 0.8)]))  # The first is nearer.
    banks.update(tensor([0]), tensor([RIGHT]))
    assert banks.clusters[0] == 1


def test_a_repeated_index_is_updated_once():
    banks = create_banks([RIGHT, RIGHT, LEFT, LEFT], [0, 0, 1, 1], [0, 0, 1, 1])
    banks.update(tensor([0, 1, 0]), tensor([UP, RIGHT, DOWN]))
    assert banks.features[0].tolist() == pytest.approx([0.5**0.5] * 2)


def test_the_masked_accelerator_path_equals_the_cpu_path(monkeypatch):
    def run_updates():
        torch.manual_seed(0)
        banks = MemoryBanks(torch.arange(120) % 4, 8, 8, momentum=0.5)
        banks.initialize(torch.randn(120, 8))
        for _ in range(40):
            banks.update(torch.randint(120, (16,)), torch.randn(16, 8) + 1)
        return banks

    expected = run_updates()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    actual = run_updates()
    assert torch.equal(actual.clusters, expected.clusters)
    assert torch.allclose(actual.cluster_centroids, expected.cluster_centroids, atol=1e-6)
