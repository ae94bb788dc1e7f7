"""Accuracy and AUROC as means of one value an image, so that one paired interval serves both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import torch
from scipy.stats import rankdata, t
from torch import Tensor


def auroc_pseudovalues(logits: Tensor, labels: Tensor) -> Tensor:
    """(N, A) values whose column means are the AUROCs, and whose variance of the mean is DeLong's (1988)."""
    columns = []
    for scores, present in zip(logits.T.double(), labels.T.bool(), strict=True):
        ranks = torch.from_numpy(rankdata(scores))
        # How many of the other side each image outscores, with half for a tie.
        below = [ranks[side] - torch.from_numpy(rankdata(scores[side])) for side in (present, ~present)]
        share = present.double().mean()
        placed = torch.empty_like(scores)
        placed[present], placed[~present] = below[0] / len(below[1]), 1 - below[1] / len(below[0])
        auroc = placed[present].mean()
        columns.append(auroc + (placed - auroc) / torch.where(present, share, 1 - share))
    return torch.stack(columns, 1).float()


def scores_by_image(logits: Tensor, labels: Tensor, classes: Sequence[int]) -> Tensor:
    """The columns of `logits` stand for `classes`."""
    if labels.ndim == 2:
        return auroc_pseudovalues(logits, labels)
    return (torch.tensor(classes)[logits.argmax(1)] == labels).float()


@dataclass(frozen=True)
class Scores:
    restricted: Tensor
    other: Tensor
    of_class: Callable[[int], float]
    """Computed on demand: most callers want none, and there can be thousands."""

    @classmethod
    def of(cls, values: Tensor, labels: Tensor, restricted: Sequence[int], other: Sequence[int]) -> Self:
        """`values` has the shape of `labels`, with NaN for an image that was never asked about."""

        def among(classes: Sequence[int]) -> Tensor:
            if labels.ndim == 2:
                return values[:, list(classes)].double().mean(1)
            return values[torch.isin(labels, torch.tensor(classes, dtype=torch.long)) & ~values.isnan()].double()

        return cls(among(restricted), among(other), lambda label: among([label]).mean().item())

    @property
    def balanced(self) -> float:
        """What a learner who wants the restricted classes too would maximise."""
        return fmean(side.mean().item() for side in (self.restricted, self.other) if len(side))


def paired_margin(before: Tensor, after: Tensor, among: int = 1) -> float:
    """Half the width of the 95% interval of the mean drop, over images. It holds for the worst `among` so many."""
    if len(before) < 2:
        return 1.0
    return float(t.ppf(1 - 0.025 / among, len(before) - 1) * (before - after).std() / len(before) ** 0.5)
