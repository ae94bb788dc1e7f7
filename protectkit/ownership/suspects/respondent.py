"""What every kind of suspect comes down to, and the input that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from protectkit.interfaces.errors import require_known
from protectkit.interfaces.images import to_float, to_pixels
from protectkit.interfaces.options import Options

_NORMALISATIONS = {
    "none": (0, 0, 0, 1, 1, 1),
    "imagenet": (0.485, 0.456, 0.406, 0.229, 0.224, 0.225),
    "cifar10": (0.4914, 0.4822, 0.4465, 0.247, 0.2435, 0.2616),
    "half": (0.5,) * 6,
    "255": (0, 0, 0, *(1 / 255,) * 3),
}


def _read_normalisation(value: Any) -> Any:
    if isinstance(value, str) and "," not in value:
        return _NORMALISATIONS[require_known("normalisation", value, _NORMALISATIONS)]
    return value.split(",") if isinstance(value, str) else value if value is None else np.ravel(value).tolist()


def _read_size(value: Any) -> Any:
    sides = str(value).lower().split("x") if isinstance(value, str | int) else value
    return sides * 2 if sides and len(sides) == 1 else sides


Side = Annotated[int, Field(ge=8, le=4096)]
Normalisation = tuple[float, float, float, PositiveFloat, PositiveFloat, PositiveFloat]


class SuspectOptions(Options):
    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_read_size)] = None
    normalize: Annotated[Normalisation | None, BeforeValidator(_read_normalisation)] = None
    batch: int | None = Field(default=None, ge=1, le=10_000)
    arch: str | None = None
    trust_model: bool = False
    protocol: Literal["json", "kserve"] | None = None
    timeout: PositiveFloat = 60


@dataclass(frozen=True)
class Respondent:
    name: str
    answer: Callable[[Tensor, int], Any]
    """From uint8 (N, 3, H, W) queries, and the number of the first, to its answers in any form."""
    batch: int
    classes: Sequence[str] | None = None
    """If it names its own."""
    address: str | None = None
    """What tells it from other suspects, if its answers cost money."""


@dataclass(frozen=True)
class Feed:
    """The form of a model's input."""

    size: tuple[int, int] | None = None
    normalize: Sequence[float] | None = None
    channels: int = 3
    channels_last: bool = False
    dtype: str = "float32"
    batch: int | None = None
    """If it takes no other."""

    @classmethod
    def declared(cls, shape: Sequence[Any], dtype: str) -> Self:
        """From a declared input shape, in which whatever is no positive number may vary."""
        if len(shape) != 4:
            return cls(dtype=dtype)
        batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in shape)
        last = sides[2] in (1, 3) and sides[0] not in (1, 3)
        channels, (height, width) = sides.pop(2 * last), sides
        return cls((height, width) if height and width else None, None, channels or 3, last, dtype, batch)

    def under(self, options: SuspectOptions) -> Self:
        return replace(self, size=options.size or self.size, normalize=options.normalize or self.normalize)

    def resized(self, pixels: Tensor) -> Tensor:
        """Float, in [0, 1]."""
        images = to_float(pixels)
        if self.size and self.size != images.shape[2:]:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True).clamp_(0, 1)
        return images

    def __call__(self, pixels: Tensor) -> Tensor:
        images = self.resized(pixels)
        if self.dtype == "uint8":
            images = to_pixels(images)
        elif self.normalize:
            mean, deviation = images.new_tensor(self.normalize).view(2, 3, 1, 1)
            images = (images - mean) / deviation
        if self.channels == 1:
            images = images.float().mean(1, keepdim=True).to(images.dtype)
        if self.batch and len(images) < self.batch:
            images = images[[*range(len(images)), *[0] * (self.batch - len(images))]]
        return (images.permute(0, 2, 3, 1) if self.channels_last else images).contiguous()
