"""Closed-form classifiers on the output of any layer."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_POOLED_WIDTH = 1024


def pooled(output: Tensor) -> Tensor:
    """A vector an image: feature maps on a coarse grid, or the first token beside the mean of the others."""
    if output.ndim == 4:
        side = min(*output.shape[2:], max(1, math.isqrt(_POOLED_WIDTH // output.shape[1])))
        output = F.adaptive_avg_pool2d(output, side)
    elif output.ndim == 3:
        output = torch.cat([output[:, 0], output.mean(1)], 1)
    return output.flatten(1).to(torch.float32, copy=True)


@contextmanager
def tapped(layers: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """Collects the pooled output of each of `layers` that runs meanwhile."""
    found: list[Tensor] = []

    def collect(_: nn.Module, __: object, output: object) -> None:
        if isinstance(output, Tensor):
            found.append(pooled(output))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(collect))
        yield found


@dataclass(frozen=True)
class Whitener:
    """Evens out the directions of a layer, so that neither a shrunken nor an inflated one hides a class."""

    centre: Tensor
    directions: Tensor
    variances: Tensor

    @classmethod
    def fitted(cls, features: Tensor) -> Self:
        centre = features.mean(0)
        # MPS has neither double precision nor `eigh`.
        centred = (features - centre).to("cpu" if features.is_mps else features.device).double()
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
        return cls(centre, directions.to(centre), variances.clamp(min=0).to(centre))

    def __call__(self, features: Tensor, shrinkage: float) -> Tensor:
        """`shrinkage` is added to every variance, as a share of their mean."""
        floor = shrinkage * self.variances.mean() + 1e-20
        return (features - self.centre) @ self.directions * (self.variances + floor).rsqrt()


def ridge_coefficients(kernel: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """What the similarities of a query to the support are multiplied by to give its scores."""
    return torch.linalg.solve(kernel + penalty * torch.eye(len(kernel), device=kernel.device), targets)
