"""Distribution Calibration (Yang et al., "Free Lunch for Few-shot Learning"), which is SCAN's episode learner.

Each support photo is calibrated with the means and covariances of its two nearest base classes. Samples are drawn
from that Gaussian, and a logistic regression is fitted on the support and the samples together.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from scan_core.classifiers.logistic import fit_logistic
from scan_core.errors import ScanError

NEAREST_CLASS_COUNT = 2
ADDED_COVARIANCE = 0.21
SAMPLES_PER_CLASS = 750


def signed_sqrt(features: Tensor) -> Tensor:
    return features.sign() * features.abs().sqrt()


@dataclass(frozen=True)
class CalibratedSamples:
    """A batch of episodes' training sets. A sample is `mean + noise @ factors`, and is never materialised."""

    support: Tensor  # [episodes, photos, width]
    means: Tensor  # [episodes, photos, width]
    nearest: Tensor  # [episodes, photos, NEAREST_CLASS_COUNT]
    factors: Tensor  # [base classes, rank, width]
    noise: Tensor  # [photos, samples a photo, NEAREST_CLASS_COUNT * rank + 1]

    def compute_products(self, weights: Tensor) -> Tensor:
        """[episodes, classes, width] to [episodes, classes, support photos and then each one's samples]."""
        along_factors = torch.einsum("ecw,brw->ebcr", weights, self.factors)
        along_nearest = along_factors[
            torch.arange(len(weights), device=weights.device)[:, None, None], self.nearest
        ].permute(0, 3, 1, 2, 4)
        # Adding a constant to every entry of a covariance adds one direction: all ones.
        along_ones = ADDED_COVARIANCE**0.5 * weights.sum(dim=2)[..., None, None].expand(*along_nearest.shape[:3], 1)
        deviations = torch.einsum(
            "ecpr,psr->ecps", torch.cat([along_nearest.flatten(3), along_ones], dim=3), self.noise
        )
        sampled = deviations + (weights @ self.means.mT)[..., None]
        return torch.cat([weights @ self.support.mT, sampled.flatten(2)], dim=2)

    def expand_labels(self, support_labels: Tensor) -> Tensor:
        return torch.cat([support_labels, support_labels.repeat_interleave(self.noise.shape[1])])


class DistributionCalibration:
    def __init__(self, base_features: Tensor, base_labels: Tensor, seed: int = 0) -> None:
        classes = [signed_sqrt(base_features[base_labels == label]) for label in base_labels.unique()]
        if len(classes) < NEAREST_CLASS_COUNT:
            raise ScanError(
                f"Distribution Calibration needs {NEAREST_CLASS_COUNT} base conditions; found {len(classes)}."
            )
        self.base_means = torch.stack([rows.mean(dim=0) for rows in classes])
        self.factors = (
            pad_sequence([_compute_covariance_factor(rows) for rows in classes], True) / NEAREST_CLASS_COUNT**0.5
        )
        self.generator = torch.Generator().manual_seed(seed)

    def calibrate(self, support: Tensor, shot: int) -> tuple[CalibratedSamples, Tensor]:
        """The training sets, and the origin [episodes, 1, width] that they are centred on for faster convergence."""
        support = signed_sqrt(support)
        nearest = torch.cdist(support, self.base_means[None]).topk(NEAREST_CLASS_COUNT, largest=False).indices
        means = (support + self.base_means[nearest].sum(dim=2)) / (1 + NEAREST_CLASS_COUNT)
        shape = support.shape[1], max(1, SAMPLES_PER_CLASS // shot), NEAREST_CLASS_COUNT * self.factors.shape[1] + 1
        origin, noise = means.mean(dim=1, keepdim=True), torch.randn(shape, generator=self.generator).to(support.device)
        return CalibratedSamples(support - origin, means - origin, nearest, self.factors, noise), origin

    def compute_logits(self, support: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
        """support, queries: [episodes, photos, width]; labels: [support photos]. Returns [episodes, queries, way]."""
        samples, origin = self.calibrate(support, int((labels == 0).sum()))
        weights, intercepts = fit_logistic(
            samples.compute_products, samples.expand_labels(labels), len(support), support.shape[2]
        )
        return (signed_sqrt(queries) - origin) @ weights.mT + intercepts[:, None]


def _compute_covariance_factor(rows: Tensor) -> Tensor:
    """F with F.T @ F equal to the rows' covariance, and no more rows than columns."""
    return torch.linalg.qr((rows - rows.mean(dim=0)) / max(1, len(rows) - 1) ** 0.5, mode="r").R.clone()  # type: ignore[no-any-return]
