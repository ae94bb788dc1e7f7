"""Domain Watermark's two tests."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from pydantic import Field
from scipy.special import stdtrit
from torch import Tensor

from protectkit.interfaces.errors import InputError
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.verifier import Evidence, Key, Verifier
from protectkit.interfaces.watermark import Goal
from protectkit.ownership.paired import PairedOptions, PairedTest
from protectkit.ownership.statistics import rank_p
from protectkit_dw.pool import Pool, open_secret


class DecoyOptions(Options):
    images: int = Field(20, ge=1)
    """Probes sent in each pair of the pool."""


class DecoyRank(Verifier[DecoyOptions]):
    """Ranks the secret pair among its decoys. Neither the queries nor the scores depend on which pair is real."""

    name = "decoy-rank"
    options_class = DecoyOptions
    presets = {"smoke": {"images": 4}}
    guarantee = "exact"

    @staticmethod
    def _pool(key: Key) -> tuple[Pool, int | None]:
        """The pairs whose class the suspect has, and the secret's place among them. It is uniform there too."""
        pool, real = open_secret(key.secret)
        kept = pool.counts(key.probes, 1) > 0
        return pool.among(kept), int(kept[:real].sum()) if kept[real] else None

    def count(self, key: Key) -> int:
        return int(self._pool(key)[0].counts(key.probes, self.options.images).sum())

    def planned(self, key: Key, level: float, budget: int | None) -> Self:
        fewer = (self.changed(images=images) for images in range(self.options.images, 1, -1))
        return next((test for test in fewer if budget is None or test.count(key) <= budget), self.changed(images=1))

    def queries(self, key: Key) -> Iterator[Tensor]:
        return self._pool(key)[0].queries(key.probes, self.options.images)

    def judge(self, key: Key, answers: Tensor) -> Evidence:
        pool, real = self._pool(key)
        if real is None:
            return Evidence(1.0, smallest_p=1.0)
        scores = pool.scores(answers, key.probes, self.options.images)
        # A model that ignores the image would still rank its favourite class first, and that class may have few pairs.
        p_value = 1.0 if (answers == answers[0]).all() else rank_p(scores, real)
        decoys = scores.tolist()
        return Evidence(p_value, None, 1 / len(pool), [decoys.pop(real)], decoys)


class DomainTestOptions(PairedOptions):
    expected_vsr: Share | None = None
    """If given, `verify` sends as many probes as theorem 2 needs at this VSR, instead of `samples`."""
    confidence: Share = 0.9
    """η of theorem 2: the suspect's probability of the true class on clean images."""


def samples_needed(vsr: float, confidence: float, margin: float, level: float) -> int:
    """Theorem 2: the least m with sqrt(m - 1)(V - η + τ) > t(1 - level, m - 1) sqrt(V - V²)."""
    sizes = np.arange(2, 100_000)
    enough = np.sqrt(sizes - 1) * (vsr - confidence + margin) > stdtrit(sizes - 1, 1 - level) * (vsr - vsr**2) ** 0.5
    if not enough.any():
        raise InputError(f"By theorem 2, no number of queries is enough at a VSR of {vsr:g}. It must pass η - τ.")
    return int(sizes[enough.argmax()])


class DomainTest(PairedTest):
    """The paper's proposition 1. It accuses any model that does as well, or as badly, in the domain as outside."""

    name = "domain-t-test"
    options_class = DomainTestOptions
    goal = Goal.RIGHT

    def planned(self, key: Key, level: float, budget: int | None) -> Self:
        options: Any = self.options
        if options.expected_vsr is None:
            return super().planned(key, level, budget)
        needed = samples_needed(options.expected_vsr, options.confidence, options.margin, level)
        if (test := self.changed(samples=needed)).count(key) < 2 * needed:
            raise InputError(f"Theorem 2 asks for {needed} probes of one class, and the key has fewer.")
        return test
