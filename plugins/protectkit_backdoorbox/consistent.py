"""The label-consistent backdoor: Turner et al., 2019."""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from protectkit.engine.gradients import summed_loss
from protectkit.engine.inference import batch_size_for
from protectkit.interfaces.images import Images, to_float
from protectkit.interfaces.options import Share
from protectkit.interfaces.watermark import Proposal, Secret, Workshop
from protectkit_backdoorbox.patches import CHEQUERED, Patched, PatchOptions, random_class


class ConsistentOptions(PatchOptions):
    eps: Share = 16 / 255
    """The most that the adversarial change moves a pixel. The patch comes on top."""
    step_size: Share = 1.5 / 255
    """Of PGD."""
    steps: int = Field(30, ge=1)
    """Of PGD."""
    class_share: Share = 0.25
    """The most of the target class that is marked. A class that is marked throughout is learnt by its mark alone."""


class FourCorners[ConsistentT: ConsistentOptions](Patched[ConsistentT]):
    """Makes images of the target class hard to recognise, so that a model turns to the patch in their corners."""

    options_class = ConsistentOptions
    presets = {"smoke": {"steps": 2}, "paper": {"steps": 100}}
    clean_label = True

    def _trigger(self, cells: Tensor, size: tuple[int, int], top_left: bool = False) -> dict[str, Tensor]:
        """Mirrored into every corner, so that a crop or a flip leaves one."""
        pattern, mask = super()._trigger(cells, size).values()
        for axis in (-1, -2):
            pattern, mask = pattern.where(mask, pattern.flip(axis)), mask | mask.flip(axis)
        return {"pattern": pattern, "mask": mask}

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return Secret(self._trigger(CHEQUERED, workshop.data.size), random_class(workshop, coins))

    def _chosen(self, secret: Secret, workshop: Workshop) -> Tensor:
        order = replace(workshop, count=len(workshop.data)).random_indices()
        own = order[workshop.data.labels[order] == secret.label]
        return own[: max(1, min(workshop.count, int(self.options.class_share * len(own))))]


class LabelConsistent(FourCorners[ConsistentOptions]):
    name = "label-consistent"

    def _adversarial(self, model: nn.Module, batch: Images, device: torch.device) -> Tensor:
        images, labels, options = to_float(batch.pixels.to(device)), batch.labels.to(device), self.options
        low, high = (images - options.eps).clamp(min=0), (images + options.eps).clamp(max=1)
        for _ in range(options.steps):
            (ascent,) = torch.autograd.grad(summed_loss(model, {}, images.requires_grad_(), labels), images)
            images = (images.detach() + options.step_size * ascent.sign()).clamp(low, high)
        return images.cpu()

    def mark(self, secret: Secret, workshop: Workshop) -> Proposal:
        indices, model, device = self._chosen(secret, workshop), workshop.surrogate(), workshop.device
        batches = list(workshop.data[indices].batches(batch_size_for(workshop.data.size, device)))
        hard = [self._adversarial(model, batch, device) for batch in workshop.progress(batches, "Perturbing")]
        return Proposal(indices, self.transform(secret, torch.cat(hard)))
