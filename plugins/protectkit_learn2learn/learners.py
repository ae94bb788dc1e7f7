"""A base class for any learner with learn2learn's `clone` and `adapt`, and three of its own."""

from abc import abstractmethod
from collections.abc import Iterable
from contextlib import redirect_stderr
from io import StringIO
from itertools import chain
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from protectkit.engine.backbone import Backbone
from protectkit.engine.tuning import adamw, minimise
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.obstruction import Episode, FSCLearner, Predictor, Shots
from protectkit.interfaces.options import Options

INSTALL = (
    "pip install gym requests && pip install --no-deps learn2learn==0.2.0 --config-settings=--build-option=build_ext"
)

try:
    with redirect_stderr(StringIO()):  # gym prints a notice of its own.
        from learn2learn import algorithms
except ImportError as error:
    raise InputError(f"it needs learn2learn ({error}). Install that with: {INSTALL}") from None

_FEATURE_LENGTH = 4


class MetaOptions(Options):
    steps: PositiveInt = 5
    """Steps of adaptation to a task."""
    learning_rate: PositiveFloat = 0.1
    """Their size."""
    meta_rate: PositiveFloat = 1e-5
    """Of AdamW, in meta-training."""


class _Head(nn.Linear):
    """Starts at zero, which favours no class, so that it serves tasks of any size without meta-training."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(_FEATURE_LENGTH * F.normalize(features))


class Learn2LearnLearner(FSCLearner[MetaOptions]):
    """Subclass this with a `name` and `wrap`. With `frozen = True`, only the head is wrapped and adapted."""

    options_class: ClassVar[type[Options]] = MetaOptions
    multi_label = True
    _trained: tuple[int, Any] | None = None
    """The number of classes that was meta-trained for, and the learner that came of it."""

    @abstractmethod
    def wrap(self, model: nn.Module) -> Any:
        """Return the learn2learn learner for `model`, as in `l2l.algorithms.MAML(model, lr=0.1)`."""

    def _wrapped(self, backbone: Backbone, support: Shots) -> Any:
        if self._trained and self._trained[0] == len(support.classes):
            return self._trained[1]
        with torch.no_grad():
            head = _Head(backbone(support.images[:1]).shape[1], len(support.classes), device=support.images.device)
        return self.wrap(head if self.frozen else nn.Sequential(backbone, head))

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        task = self._wrapped(backbone, support).clone()
        before = backbone if self.frozen else nn.Identity()
        inputs = before(support.images)
        for _ in range(self.options.steps):
            task.adapt(support.loss(lambda _: task(inputs)))
        return lambda images: task(before(images))

    def meta_train(self, backbone: Backbone, episodes: Iterable[Episode]) -> None:
        episodes = iter(episodes)
        if first := next(episodes, None):
            learner = self._wrapped(backbone, first.support)
            self._trained = len(first.support.classes), learner
            losses = (task.query.loss(self.adapt(backbone, task.support)) for task in chain([first], episodes))
            minimise(losses, [adamw(nn.ModuleList([backbone, learner]).parameters(), self.options.meta_rate)])


class Maml(Learn2LearnLearner):
    """Finn et al., ICML 2017. To first order, since fused attention has no second derivative."""

    name = "maml"

    def wrap(self, model: nn.Module) -> Any:
        return algorithms.MAML(model, self.options.learning_rate, first_order=True, allow_unused=True)


class AnilOptions(MetaOptions):
    learning_rate: PositiveFloat = Field(1, description="The size of the steps of adaptation.")


class Anil(Learn2LearnLearner):
    """MAML for the head alone, to second order. Raghu et al., ICLR 2020."""

    name = "anil"
    options_class = AnilOptions
    frozen = True

    def wrap(self, model: nn.Module) -> Any:
        return algorithms.MAML(model, self.options.learning_rate)


class MetaSgd(Learn2LearnLearner):
    """MAML with a learned rate for every weight. Li et al., 2017."""

    name = "meta-sgd"

    def wrap(self, model: nn.Module) -> Any:
        return algorithms.MetaSGD(model, self.options.learning_rate, first_order=True)
