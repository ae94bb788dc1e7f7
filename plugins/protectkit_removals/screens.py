"""Guarding a served model against queries."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.networks import Classifier
from protectkit.interfaces.options import Counts, Options, Share
from protectkit.interfaces.removal import Removal, Served, Taker


class ShrinkOptions(Options):
    pad: int = Field(4, ge=1, le=16)
    """The pixels lost, for every 32 of the image."""


class ShrinkPad(Removal[ShrinkOptions]):
    """Shrinks each image and pads it with black at a random offset. Li et al., ICLR Workshop 2021."""

    name = "shrinkpad"
    options_class = ShrinkOptions
    sweep = ("pad", (2, 4))

    def _moved(self, images: Tensor, rng: torch.Generator) -> Tensor:
        count, _, height, width = images.shape
        rows, columns = (max(1, round(self.options.pad * side / 32)) for side in (height, width))
        small = F.interpolate(images, (height - rows, width - columns), mode="bilinear", antialias=True)
        windows = F.pad(small, (columns, columns, rows, rows)).unfold(2, height, 1).unfold(3, width, 1)
        top, left = (torch.randint(most + 1, (count,), generator=rng, device=rng.device) for most in (rows, columns))
        return windows[torch.arange(count, device=rng.device), :, top, left]

    def serve(self, model: Classifier, taker: Taker) -> Served:
        def logits(images: Tensor) -> Tensor:
            return model(self._moved(images, taker.rng))

        return Served(logits, lambda images: logits(images).argmax(1) != model(images).argmax(1))


class ScaleOptions(Options):
    factors: Counts = Field((3, 5, 7, 9, 11), min_length=1)
    """What the pixels are multiplied by."""
    threshold: Share = 0.5
    """An image whose class survives this share of the factors gets a random answer."""


class ScaleUp(Removal[ScaleOptions]):
    """A trigger keeps its class however bright the image is made. Guo et al., ICLR 2023."""

    name = "scale-up"
    options_class = ScaleOptions
    sweep = ("threshold", (0.5, 1))

    def serve(self, model: Classifier, taker: Taker) -> Served:
        def consistency(images: Tensor) -> Tensor:
            plain, *scaled = (model((images * factor).clamp(max=1)).argmax(1) for factor in (1, *self.options.factors))
            return (torch.stack(scaled) == plain).float().mean(0)

        return Served.screened(model, consistency, self.options.threshold, taker)
