"""What a test found. Nothing here gives the key away, so all of it may be shared."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from protectkit.interfaces.verifier import Evidence, Guarantee

_BINS = 20


class Histogram(BaseModel):
    """Counts in equal steps from `low` to `high`. Single scores would tell a suspect which queries were the secret."""

    low: float
    high: float
    marked: list[int]
    decoys: list[int]

    @classmethod
    def of(cls, evidence: Evidence) -> Self | None:
        if not (scores := [*evidence.marked_scores, *evidence.decoy_scores]):
            return None
        span = min(0, np.floor(min(scores))), max(1, np.ceil(max(scores)))
        marked, decoys = (np.histogram(one, _BINS, span)[0] for one in (evidence.marked_scores, evidence.decoy_scores))
        return cls(low=span[0], high=span[1], marked=marked.tolist(), decoys=decoys.tolist())


class Finding(BaseModel):
    """docs/verify.md describes the fields."""

    format_version: Literal[1] = 1
    verdict: Literal["trained-on-data", "no-evidence", "inconclusive"]
    p_value: float
    guarantee: Guarantee
    queries: int
    reason: str | None
    level: float
    tests: int
    uncorrected_p_value: float
    delta_p: float | None
    clean_accuracy: float
    suspect: str
    key: str
    watermark: str
    test: str
    as_committed: bool
    commitment: str
    release_sha256: str
    scores: Histogram | None
