"""Leave the images of a restricted class nothing in common, at any depth. docs/obstruct.md says why."""

import math
from collections.abc import Callable, Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from protectkit.engine.backbone import Backbone
from protectkit.engine.tuning import trapezoid
from protectkit.interfaces.errors import Diverged
from protectkit.interfaces.images import to_float
from protectkit.interfaces.obstruction import Job, Obstructor
from protectkit_durable.objective import Anchors, Objective, ObjectiveOptions, drift

_FIRST_GUESS, _CORRECTIONS, _MOST_GROWTH, _TRIED_IMAGES = 3e-5, 3, 10, 32


class DurableOptions(ObjectiveOptions):
    rounds: PositiveInt = 2
    """The most rounds. The weights are measured after each."""
    growth: PositiveFloat = 3
    """What each round multiplies `erase` by. A gentle start leaves good weights for a tight budget to stop at."""
    steps: PositiveInt = 120
    """Steps a round."""
    stride: PositiveFloat = 0.1
    """Each block's peak learning rate is that at which its first step would make the features drift this much."""


def _blocks(tail: nn.Module) -> list[list[nn.Parameter]]:
    parts = tail if isinstance(tail, nn.Sequential) else [tail]
    return [weights for part in parts if (weights := list(part.parameters()))]


@torch.no_grad()
def _peak_rate(weights: Sequence[nn.Parameter], features: Callable[[], Tensor], stride: float) -> float:
    """A rate that suits one block or backbone wrecks another, and the size of the weights does not tell which."""
    start, before, rate = [weight.clone() for weight in weights], features(), _FIRST_GUESS
    for _ in range(_CORRECTIONS):
        for weight in weights:
            if weight.grad is not None:
                weight.sub_(weight.grad.sign(), alpha=rate)
        rate *= min(_MOST_GROWTH, math.sqrt(stride / max(drift(features(), before).item(), 1e-12)))
        torch._foreach_copy_(list(weights), start)
    return rate


class Durable(Obstructor[DurableOptions]):
    """Takes away what any learner would build on, rather than misleading one learner."""

    name = "durable"
    options_class = DurableOptions
    presets = {"smoke": {"rounds": 1, "steps": 3}, "paper": {"steps": 2000}}
    uses_learners = False
    reach = 0.5

    @property
    def rounds(self) -> int:
        return self.options.rounds

    def obstruct(self, backbone: Backbone, job: Job, round_number: int) -> None:
        options, blocks, device = self.options, _blocks(backbone.tail), next(backbone.parameters()).device
        if "anchors" not in job.scratch:
            job.scratch["anchors"] = Anchors.of(backbone, job, device)
        anchors: Anchors = job.scratch["anchors"]
        erase = options.erase * options.growth**round_number
        objective = Objective(backbone, job, anchors, options.model_copy(update={"erase": erase}))
        sample = to_float(anchors.others.pixels[torch.randperm(len(anchors.others))[:_TRIED_IMAGES]].to(device))
        objective.next_loss().backward()
        peaks = [_peak_rate(block, lambda: anchors.whitened(backbone(sample)), options.stride) for block in blocks]

        optimizer = torch.optim.Adam([{"params": block} for block in blocks], betas=(0.9, 0.99), fused=True)
        for step in job.progress(range(options.steps), f"Round {round_number + 1} of {self.name}"):
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * trapezoid(step, options.steps, rise=10)
            optimizer.zero_grad()
            if not (loss := objective.next_loss()).isfinite():
                raise Diverged("The loss of 'durable' is no longer finite. Lower durable.stride.")
            loss.backward()
            optimizer.step()
