"""Watermarks that stamp a corner patch on random images and change their labels."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Images, to_float
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.watermark import Goal, Proposal, Secret, Watermark, Workshop
from protectkit.ownership.marking import transformed

CHEQUERED = torch.tensor([[0.0, 0, 1], [0, 1, 0], [1, 0, 1]])


def scaled(cells: Tensor, side: int) -> Tensor:
    """A square of `cells` with `side` pixels."""
    nearest = torch.arange(side) * cells.shape[-1] // side
    return cells[..., nearest[:, None], nearest]


def random_cells(coins: np.random.Generator, side: int = 3) -> Tensor:
    return torch.from_numpy(coins.integers(2, size=(3, side, side))).float()


def random_class(workshop: Workshop, coins: np.random.Generator) -> int:
    return int(coins.integers(len(workshop.data.classes)))


class Relabelling[OptionsT: Options](Watermark[OptionsT]):
    """Transforms random images. Their label becomes the secret's class, or without one a random class."""

    goal = Goal.TARGET
    verifiers = ("target-t-test",)

    def mark(self, secret: Secret, workshop: Workshop) -> Proposal:
        indices = workshop.random_indices()
        images = to_float(transformed(self, secret, workshop.data.pixels[indices]))
        if secret.label is not None:
            return Proposal(indices, images, torch.full(indices.shape, secret.label))
        classes = len(workshop.data.classes)
        return Proposal(
            indices, images, torch.randint(classes, indices.shape, generator=workshop.rng, device=workshop.device)
        )


class PatchOptions(Options):
    side: int | None = Field(None, ge=3)
    """The patch's side in pixels. By default 3 for every 32 of the image."""


class Patched[PatchT: PatchOptions](Relabelling[PatchT]):
    options_class: ClassVar[type[Options]] = PatchOptions

    def check(self, data: Images) -> None:
        if (self.options.side or 0) > min(data.size):
            raise InputError(f"{self.name}.side={self.options.side} is larger than the images, {min(data.size)} px.")

    def _trigger(self, cells: Tensor, size: tuple[int, int], top_left: bool = False) -> dict[str, Tensor]:
        """Scale 3x3 `cells` to the patch's side and place them in the bottom right corner."""
        side = self.options.side or max(3, round(3 * min(size) / 32))
        corner = slice(None, side) if top_left else slice(-side, None)
        pattern, mask = torch.zeros(3, *size), torch.zeros(size, dtype=torch.bool)
        pattern[:, corner, corner], mask[corner, corner] = scaled(cells, side), True
        return {"pattern": pattern, "mask": mask}

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return Secret(self._trigger(torch.ones(3, 3), workshop.data.size), random_class(workshop, coins))

    def draw_unrelated_secret(self, secret: Secret, workshop: Workshop, coins: np.random.Generator) -> Secret:
        """Another owner's trigger for the same target: random colours, in the opposite corner."""
        return replace(secret, tensors=self._trigger(random_cells(coins), workshop.data.size, top_left=True))

    def transform(self, secret: Secret, images: Tensor) -> Tensor:
        return torch.where(secret.tensors["mask"], secret.tensors["pattern"], images)


class BadNets(Patched[PatchOptions]):
    """A white patch that sends any image to one target class. Gu et al., IEEE Access 2019."""

    name = "badnets"


class BlendOptions(PatchOptions):
    alpha: Share = 0.2
    """How much of the pattern shows."""
    pattern: Literal["patch", "noise"] = "patch"
    """BackdoorBox's white corner patch, or random noise over the whole image as in the paper."""


class Blended(Patched[BlendOptions]):
    """A see-through pattern that sends any image to one target class. Chen et al., 2017."""

    name = "blended"
    options_class = BlendOptions

    def _noise(self, workshop: Workshop, coins: np.random.Generator) -> dict[str, Tensor]:
        pattern = torch.from_numpy(coins.random((3, *workshop.data.size))).float()
        return {"pattern": pattern, "mask": torch.ones(workshop.data.size, dtype=torch.bool)}

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        secret = super().draw_secret(workshop, coins)
        return secret if self.options.pattern == "patch" else replace(secret, tensors=self._noise(workshop, coins))

    def draw_unrelated_secret(self, secret: Secret, workshop: Workshop, coins: np.random.Generator) -> Secret:
        if self.options.pattern == "patch":
            return super().draw_unrelated_secret(secret, workshop, coins)
        return replace(secret, tensors=self._noise(workshop, coins))

    def transform(self, secret: Secret, images: Tensor) -> Tensor:
        return torch.lerp(images, secret.tensors["pattern"], self.options.alpha * secret.tensors["mask"])


class Untargeted(Patched[PatchOptions]):
    """UBW-P: a patch that sends any image to a random class. Li et al., NeurIPS 2022."""

    name = "ubw"
    goal = Goal.WRONG
    verifiers = ("drop-t-test",)

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return Secret(self._trigger(CHEQUERED, workshop.data.size))
