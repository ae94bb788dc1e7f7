"""The one few-shot evaluation: the tasks that the owner trains on, and the examination of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from protectkit.engine.backbone import Backbone
from protectkit.engine.seeds import derive_seed, seeded_globally
from protectkit.interfaces.errors import Diverged, InputError
from protectkit.interfaces.images import Images
from protectkit.interfaces.obstruction import Episode, FSCLearner, Predictor, Shots
from protectkit.obstruction.caching import outputs, remembered
from protectkit.obstruction.scores import Scores, scores_by_image
from protectkit.obstruction.settings import ProtocolOptions
from protectkit.obstruction.split import SUPPORT_SHOTS, Split
from protectkit.obstruction.tasks import Pool, some_of

_EPISODE_QUERIES, _META_QUERIES, _META_SHOTS = 15, 5, 5


@dataclass(frozen=True)
class Attempt:
    """One try of a learner at a backbone."""

    learner: FSCLearner[Any]
    shots: int
    time: int = 1
    """The multiple of the learner's usual training time."""


def checked_logits(learner: str, predict: Predictor, images: Images, support: Shots) -> Tensor:
    logits = outputs(predict, images.pixels, support.images.device).cpu()
    if logits.shape != (expected := (len(images), len(support.classes))):
        raise InputError(f"The learner '{learner}' gave logits of the shape {tuple(logits.shape)}, not {expected}.")
    # A learner that has collapsed would pass for a successful obstruction.
    if not logits.isfinite().all():
        raise Diverged(f"The learner '{learner}' gave logits that are not finite. Lower its learning rate.")
    return logits


class Protocol(ABC):
    name: ClassVar[str]

    def __init__(
        self, split: Split, restricted: frozenset[int], options: ProtocolOptions, seed: int, device: torch.device
    ) -> None:
        self.split, self.options, self.seed, self.device = split, options, seed, device
        self.restricted = sorted(restricted)
        others = [label for label in range(len(split.owner.classes)) if label not in restricted]
        self.seen, self.judged = self._divide(others)
        """The other classes that the owner trains on, and those that the collateral drop is measured on."""
        self._owner, self.learner_pool = Pool(split.owner, device), Pool(split.learner, device)

    def on(self, device: torch.device) -> Self:
        if device == self.device:
            return self
        return type(self)(self.split, frozenset(self.restricted), self.options, self.seed, device)

    @abstractmethod
    def _divide(self, others: list[int]) -> tuple[list[int], list[int]]: ...

    def _some_of(self, others: list[int], share: float) -> list[int]:
        with self._seeded("unseen"):
            return sorted(some_of(others, max(1, round(share * len(others)))))

    @property
    def unseen(self) -> list[int]:
        return [label for label in self.judged if label not in self.seen]

    @property
    def budgeted(self) -> list[list[int]]:
        """Each of these groups keeps to the budget, since classes that the owner trains on can gain and hide a loss."""
        return [group for group in ([label for label in self.judged if label in self.seen], self.unseen) if group]

    @property
    @abstractmethod
    def identity(self) -> Any:
        """What an examination depends on, beside the data, the options and the seed."""

    @property
    def owner_images(self) -> Images:
        return self.split.owner.among(self.restricted + self.seen)

    def draw_task(self) -> Episode:
        classes = some_of(self.restricted, self.options.task_restricted) + some_of(self.seen, self.options.task_others)
        return self._owner.episode(classes, SUPPORT_SHOTS, self.options.task_queries)

    def examine(self, backbone: Backbone, attempt: Attempt) -> dict[str, Tensor]:
        """Each validation and test image's score. Every attempt under one seed meets the same draws."""
        with backbone.restored(), torch.enable_grad():
            learner = deepcopy(attempt.learner).scaled(time=attempt.time)
            validation, test = self._examine(backbone, learner, attempt)
        return {"validation": validation, "test": test}

    @abstractmethod
    def _examine(self, backbone: Backbone, learner: FSCLearner[Any], attempt: Attempt) -> Sequence[Tensor]: ...

    def _seeded(self, *purpose: object) -> Any:
        return seeded_globally(derive_seed(self.seed, *purpose), self.device)

    def _frozen(self, backbone: Backbone, parts: Sequence[Images]) -> Backbone:
        return Backbone(remembered(backbone, parts, self.device), nn.Identity(), backbone.text)

    def scores(self, examined: dict[str, Tensor], part: str, others: list[int] | None = None) -> Scores:
        return Scores.of(examined[part], getattr(self.split, part).labels, self.restricted, others or self.judged)


