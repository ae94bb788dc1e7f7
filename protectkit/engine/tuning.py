"""The one few-shot training loop, for learners to share."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from protectkit.interfaces.errors import Diverged, InputError
from protectkit.interfaces.obstruction import Shots


def shuffled_batches(support: Shots, epochs: int, batch_size: int) -> Iterator[Shots]:
    for _ in range(epochs):
        yield from (support[batch] for batch in torch.randperm(len(support)).split(batch_size))


def minimise(losses: Iterable[Tensor], optimizers: Sequence[torch.optim.Optimizer]) -> None:
    """Take one step for each loss. `losses` must be lazy, so that each is computed after the step before it."""
    for loss in losses:
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def adamw(weights: Iterable[Tensor], learning_rate: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, learning_rate, fused=True)


def weight_gradients(loss: Tensor, backbone: nn.Module) -> list[Tensor]:
    """One for each weight. The graph is kept, since a learner's head serves several losses."""
    if not loss.isfinite():
        raise Diverged("The loss is no longer finite. Lower the learning_rate of the obstructor or of its learner.")
    weights = list(backbone.parameters())
    found = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True) if loss.requires_grad else ()
    if all(gradient is None for gradient in found):
        raise InputError(
            "The learner's logits have no gradient in the backbone's weights. Its `adapt` must use the backbone that it"
            " is given, not a copy, and must not detach the features of the queries."
        )
    return [torch.zeros_like(w) if gradient is None else gradient for w, gradient in zip(weights, found, strict=True)]


def trapezoid(step: int, steps: int, rise: int) -> float:
    """A share of the peak rate: it rises over the first 1/`rise` of the steps, and falls over the last half."""
    done = (step + 0.5) / steps
    return min(1, rise * done, 2 * (1 - done))
