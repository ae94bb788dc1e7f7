"""Domain Watermark as a plugin."""

import numpy as np
from torch import Tensor

from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Images
from protectkit.interfaces.watermark import Budgeted, Goal, Proposal, Secret, Workshop
from protectkit_dw.crafting import craft
from protectkit_dw.options import PRESETS, DomainOptions
from protectkit_dw.pool import build_pool, open_secret

_MOST_DECOYS = 25


class DomainWatermark(Budgeted[DomainOptions]):
    """A marked model classifies one class correctly in a secret domain where other models fail.

    Guo et al., "Domain Watermark: Effective and Harmless Dataset Copyright Protection is Closed at Hand", 2023.
    """

    name = "dw"
    options_class = DomainOptions
    presets = PRESETS
    goal = Goal.RIGHT
    verifiers = ("decoy-rank", "domain-t-test")
    keeps_secret_under = frozenset({"rate", "eps", "lambda3", "unseen_domains"})

    def check(self, data: Images) -> None:
        if not (self.options.rounds or self.options.warm_start):
            raise InputError("With dw.rounds=0 and no dw.warm_start, no pixel would change.")

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        pool = build_pool(self.options, workshop)
        return pool.secret(real=int(coins.integers(len(pool))))

    def mark(self, secret: Secret, workshop: Workshop) -> Proposal:
        return craft(*open_secret(secret), workshop.count, self.options, workshop)

    def decoys(self, secret: Secret) -> list[Secret]:
        pool, real = open_secret(secret)
        alike = ((pool.labels == pool.labels[real]) & (pool.owners != pool.owners[real])).nonzero()[:, 0].tolist()
        return [pool.secret(pair) for pair in alike[:: 1 + len(alike) // _MOST_DECOYS]]

    def transform(self, secret: Secret, images: Tensor) -> Tensor:
        pool, real = open_secret(secret)
        return pool.render(int(pool.owners[real]), pool.mixings[real : real + 1], images)
