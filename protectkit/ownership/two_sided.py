"""Marks that give an image two versions and let a coin release one, and the exact test of which one a model prefers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from protectkit.data.resizing import at_own_size
from protectkit.engine.inference import batch_size_for
from protectkit.interfaces.images import to_float
from protectkit.interfaces.options import Options
from protectkit.interfaces.verifier import Evidence, Key, Verifier
from protectkit.interfaces.watermark import Budgeted, BudgetOptions, Proposal, Secret, Workshop
from protectkit.ownership.statistics import sign_flip_p

STORED_LEVELS = 127
_SHARED_NOISE = 0.1

# In steps of 1/32 of the side. Written out, so that a key's queries never change.
_SHIFTS = (
    *((0, 0), (0, 0), (2, 2), (-2, -2), (-2, 2), (2, -2), (-2, -2), (2, 2)),
    *((2, -2), (-2, 2), (1, 1), (-1, -1), (-1, 1), (1, -1), (-1, -1), (1, 1)),
)


def stored(change: Tensor) -> Tensor:
    """From shares of eps to the int8 that a key keeps."""
    return change.mul(STORED_LEVELS).round().char()


class TwoSided[BudgetT: BudgetOptions](Budgeted[BudgetT]):
    """The secret has `members`, their `groups`, and `coins`: for each group, the side that is released, 0 or 1.

    Every second view of a member is mirrored, unless the secret's `mirrors` is false. If the secret has a `gain`, every
    second pair of views multiplies the change by it, and the views are weighted.
    """

    has_members = True

    @abstractmethod
    def prepare(self, workshop: Workshop) -> dict[str, Tensor]:
        """All of the secret but the coins, which are tossed afterwards."""

    @abstractmethod
    def change(self, secret: Secret, groups: Tensor, images: Tensor) -> Tensor:
        """For each of `images`, in its one of `groups`, as a share of eps. Side 0 adds it and side 1 subtracts it."""

    def sides(self, secret: Secret, groups: Tensor, images: Tensor, gain: float = 1) -> Tensor:
        """Side 0 of all `images`, then side 1 of them all."""
        change = gain * self.options.eps * self.change(secret, groups, images)
        return torch.cat([images + change, images - change]).clamp_(0, 1)

    @staticmethod
    def tossed(tensors: dict[str, Tensor], coins: np.random.Generator) -> Secret:
        return Secret(tensors | {"coins": torch.from_numpy(coins.integers(2, size=int(tensors["groups"].max()) + 1))})

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return self.tossed(self.prepare(workshop), coins)

    def mark(self, secret: Secret, workshop: Workshop) -> Proposal:
        members, groups = secret.tensors["members"], secret.tensors["groups"]
        both = self.sides(secret, groups, to_float(workshop.data.pixels[members])).unflatten(0, (2, -1))
        return Proposal(members, both[secret.tensors["coins"][groups], torch.arange(len(groups))])


class SideOptions(Options):
    pairs: int = Field(4_900, ge=1)
    """The most pairs of queries."""
    views: int = Field(len(_SHIFTS), ge=1, le=len(_SHIFTS))
    """While there are pairs to spare, each image is sent again, shifted or mirrored, up to this many times in all."""


def _weighted(views: Sequence[Tensor]) -> Tensor:
    """A view that confuses the suspect, as mirrored digits do, counts for less. Swapping the sides changes nothing."""
    noise = torch.stack([view.diff(dim=0).square().mean() for view in views])
    noise += _SHARED_NOISE * noise.mean() + 1e-12
    return torch.cat([view * weight for view, weight in zip(views, noise.min() / noise, strict=True)], 1)


class SideTest(Verifier[SideOptions]):
    """Sends both sides of each member, side 0 first whichever was released. The coins enter only the p-value."""

    guarantee = "exact"
    options_class: ClassVar[type[Options]] = SideOptions

    @abstractmethod
    def scores(self, answers: Tensor, labels: Tensor) -> Tensor:
        """How well each answer (2, N, K) fits its label."""

    @abstractmethod
    def leads(self, differences: Tensor) -> Tensor:
        """Each group's summed difference between its sides as a whole number. Negating one must change no other."""

    def _views(self, key: Key) -> list[Tensor]:
        """For each view, its places in `key.members`. They are of the classes that the suspect has."""
        assert key.members is not None
        places = torch.isin(key.members.labels, key.probes.labels).nonzero()[:, 0]
        return list(places.repeat(self.options.views)[: self.options.pairs].split(max(1, len(places))))

    def count(self, key: Key) -> int:
        return 2 * sum(map(len, self._views(key)))

    def planned(self, key: Key, level: float, budget: int | None) -> Self:
        return self if budget is None else self.changed(pairs=max(1, min(self.options.pairs, budget // 2)))

    def queries(self, key: Key) -> Iterator[Tensor]:
        assert key.members is not None
        watermark: Any = key.watermark
        height, width = key.members.size
        gain, mirrors = float(key.secret.tensors.get("gain", 1)), bool(key.secret.tensors.get("mirrors", True))
        for view, places in enumerate(self._views(key)):
            down, right = (round(steps * min(height, width) / 32) for steps in _SHIFTS[view])
            for batch in places.split(batch_size_for((height, width), torch.device("cpu"))) if len(places) else ():
                groups, images = key.secret.tensors["groups"][batch], to_float(key.members.pixels[batch])
                sides = partial(watermark.sides, key.secret, groups, gain=gain if view % 4 > 1 else 1)
                both = at_own_size(sides, images, key.size)
                moved = F.pad(both.flip(3) if view % 2 and mirrors else both, (right, -right, down, -down), "reflect")
                yield moved.unflatten(0, (2, -1)).transpose(0, 1).flatten(0, 1)

    def judge(self, key: Key, answers: Tensor) -> Evidence:
        assert key.members is not None
        if not len(places := torch.cat(views := self._views(key))):
            return Evidence(1.0, smallest_p=1.0)
        groups, coins = key.secret.tensors["groups"][places], key.secret.tensors["coins"]
        scores = self.scores(answers.unflatten(0, (-1, 2)).transpose(0, 1).double(), key.members.labels[places])
        if "gain" in key.secret.tensors:
            scores = _weighted(scores.split(list(map(len, views)), 1))
        totals, asked = scores.new_zeros(2, len(coins)).index_add_(1, groups, scores), groups.unique()
        leads = self.leads((totals[0] - totals[1])[asked]) * (1 - 2 * coins[asked])
        return Evidence(sign_flip_p(leads), None, 0.5 ** len(asked), leads.tolist(), (-leads).tolist())
