"""Obstructing a backbone, and the few-shot learners that it is obstructed against."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from protectkit.interfaces.method import Method
from protectkit.interfaces.options import Options

if TYPE_CHECKING:
    from torch import Tensor, nn

    from protectkit.engine.backbone import Backbone
    from protectkit.interfaces.images import Images
    from protectkit.interfaces.progress import Progress

Predictor = Callable[["Tensor"], "Tensor"]
"""From float images (N, 3, H, W) in [0, 1] to logits (N, classes)."""


@dataclass(frozen=True)
class Shots:
    """Labelled images of one task: float (N, 3, H, W) in [0, 1], on the backbone's device."""

    images: Tensor
    labels: Tensor
    """int64 (N,), each an index into `classes`. In a multi-label task, 0 or 1 for each image and class."""
    classes: tuple[int, ...]
    """The dataset's own ids of the task's classes."""
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, selection: Tensor | slice) -> Shots:
        return replace(self, images=self.images[selection], labels=self.labels[selection])

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def targets(self) -> Tensor:
        """The labels as a float (N, classes) matrix of 0 and 1."""
        if self.multi_label:
            return self.labels.float()
        return self.images.new_zeros(len(self), len(self.classes)).scatter_(1, self.labels[:, None], 1)

    def losses(self, predict: Predictor) -> Tensor:
        """The cross-entropy of `predict` for each label."""
        logits = predict(self.images)
        if self.multi_label:
            return logits.logaddexp(logits.new_zeros(())) - logits * self.labels
        return -logits.log_softmax(1).gather(1, self.labels[:, None])[:, 0]

    def loss(self, predict: Predictor) -> Tensor:
        return self.losses(predict).mean()

    def among(self, ids: Collection[int]) -> Tensor:
        """For each label, whether it concerns one of the classes with these ids."""
        named = self.labels.new_tensor([one in ids for one in self.classes]).bool()
        return named.expand_as(self.labels) if self.multi_label else named[self.labels]


@dataclass(frozen=True)
class Episode:
    """One few-shot task. The two parts share their classes and no image."""

    support: Shots
    query: Shots


class FSCLearner[OptionsT: Options](Method[OptionsT], ABC):
    """A few-shot classifier, written once for an obstructor's inner loop and for evaluation.

    The core seeds torch's global generator around every call, and restores it afterwards.
    """

    needs_text: ClassVar[bool] = False
    multi_label: ClassVar[bool] = False
    frozen: ClassVar[bool] = False
    """If true, `adapt` neither changes nor differentiates the backbone's weights, so features can be computed once."""

    @abstractmethod
    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        """Learn from `support`; return the function from query images to logits over `support.classes`.

        Tune `backbone` in place if you wish: the core restores it. Do not detach its features, since an obstructor
        differentiates the logits.
        """

    def meta_train(self, backbone: Backbone, episodes: Iterable[Episode]) -> None:
        """Train across tasks, in place. The classical protocol calls this before `adapt`."""

    def scaled(self, rate: float = 1, time: float = 1) -> Self:
        """A copy with the option `learning_rate` times `rate`, and `epochs` or `steps` times `time`, if it has them."""
        values = dict(self.options)
        changes = {name: math.ceil(value * time) for name, value in values.items() if name in ("epochs", "steps")}
        if "learning_rate" in values:
            changes["learning_rate"] = values["learning_rate"] * rate
        return self.changed(**changes)


@dataclass(frozen=True)
class Job:
    """What an obstructor may use. It holds the owner's images only."""

    restricted: frozenset[int]
    images: Images
    """All of the owner's images, on the CPU."""
    draw_task: Callable[[], Episode]
    """A fresh task that has restricted and other classes."""
    learners: Sequence[FSCLearner[Any]]
    original: dict[str, Tensor]
    """The weights before round 0, as `Backbone.load` takes them."""
    progress: Progress
    taps: Sequence[nn.Module] = ()
    """The inner layers whose outputs a learner can read, for `protectkit.engine.probing.tapped`."""
    scratch: dict[str, Any] = field(default_factory=dict)
    """For what is costly and the same in every round. It is empty again after a resume."""


class Obstructor[OptionsT: Options](Method[OptionsT], ABC):
    """Works in rounds. The core stores and measures the weights after each, and decides where to stop."""

    uses_learners: ClassVar[bool] = True
    """If false, `job.learners` is empty and one run serves every learner."""
    reach: ClassVar[float] = 0
    """The share of the encoder's blocks that it needs to change. It raises the default of `backbone.blocks`."""

    @property
    @abstractmethod
    def rounds(self) -> int: ...

    @abstractmethod
    def obstruct(self, backbone: Backbone, job: Job, round_number: int) -> None:
        """Change `backbone` in place, from where the round before left it. Rounds count from 0."""
