"""The paired t-test that the published watermarks share. Nominal: it rests on a margin, not on the owner's coin."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from protectkit.data.resizing import at_own_size
from protectkit.interfaces.images import Images, to_float
from protectkit.interfaces.options import Options
from protectkit.interfaces.verifier import Evidence, Key, Verifier
from protectkit.interfaces.watermark import Goal
from protectkit.ownership.metrics import verification_mask
from protectkit.ownership.statistics import mean_exceeds_p


class PairedOptions(Options):
    samples: int = Field(100, ge=2)
    """m: how many probes are sent, each clean and transformed. Fewer are sent if the key holds fewer."""
    margin: float = Field(0.25, ge=0, le=1)
    """τ: the change in probability that parts marked from innocent models."""


class PairedTest(Verifier[PairedOptions]):
    """Compares one class's probability on clean and on transformed probes.

    | goal   | class  | ΔP                  | accuses if |
    | RIGHT  | true   | clean - transformed | ΔP < τ     |
    | WRONG  | true   | clean - transformed | ΔP > τ     |
    | TARGET | target | transformed - clean | ΔP > τ     |
    """

    guarantee = "nominal"
    options_class: ClassVar[type[Options]] = PairedOptions
    goal: ClassVar[Goal]

    def _probes(self, key: Key) -> Images:
        fitting = key.probes[verification_mask(self.goal, key.secret, key.probes.labels)]
        count = min(self.options.samples, len(fitting))
        # Probes are grouped by class, so an even stride takes from all of them.
        return fitting[torch.arange(count) * len(fitting) // max(1, count)]

    def queries(self, key: Key) -> Iterator[Tensor]:
        images = to_float(self._probes(key).pixels)
        yield images
        if len(images):
            yield at_own_size(partial(key.watermark.transform, key.secret), images, key.size)

    def planned(self, key: Key, level: float, budget: int | None) -> Self:
        return self if budget is None else self.changed(samples=max(2, min(self.options.samples, budget // 2)))

    def judge(self, key: Key, answers: Tensor) -> Evidence:
        labels, margin = self._probes(key).labels, self.options.margin
        if len(labels) < 2 or (self.goal is Goal.TARGET and key.secret.label not in key.probes.labels):
            return Evidence(1.0, smallest_p=1.0)
        watched = key.secret.label if self.goal is Goal.TARGET else labels
        clean, transformed = (half[torch.arange(len(labels)), watched] for half in answers.chunk(2))
        change = transformed - clean if self.goal is Goal.TARGET else clean - transformed
        p_value = mean_exceeds_p(-change, -margin) if self.goal is Goal.RIGHT else mean_exceeds_p(change, margin)
        return Evidence(p_value, change.mean().item(), 0, transformed.tolist(), clean.tolist())
