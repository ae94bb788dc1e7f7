"""The options that belong to no method: `--set release.…` for `protect`, and `--set study.…` for `bench`."""

from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from protectkit.interfaces.options import Options, Share, several
from protectkit.interfaces.recipe import NetworkName

_SEVERAL = BeforeValidator(several)


class ReleaseOptions(Options):
    side: int = Field(32, ge=16, le=256)
    """Marks are made on a view of each image with at most this side, and then enlarged to the image."""
    probe_side: int = Field(224, ge=16, le=1024)
    """The most for the probes in the key, and so for the queries."""
    images_at_once: int = Field(50_000, ge=500)
    """A larger dataset is marked in parts of this size under one secret, which bounds the memory."""


class StudyOptions(Options):
    eps: Annotated[tuple[Share, ...], _SEVERAL] = Field((4 / 255, 8 / 255, 16 / 255), min_length=1)
    """The pixel budgets of the study `eps`."""
    rate: Annotated[tuple[Share, ...], _SEVERAL] = Field((0.01, 0.03, 0.1), min_length=1)
    """The rates of the study `rate`."""
    lambda3: Annotated[tuple[NonNegativeFloat, ...], _SEVERAL] = Field((0, 0.3, 0.9), min_length=1)
    """The weights of the study `lambda3`."""
    unseen_domains: Annotated[tuple[PositiveInt, ...], _SEVERAL] = Field((3, 12, 48), min_length=1)
    """The counts of the study `unseen-domains`."""
    secrets: int = Field(3, ge=2, le=100)
    """How many the study `several-domains` draws."""
    networks: Annotated[tuple[NetworkName, ...], _SEVERAL] = Field(
        ("resnet18", "resnet34", "vgg16-bn", "vgg19-bn"), min_length=1
    )
    """The surrogates and the victims of the study `transfer`."""
