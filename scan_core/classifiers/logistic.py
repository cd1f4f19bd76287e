"""scikit-learn's default logistic regression, solved for a batch of problems at once."""

from collections.abc import Callable

import torch
from torch import Tensor

_HISTORY_SIZE = 10
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-4
_MAX_LINE_SEARCH_STEPS = 30


def fit_logistic(
    compute_products: Callable[[Tensor], Tensor], labels: Tensor, problem_count: int, width: int
) -> tuple[Tensor, Tensor]:
    """L-BFGS on the mean cross-entropy plus |weights|^2 / (2 samples), with scikit-learn's stopping criteria.

    The samples are never materialised: `compute_products` maps weights [problems, classes, width] to their products
    with the samples, [problems, classes, samples]. labels: [samples]. Returns the weights and the intercepts.
    """
    sample_count, class_count = len(labels), int(labels.max()) + 1
    # For two classes scikit-learn fits one weight vector, the difference of these two, which doubles the penalty.
    penalty = (2 if class_count == 2 else 1) / sample_count
    targets = torch.eye(class_count, device=labels.device)[:, labels]
    parameters = torch.zeros(problem_count, class_count, width + 1, device=labels.device)
    logits, transposed_products, *_ = torch.func.vjp(compute_products, parameters[..., :-1])

    def compute_logits(parameters: Tensor) -> Tensor:
        return compute_products(parameters[..., :-1]) + parameters[..., -1:]

    def compute_loss(parameters: Tensor, logits: Tensor) -> Tensor:
        entropy = -(logits.log_softmax(dim=1) * targets).sum(dim=(1, 2), keepdim=True) / sample_count
        return entropy + penalty / 2 * _dot(parameters[..., :-1], parameters[..., :-1])

    def compute_gradient(parameters: Tensor, logits: Tensor) -> Tensor:
        errors = (logits.softmax(dim=1) - targets) / sample_count
        weight_gradient = transposed_products(errors)[0] + penalty * parameters[..., :-1]
        return torch.cat([weight_gradient, errors.sum(dim=2, keepdim=True)], dim=2)

    gradient, history = compute_gradient(parameters, logits), list[tuple[Tensor, Tensor]]()
    for _ in range(_MAX_ITERATIONS):
        active = gradient.abs().amax(dim=(1, 2), keepdim=True) > _TOLERANCE
        if not active.any():
            break
        direction = _compute_direction(gradient, history) * active
        # Logits are linear in the parameters, so trying step lengths needs no further pass over the samples.
        change, length, loss = compute_logits(direction), active.float(), compute_loss(parameters, logits)
        for _ in range(_MAX_LINE_SEARCH_STEPS):
            armijo_bound = loss + 1e-4 * length * _dot(gradient, direction)
            too_long = compute_loss(parameters + length * direction, logits + length * change) > armijo_bound
            if not too_long.any():
                break
            length = torch.where(too_long, length / 2, length)
        parameters, logits = parameters + length * direction, logits + length * change
        previous, gradient = gradient, compute_gradient(parameters, logits)
        history = [*history[1 - _HISTORY_SIZE :], (length * direction, gradient - previous)]
    return parameters[..., :-1], parameters[..., -1]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=(1, 2), keepdim=True)


def _compute_direction(gradient: Tensor, history: list[tuple[Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion, over pairs of a step and the change that it made to the gradient."""
    direction, factors = -gradient, []
    for step, change in reversed(history):
        factors.append(_dot(step, direction) / _dot(step, change).clamp(min=1e-20))
        direction = direction - factors[-1] * change
    if history:
        step, change = history[-1]
        direction = direction * _dot(step, change) / _dot(change, change).clamp(min=1e-20)
    for (step, change), factor in zip(history, reversed(factors), strict=True):
        direction = direction + (factor - _dot(change, direction) / _dot(step, change).clamp(min=1e-20)) * step
    return direction
