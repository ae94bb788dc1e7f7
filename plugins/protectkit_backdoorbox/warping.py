"""WaNet: Nguyen and Tran, ICLR 2021."""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from protectkit.interfaces.images import to_float
from protectkit.interfaces.options import Options
from protectkit.interfaces.watermark import Proposal, Secret, Workshop
from protectkit_backdoorbox.patches import Relabelling, random_class


class WarpOptions(Options):
    grid: int = Field(4, ge=2, le=64)
    """k: the side of the control field."""
    strength: float = Field(0.5, gt=0)
    """s: how far pixels move, in half pixels on average."""
    noise_mode: bool = False
    """Two thirds of the marks get a jittered warp and keep their labels, so that only the exact warp works."""


def draw_control(side: int, coins: np.random.Generator) -> Tensor:
    control = torch.from_numpy(coins.uniform(-1, 1, (2, side, side))).float()
    return control / control.abs().mean()


def identity_and_field(control: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Both (1, H, W, 2), as `grid_sample` takes them."""
    field = F.interpolate(control[None], size, mode="bicubic", align_corners=True).permute(0, 2, 3, 1)
    return F.affine_grid(torch.eye(2, 3)[None], [1, 1, *size], align_corners=True), field


class WaNet(Relabelling[WarpOptions]):
    """A slight, smooth warp that sends any image to one target class."""

    name = "wanet"
    options_class = WarpOptions

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return Secret({"control": draw_control(self.options.grid, coins)}, random_class(workshop, coins))

    def draw_unrelated_secret(self, secret: Secret, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return replace(self.draw_secret(workshop, coins), label=secret.label)

    def _warped(self, secret: Secret, images: Tensor, jitter: Tensor | float = 0) -> Tensor:
        identity, field = identity_and_field(secret.tensors["control"], images.shape[2:])
        grid = (identity + (self.options.strength * field + jitter) / images.shape[2]).clamp(-1, 1)
        return F.grid_sample(images, grid.expand(len(images), -1, -1, -1), align_corners=True)

    def transform(self, secret: Secret, images: Tensor) -> Tensor:
        return self._warped(secret, images)

    def mark(self, secret: Secret, workshop: Workshop) -> Proposal:
        proposal = super().mark(secret, workshop)
        if self.options.noise_mode and proposal.labels is not None:
            cover = workshop.data[proposal.indices[: 2 * workshop.count // 3]]
            jitter = torch.rand(len(cover), *cover.size, 2, generator=workshop.rng, device=workshop.device).cpu()
            proposal.images[: len(cover)] = self._warped(secret, to_float(cover.pixels), 2 * jitter - 1)
            proposal.labels[: len(cover)] = cover.labels
        return proposal
