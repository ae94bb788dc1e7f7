"""Selective Synaptic Dampening: Foster et al., AAAI 2024."""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from protectkit.engine.backbone import Backbone
from protectkit.engine.device import device_of
from protectkit.engine.tuning import weight_gradients
from protectkit.interfaces.images import Images, to_float
from protectkit.interfaces.obstruction import Job, Obstructor, Shots
from protectkit.interfaces.options import Options
from protectkit_lto.unadapted import unadapted


class DampeningOptions(Options):
    alpha: PositiveFloat = 20
    """α in the first round: a weight is dampened if it matters this many times more to the restricted classes."""
    alpha_ratio: float = Field(0.5, gt=0, lt=1)
    """What each round multiplies α by."""
    rounds: PositiveInt = 5
    """How many values of α to sweep."""
    strength: PositiveFloat = 1
    """λ. A lower one dampens more."""
    batch_size: PositiveInt = 32
    """Images whose mean gradient is squared at once."""


class SelectiveSynapticDampening(Obstructor[DampeningOptions]):
    """Multiplies a weight by min(1, λ·I_all/I_R) where I_R > α·I_all; I is the mean squared gradient."""

    name = "ssd"
    options_class = DampeningOptions
    uses_learners = False
    presets = {"smoke": {"alpha": 4, "rounds": 1}}

    @property
    def rounds(self) -> int:
        return self.options.rounds

    def _importance(self, backbone: Backbone, job: Job, images: Images, only: frozenset[int] | None) -> list[Tensor]:
        device, classes = device_of(backbone), tuple(range(len(images.classes)))
        # Not from the round's own randomness, so that a resumed run finds the same values.
        order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
        batches = order.split(self.options.batch_size)
        total = [torch.zeros_like(weight) for weight in backbone.parameters()]
        for batch in job.progress(batches, "Weighing the weights"):
            part = images[batch]
            task = Shots(to_float(part.pixels.to(device)), part.labels.to(device), classes, images.classes)
            losses = task.losses(unadapted(backbone, job, task))
            gradients = weight_gradients((losses[task.among(only)] if only else losses).mean(), backbone)
            torch._foreach_addcmul_(total, gradients, gradients, 1 / len(batches))
        return total

    def obstruct(self, backbone: Backbone, job: Job, round_number: int) -> None:
        backbone.load(job.original)
        if "importance" not in job.scratch:
            everything = restricted = job.images
            if not everything.multi_label:
                restricted = everything[torch.isin(everything.labels, torch.tensor(list(job.restricted)))]
            job.scratch["importance"] = (
                self._importance(backbone, job, everything, None),
                self._importance(backbone, job, restricted, job.restricted),
            )
        alpha = self.options.alpha * self.options.alpha_ratio**round_number
        with torch.no_grad():
            for weight, overall, specific in zip(backbone.parameters(), *job.scratch["importance"], strict=True):
                factor = (self.options.strength * overall / specific).clamp_(max=1)
                weight.mul_(torch.where(specific > alpha * overall, factor, 1))
