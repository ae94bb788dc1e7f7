"""Raise the loss on the restricted classes while lowering it on the others."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from protectkit.engine.backbone import Backbone, Weights
from protectkit.engine.tuning import weight_gradients
from protectkit.interfaces.obstruction import Episode, Job, Obstructor, Predictor, Shots
from protectkit.interfaces.options import Options, Share
from protectkit_lto.unadapted import unadapted


class AscentOptions(Options):
    rounds: PositiveInt = 4
    """The most rounds. The weights are measured after each."""
    steps: PositiveInt = 200
    """Outer steps a round."""
    tasks: PositiveInt = 1
    """Tasks a step."""
    update: Literal["bounded", "paper"] = "bounded"
    """`paper` is θ + η·(clip(g_R, ±1) − g_O). `bounded` uses Adam, `ceiling` and `retain`, and costs others less."""
    learning_rate: PositiveFloat = 4e-3
    """η. Under `bounded` it is each round's peak, as a share of the median weight's size."""
    ceiling: float = Field(3, ge=1)
    """An image is left alone once its loss is this many times that of guessing."""
    retain: PositiveFloat = 3
    """The weight of the other classes' loss."""


class LtoOptions(AscentOptions):
    inner_share: Share = 0.1
    """The share of a learner's epochs or steps that it takes in the inner loop."""


# A single task over all classes gives way much sooner than episodes of unseen ones.
_ONE_TASK = {"rounds": 2, "steps": 25, "learning_rate": 6e-3, "ceiling": 6}


def _median_size(weights: Weights) -> float:
    """Adam's steps ignore the weights' scale, and that differs several times over between backbones."""
    return torch.cat([weight.flatten()[::7] for weight in weights.values()]).abs().median().item()


class _Ascent[OptionsT: AscentOptions](Obstructor[OptionsT]):
    keeps_others = True
    presets = {
        "smoke": {"rounds": 1, "steps": 3},
        "quick/clip": _ONE_TASK,
        "quick/attributes": _ONE_TASK,
        "paper": {"update": "paper", "learning_rate": 1e-4, "rounds": 40, "steps": 10, "tasks": 8},
    }

    @property
    def rounds(self) -> int:
        return self.options.rounds

    @abstractmethod
    def predictors(self, backbone: Backbone, job: Job, task: Episode) -> Iterator[Predictor]:
        """The classifiers whose losses count. The backbone has a classifier's weights until the next is asked for."""

    def _gradient(self, backbone: Backbone, query: Shots, predict: Predictor, job: Job) -> list[Tensor]:
        """Of what is minimised: the others' loss less the restricted classes'."""
        losses, is_restricted = query.losses(predict), query.among(job.restricted)
        restricted, others = losses[is_restricted], self.keeps_others * losses[~is_restricted].mean()
        if self.options.update == "paper":
            rising, falling = (weight_gradients(loss, backbone) for loss in (restricted.mean(), others))
            return [other - own.clamp(-1, 1) for own, other in zip(rising, falling, strict=True)]
        ceiling = self.options.ceiling * math.log(2 if query.multi_label else len(query.classes))
        return weight_gradients(self.options.retain * others - restricted.clamp(max=ceiling).mean(), backbone)

    def _mean_gradient(self, backbone: Backbone, job: Job) -> list[Tensor]:
        gradients = (
            self._gradient(backbone, task.query, predict, job)
            for task in (job.draw_task() for _ in range(self.options.tasks))
            for predict in self.predictors(backbone, job, task)
        )
        total, count = next(gradients), 1
        for gradient in gradients:
            torch._foreach_add_(total, gradient)
            count += 1
        return total if count == 1 else [part / count for part in total]

    def obstruct(self, backbone: Backbone, job: Job, round_number: int) -> None:
        options, weights = self.options, list(backbone.parameters())
        bounded = options.update == "bounded"
        optimizer = (torch.optim.Adam if bounded else torch.optim.SGD)(weights, options.learning_rate, fused=True)
        peak = options.learning_rate * _median_size(job.original)
        for step in job.progress(range(options.steps), f"Round {round_number + 1} of {self.name}"):
            for weight, gradient in zip(weights, self._mean_gradient(backbone, job), strict=True):
                weight.grad = torch.empty_like(weight).copy_(gradient)  # Fused steps need the weight's own layout.
            if bounded:
                # Up from zero since Adam starts afresh, and down again so that no step's noise is left in the result.
                optimizer.param_groups[0]["lr"] = peak * math.sin(math.pi * (step + 0.5) / options.steps)
            optimizer.step()
            optimizer.zero_grad()


class LearningToObstruct(_Ascent[LtoOptions]):
    """Takes the gradients where a learner ends up, to first order, and applies them where it started."""

    name = "lto"
    options_class = LtoOptions
    presets = {**_Ascent.presets, "paper": {**_Ascent.presets["paper"], "inner_share": 1}}

    def predictors(self, backbone: Backbone, job: Job, task: Episode) -> Iterator[Predictor]:
        for learner in job.learners:
            adapt = learner.scaled(time=self.options.inner_share).adapt
            if learner.frozen:
                yield adapt(backbone.primed(task.support.images, task.query.images), task.support)
            else:
                with backbone.restored():
                    yield adapt(backbone, task.support)


class NoF(_Ascent[AscentOptions]):
    """The same without a learner."""

    name = "no-f"
    options_class = AscentOptions
    uses_learners = False

    def predictors(self, backbone: Backbone, job: Job, task: Episode) -> Iterator[Predictor]:
        yield unadapted(backbone, job, task.query)


class OnlyR(NoF):
    """Ascent on the restricted classes alone."""

    name = "only-r"
    keeps_others = False
    # Nothing holds it back, so it spends the budget in far fewer steps.
    presets = NoF.presets | {
        "quick": {"rounds": 8, "steps": 20},
        "quick/clip": {"steps": 3},
        "quick/attributes": {"steps": 3},
    }