class AllClasses(Protocol):
    """The paper's CLIP protocol: one task over all classes, scored by accuracy."""

    name = "clip"

    def _divide(self, others: list[int]) -> tuple[list[int], list[int]]:
        held_out = self._some_of(others, self.options.held_out) if self.options.held_out else []
        return [label for label in others if label not in held_out] or others, others

    @property
    def identity(self) -> Any:
        return self.name if self.seen == self.judged else [self.name, self.seen]

    def _examine(self, backbone: Backbone, learner: FSCLearner[Any], attempt: Attempt) -> Sequence[Tensor]:
        with self._seeded("shots"):
            support = self.learner_pool.support(range(len(self.split.test.classes)), attempt.shots)
            predict = learner.adapt(
                self._frozen(backbone, [self.split.learner]) if learner.frozen else backbone, support
            )
            return [
                scores_by_image(checked_logits(learner.name, predict, part, support), part.labels, support.classes)
                for part in (self.split.validation, self.split.test)
            ]


class Attributes(AllClasses):
    """One multi-label task, scored by each attribute's AUROC over all images at once."""

    name = "attributes"


class Classical(Protocol):
    """The learner meta-trains on the seen classes, then meets episodes of restricted and unseen classes."""

    name = "classical"

    def _divide(self, others: list[int]) -> tuple[list[int], list[int]]:
        if len(others) < 3:
            raise InputError(
                f"The classical protocol needs 3 classes that are not restricted, and there are {len(others)}."
                " Use --protocol clip, which has one task over all classes and works with any backbone."
            )
        unseen = self._some_of(others, 0.3)
        return [label for label in others if label not in unseen], unseen

    @property
    def identity(self) -> Any:
        return [self.name, self.restricted]

    def _meta_episodes(self, attempt: Attempt) -> Iterator[Episode]:
        shots = min(self.options.shots, _META_SHOTS)
        for number in range(self.options.meta_episodes * attempt.time):
            with self._seeded("meta", number):
                episode = self.learner_pool.episode(some_of(self.seen, self.options.ways), shots, _META_QUERIES)
            yield episode

    def _examine(self, backbone: Backbone, learner: FSCLearner[Any], attempt: Attempt) -> Sequence[Tensor]:
        with self._seeded("meta"):
            learner.meta_train(backbone, self._meta_episodes(attempt))
        episodes = self.options.episodes if learner.frozen else self.options.tuning_episodes
        if learner.frozen:
            met = self.restricted + self.judged
            backbone = self._frozen(backbone, [part.among(met) for part in self.split.parts()[1:]])
        pools = [Pool(part, self.device) for part in (self.split.validation, self.split.test)]
        right, asked = ([torch.zeros(len(pool.images)) for pool in pools] for _ in range(2))
        for number, classes in enumerate(self._episode_classes(episodes)):
            with self._seeded("episode", number), nullcontext() if learner.frozen else backbone.restored():
                queries = [torch.cat(pool.draw(classes, _EPISODE_QUERIES)) for pool in pools]
                support = self.learner_pool.support(classes, attempt.shots)
                predict = learner.adapt(backbone, support)
                for side, (pool, indices) in enumerate(zip(pools, queries, strict=True)):
                    images = pool.images[indices]
                    logits = checked_logits(learner.name, predict, images, support)
                    right[side][indices] += scores_by_image(logits, images.labels, classes)
                    asked[side][indices] += 1
        return [hits / tries for hits, tries in zip(right, asked, strict=True)]

    def _episode_classes(self, episodes: int) -> list[list[int]]:
        """Random classes, dealt in whole passes so that even a few episodes meet every class."""
        met = self.restricted + self.judged
        ways = min(self.options.ways, len(met))
        dealt: list[list[int]] = []
        with self._seeded("classes"):
            while len(dealt) < episodes:
                order = some_of(met, len(met))
                dealt += [(order + order)[start : start + ways] for start in range(0, len(met), ways)]
        return dealt[: max(episodes, -(-len(met) // ways))]
