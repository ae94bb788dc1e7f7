"""One test of one suspect with one key: which queries, in which order, and what their answers show."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from pydantic import BaseModel, Field, PositiveInt
from torch import Tensor

from protectkit import registry
from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.images import Images, to_pixels
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.verifier import Evidence, Key, Verifier
from protectkit.ownership.findings import Finding, Histogram
from protectkit.ownership.fitness import CLEAN_QUERIES, FEWEST_CLEAN_QUERIES, Fitness, clean_probes, judge_fitness
from protectkit.ownership.keys import OwnerKey, canonical
from protectkit.ownership.verification import decide


class Wishes(Options):
    """What the user may change from the key's own settings."""

    test: str | None = None
    level: Share | None = Field(default=None, lt=1)
    max_queries: PositiveInt | None = None
    options: dict[str, dict[str, Any]] = {}
    """By the name of the test."""


class Terms(BaseModel):
    """All that the queries and the verdict depend on, beside the key."""

    test: str
    test_options: dict[str, Any]
    shared: list[int]
    clean_queries: int
    level: float
    tests: int
    """How many are run together."""


def _verifier(name: str, options: Mapping[str, Any]) -> Verifier[Any]:
    method: Any = registry.load("verifiers", name)
    return method(method.options_class.parse(name, options))


def _narrowed(key: Key, shared: list[int]) -> Key:
    return replace(key, probes=key.probes[torch.isin(key.probes.labels, torch.tensor(shared))])


@dataclass(frozen=True)
class Inquiry:
    owner: OwnerKey
    terms: Terms

    @classmethod
    def planned(cls, owner: OwnerKey, shared: list[int], wishes: Wishes, tests: int = 1) -> Self:
        statement, key, budget = owner.statement, _narrowed(owner.opened(), shared), wishes.max_queries
        name = require_known(f"test for {statement.watermark}", wishes.test or statement.test, key.watermark.verifiers)
        options = (statement.test_options if name == statement.test else {}) | wishes.options.get(name, {})
        level = wishes.level or statement.level
        clean = CLEAN_QUERIES if budget is None else min(CLEAN_QUERIES, max(FEWEST_CLEAN_QUERIES, budget // 10))
        spent = len(clean_probes(key.probes, clean))
        verifier = _verifier(name, options).planned(key, level / tests, None if budget is None else budget - spent)
        settings = verifier.options.model_dump(mode="json")
        terms = Terms(test=name, test_options=settings, shared=shared, clean_queries=clean, level=level, tests=tests)
        inquiry = cls(owner, terms)
        if budget is not None and inquiry.count > budget:
            raise InputError(f"The test '{name}' needs at least {inquiry.count:,} queries, more than --max-queries.")
        return inquiry

    @cached_property
    def _key(self) -> Key:
        return _narrowed(self.owner.opened(), self.terms.shared)

    @cached_property
    def _verifier(self) -> Verifier[Any]:
        return _verifier(self.terms.test, self.terms.test_options)

    @cached_property
    def clean(self) -> Images:
        return clean_probes(self._key.probes, self.terms.clean_queries)

    @cached_property
    def count(self) -> int:
        return len(self.clean) + self._verifier.count(self._key)

    @cached_property
    def digest(self) -> str:
        """Stands for the queries, and gives nothing of them away."""
        terms = self.terms.model_dump(exclude={"level", "tests"})
        return hashlib.sha256(canonical([self.owner.statement.salt, self.owner.commitment, terms])).hexdigest()

    def test_queries(self) -> Iterator[Tensor]:
        """uint8 batches. They follow the clean images."""
        return map(to_pixels, self._verifier.queries(self._key))

    def fitness(self, clean_answers: Tensor, unknown: list[str]) -> Fitness:
        reference = self.owner.statement.reference_accuracy
        return judge_fitness(clean_answers, self.clean, len(self.terms.shared), reference, unknown)

    def finding(self, answers: Tensor, unknown: list[str], key_name: str, suspect: str) -> Finding:
        """`answers` are those to the clean images and, unless those were hopeless, to the test's queries."""
        terms, statement, guarantee = self.terms, self.owner.statement, self._verifier.guarantee
        fitness, rest = self.fitness(answers[: len(self.clean)], unknown), answers[len(self.clean) :]
        evidence = Evidence(1.0) if fitness.hopeless else self._verifier.judge(self._key, rest)
        # Bonferroni: it holds however the tests depend on one another.
        p_value, smallest = (min(1.0, terms.tests * p) for p in (evidence.p_value, evidence.smallest_p))
        verdict = decide(replace(evidence, p_value=p_value, smallest_p=smallest), guarantee, 0, terms.level).verdict
        reason = None
        if verdict == "inconclusive":
            reason = f"No answers could have given a p-value below {smallest:.2g}, and the level is {terms.level:g}."
            reason += " The suspect lacks too many of the classes." * (len(terms.shared) < len(self.clean.classes))
        if fitness.doubt and verdict != "trained-on-data":
            verdict, reason = "inconclusive", fitness.doubt
        committed = (statement.test, statement.test_options, statement.level)
        return Finding(
            verdict=verdict,
            p_value=p_value,
            guarantee=guarantee,
            queries=len(answers),
            reason=reason,
            level=terms.level,
            tests=terms.tests,
            uncorrected_p_value=evidence.p_value,
            delta_p=evidence.delta_p,
            clean_accuracy=fitness.accuracy,
            suspect=suspect,
            key=key_name,
            watermark=statement.watermark,
            test=terms.test,
            as_committed=(terms.test, terms.test_options, terms.level) == committed,
            commitment=self.owner.commitment,
            release_sha256=statement.release_sha256,
            scores=Histogram.of(evidence),
        )
