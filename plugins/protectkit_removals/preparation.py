"""What a taker does to the images before training, often with no thought of marks."""

from abc import abstractmethod
from dataclasses import replace
from io import BytesIO

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from protectkit.data.rewriting import LUMA
from protectkit.engine.networks import Classifier
from protectkit.engine.seeds import next_seed
from protectkit.engine.training import train
from protectkit.interfaces.images import Images, to_float, to_pixels
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.removal import Removal, Served, Taker


def _trained_on(images: Images, taker: Taker, role: str) -> Classifier:
    return train(images, taker.recipe, next_seed(taker.rng), taker.device, taker.progress, role)


class JpegOptions(Options):
    quality: int = Field(75, ge=1, le=100)
    """As Pillow counts it, with its usual halving of the colours' resolution."""


class Jpeg(Removal[JpegOptions]):
    """Saves the training images as JPEG. Queries reach the model as they are."""

    name = "jpeg"
    options_class = JpegOptions
    sweep = ("quality", (75, 50))

    def retrain(self, taker: Taker) -> Classifier:
        def saved(pixels: np.ndarray) -> np.ndarray:
            Image.fromarray(pixels).save(file := BytesIO(), "JPEG", quality=self.options.quality)
            return np.asarray(Image.open(file))

        pixels = np.stack([saved(one) for one in taker.data.pixels.permute(0, 2, 3, 1).numpy()])
        return _trained_on(replace(taker.data, pixels=torch.from_numpy(pixels).permute(0, 3, 1, 2)), taker, "on JPEGs")


class _Filter[OptionsT: Options](Removal[OptionsT]):
    @abstractmethod
    def filtered(self, images: Tensor) -> Tensor: ...

    def retrain(self, taker: Taker) -> Classifier:
        pixels = torch.cat([to_pixels(self.filtered(to_float(batch.pixels))) for batch in taker.data.batches(256)])
        return _trained_on(replace(taker.data, pixels=pixels), taker, f"after {self.name}")

    def serve(self, model: Classifier, taker: Taker) -> Served:
        return Served(lambda images: model(self.filtered(images)))


class ResizingOptions(Options):
    scale: Share = 0.75
    """The share of each side that is kept."""


class Resizing(_Filter[ResizingOptions]):
    """Keeps smaller images, and enlarges them again for the network. It treats queries alike."""

    name = "resizing"
    options_class = ResizingOptions
    sweep = ("scale", (0.75, 0.5))

    def filtered(self, images: Tensor) -> Tensor:
        size = [max(1, round(self.options.scale * side)) for side in images.shape[2:]]
        small = F.interpolate(images, size, mode="bilinear", antialias=True)
        return F.interpolate(small, images.shape[2:], mode="bilinear")


class Greyscale(_Filter[Options]):
    """Drops the colours, of training images and queries alike."""

    name = "greyscale"

    def filtered(self, images: Tensor) -> Tensor:
        return (images * torch.from_numpy(LUMA).to(images)[:, None, None]).sum(1, keepdim=True).expand_as(images)


class DilutionOptions(Options):
    share: Share = 0.3
    """Of the taker's training images that come from the release."""


class Dilution(Removal[DilutionOptions]):
    """Mixes a part of the release with unmarked images."""

    name = "dilution"
    options_class = DilutionOptions
    sweep = ("share", (0.3, 0.1))

    def retrain(self, taker: Taker) -> Classifier:
        taken = taker.random_share(self.options.share)
        mixed = taker.clean.replaced(taken, taker.data.pixels[taken], taker.data.labels[taken])
        return _trained_on(mixed, taker, "on a diluted release")
