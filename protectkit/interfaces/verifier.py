"""Testing a suspect. Queries and judgement are apart, so that the answers may come from anywhere."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from protectkit.interfaces.method import Method
from protectkit.interfaces.options import Options

if TYPE_CHECKING:
    from torch import Tensor

    from protectkit.interfaces.images import Images
    from protectkit.interfaces.watermark import Secret, Watermark

Guarantee = Literal["exact", "nominal"]
"""`exact` rests on the owner's coin alone and holds for every innocent model; `nominal` rests on a margin."""


@dataclass(frozen=True)
class Key:
    """All that a test needs."""

    watermark: Watermark[Any]
    secret: Secret
    probes: Images
    """Clean images that crafting never saw, chosen without regard to the secret. Some classes may have none."""
    size: tuple[int, int] | None = None
    """That at which the secret was made, if the probes may be larger; see `protectkit.data.resizing.at_own_size`."""
    members: Images | None = None
    """The first of the secret's `members`, if it has any: unmarked, and as large as the probes."""


@dataclass(frozen=True)
class Evidence:
    p_value: float
    delta_p: float | None = None
    """The paper's confidence score, where the test has one."""
    smallest_p: float = 0.0
    """The lowest p that any answers could have given. Above the level, the verdict is `inconclusive`."""
    marked_scores: Sequence[float] = ()
    decoy_scores: Sequence[float] = ()
    """For the report's plot: the suspect's scores under the secret, and those that they are compared with."""


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["trained-on-data", "no-evidence", "inconclusive"]
    p_value: float
    guarantee: Guarantee
    queries: int
    delta_p: float | None


class Verifier[OptionsT: Options](Method[OptionsT], ABC):
    guarantee: ClassVar[Guarantee]

    @abstractmethod
    def queries(self, key: Key) -> Iterator[Tensor]:
        """Yield batches of float (N, 3, H, W) images in [0, 1]. The core rounds them to uint8."""

    def count(self, key: Key) -> int:
        """How many queries there are. Override it where that is known without making them."""
        return sum(map(len, self.queries(key)))

    def planned(self, key: Key, level: float, budget: int | None) -> Self:
        """The test to run at `level`, with options that keep it within `budget` queries where that is possible."""
        return self

    @abstractmethod
    def judge(self, key: Key, answers: Tensor) -> Evidence:
        """Weigh the suspect's class probabilities: one row a query, in the order of `queries`."""
