"""Training with strong augmentation, as in appendix K.1 of the Domain Watermark paper."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.networks import Classifier
from protectkit.engine.seeds import next_seed
from protectkit.engine.training import cross_entropy, fit, untrained
from protectkit.interfaces.options import Options
from protectkit.interfaces.removal import Removal, Taker


class AugmentationOptions(Options):
    degrees: float = Field(15, ge=0, le=180)
    """The largest rotation."""
    distortion: float = Field(0.15, ge=0, lt=1)
    """The largest zoom, shear and shift, as a share."""
    colour: float = Field(0.4, ge=0, le=1)
    """The largest change of brightness, contrast and saturation. Each channel shifts by up to a quarter of it."""


class StrongAugmentation(Removal[AugmentationOptions]):
    """Random rotations, affine maps and colour shifts, on top of the recipe's crops and flips."""

    name = "augmentation"
    options_class = AugmentationOptions
    tries_innocent = True

    def _augmented(self, images: Tensor, rng: torch.Generator) -> Tensor:
        def within(most: float, *shape: int) -> Tensor:
            return (torch.rand(len(images), *shape, generator=rng, device=rng.device) * 2 - 1) * most

        angle, (zoom, shear, left, top) = (
            within(math.radians(self.options.degrees)),
            within(self.options.distortion, 4).T,
        )
        cos, sin = (1 + zoom) * angle.cos(), (1 + zoom) * angle.sin()
        maps = torch.stack([cos, shear - sin, left, sin, cos, top], 1).view(-1, 2, 3)
        grid = F.affine_grid(maps, list(images.shape), align_corners=False)
        images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        brightness, contrast, saturation = (1 + within(self.options.colour, 1, 1, 1) for _ in range(3))
        images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
        images = torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast)
        images = images * brightness + within(self.options.colour / 4, 3, 1, 1)
        return images.clamp(0, 1).contiguous(memory_format=torch.channels_last)

    def retrain(self, taker: Taker) -> Classifier:
        seed = next_seed(taker.rng)
        model = untrained(taker.data, taker.recipe, seed, taker.device)
        usual = cross_entropy(model, taker.recipe)

        def loss(images: Tensor, labels: Tensor, rng: torch.Generator) -> Tensor:
            return usual(self._augmented(images, rng), labels, rng)

        return fit(model, taker.data, taker.recipe, seed, taker.progress, "with strong augmentation", loss)
