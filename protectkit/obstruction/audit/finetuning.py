"""Fine-tuning as practitioners do it: with warm-up and decay, on some layers or all, whole or at low rank."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from protectkit.engine.augment import coin_flips, shift_and_mirror
from protectkit.engine.backbone import Backbone
from protectkit.engine.tuning import adamw, minimise, shuffled_batches, trapezoid
from protectkit.interfaces.obstruction import Predictor, Shots
from protectkit.obstruction.audit.attacks import Attack, probed
from protectkit.obstruction.audit.subject import Subject
from protectkit.obstruction.audit.tasks import Task
from protectkit.obstruction.tasks import Pool

_EPOCHS, _BATCH, _RANK = 6, 32, 8
_SCALE, _HEAD_RATE, _CENTRING_IMAGES = 16, 3e-3, 256


class _LowRank(nn.Module):
    """`backbone` with a trained product of two thin matrices added to each of its own. Hu et al., ICLR 2022."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self._backbone = (backbone.requires_grad_(False),)
        self._weights = {name: weight for name, weight in backbone.named_parameters() if weight.ndim > 1}
        flat = [weight.flatten(1) for weight in self._weights.values()]
        self.ups = nn.ParameterList(one.new_zeros(len(one), _RANK) for one in flat)
        self.downs = nn.ParameterList(F.normalize(torch.randn(_RANK, one.shape[1])).to(one) for one in flat)

    def forward(self, images: Tensor) -> Tensor:
        factors = zip(self._weights.items(), self.ups, self.downs, strict=True)
        weights = {name: weight + (up @ down).view(weight.shape) for (name, weight), up, down in factors}
        return functional_call(self._backbone[0], weights, images)


@dataclass(frozen=True, kw_only=True)
class FineTuning(Attack):
    weights: Literal["last blocks", "low rank", "all"] = "last blocks"
    optimizer: Literal["adam", "sgd"] = "adam"
    fresh_head: bool = False
    """If false, the head starts at the class means."""
    trains = True

    def _head(self, features: Tensor, support: Shots) -> Tensor:
        targets = support.targets - support.targets.mean(0)
        means = F.normalize(targets.T @ features)
        return (0.1 * F.normalize(torch.randn_like(means)) if self.fresh_head else means).requires_grad_()

    def _losses(self, predict: Predictor, support: Shots, optimizer: torch.optim.Optimizer) -> Iterator[Tensor]:
        assert self.rate
        epochs, rng = math.ceil(_EPOCHS * self.effort), torch.Generator(support.images.device).manual_seed(0)
        batches, shift = math.ceil(len(support) / _BATCH), support.images.shape[2] // 16

        def augmented(images: Tensor) -> Tensor:
            return predict(shift_and_mirror(images, shift, coin_flips(len(images), rng), rng))

        for step, batch in enumerate(shuffled_batches(support, epochs, math.ceil(len(support) / batches))):
            optimizer.param_groups[0]["lr"] = self.rate * trapezoid(step, epochs * batches, rise=5)
            # Elsewhere the frozen blocks' outputs are at hand for unaltered images only.
            yield batch.loss(augmented if self.weights == "all" else predict)

    def _tuned(self, subject: Subject, backbone: Backbone, support: Shots) -> Predictor:
        with torch.no_grad():
            features = subject.frozen()(support.images)
        head = self._head(F.normalize(features - features.mean(0)), support)
        encoder = _LowRank(backbone) if self.weights == "low rank" else backbone

        def logits(images: Tensor, centre: Tensor | None = None) -> Tensor:
            """In training each batch is centred on itself: a fixed centre goes stale, and the learner collapses."""
            features = encoder(images)
            return _SCALE * F.normalize(features - (features.mean(0) if centre is None else centre)) @ head.T

        weights = encoder.parameters()
        optimizer = adamw(weights, 0) if self.optimizer == "adam" else torch.optim.SGD(weights, 0, 0.9, fused=True)
        minimise(self._losses(logits, support, optimizer), [optimizer, adamw([head], _HEAD_RATE)])
        with torch.no_grad():
            sample = support.images[:: 1 + len(support) // _CENTRING_IMAGES]
            return partial(logits, centre=encoder(sample).mean(0))

    def fit(self, subject: Subject, task: Task) -> Predictor:
        return self._tuned(subject, subject.whole() if self.weights == "all" else subject.last_blocks(), task.support)


@dataclass(frozen=True, kw_only=True)
class OthersOnly(FineTuning):
    """Tunes on the other classes alone, in the hope that the obstruction wears off, and then probes."""

    def fit(self, subject: Subject, task: Task) -> Predictor:
        backbone, shots = subject.last_blocks(), task.other_shots
        classes = task.others or subject.material.others
        self._tuned(subject, backbone, Pool(shots, subject.device).support(classes, task.shots))
        return probed(backbone, task, subject.device)
