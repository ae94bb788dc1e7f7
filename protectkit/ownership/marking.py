"""From a watermark's proposal to the images that would be released."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from protectkit.engine.inference import batch_size_for
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Images, to_float, to_pixels
from protectkit.interfaces.watermark import Proposal, Secret, Watermark


@dataclass(frozen=True)
class Marks:
    """The uint8 `pixels` and the `labels` that replace the images at `indices`."""

    indices: Tensor
    pixels: Tensor
    labels: Tensor

    def released(self, data: Images) -> Images:
        return data.replaced(self.indices, self.pixels, self.labels)


def marked_count(rate: float, size: int) -> int:
    # The nudge keeps 0.29 * 100 from rounding down to 28.
    count = math.floor(rate * size + 1e-9)
    if not count:
        raise InputError(f"A rate of {rate:g} marks none of {size} images. The lowest that marks one is 1/{size}.")
    return count


def transformed(watermark: Watermark[Any], part: Secret, pixels: Tensor) -> Tensor:
    """uint8 images under a transform, a few at a time so that their floats stay in the processor's cache."""
    result, size = torch.empty_like(pixels), 2 * batch_size_for(pixels.shape[2:], pixels.device)
    for given, place in zip(pixels.split(size), result.split(size), strict=True):
        place.copy_(to_pixels(watermark.transform(part, to_float(given))))
    return result


def budget_levels(watermark: Watermark[Any]) -> int:
    """The most grey levels that a pixel may change by."""
    return 255 if watermark.pixel_budget is None else math.floor(watermark.pixel_budget * 255 + 1e-6)


def enforce(watermark: Watermark[Any], proposal: Proposal, data: Images, count: int) -> Marks:
    """Refuse a proposal that breaks the rate or the label rule; round it to uint8 and clip it to the pixel budget."""

    def require(condition: object, problem: str) -> None:
        if not condition:
            raise InputError(f"The watermark '{watermark.name}' {problem}.")

    indices, images = proposal.indices.cpu(), proposal.images.cpu()
    require(indices.dtype == torch.int64 and indices.ndim == 1, "must give its indices as one int64 vector")
    require(1 <= len(indices) <= count, f"marked {len(indices)} images, where the rate allows 1 to {count}")
    require(len(indices.unique()) == len(indices), "marked an image twice")
    require(indices.min() >= 0 and indices.max() < len(data), "marked an image that does not exist")
    original = data[indices]
    require(images.shape == original.pixels.shape, f"gave images of the shape {tuple(images.shape)}")
    require(images.is_floating_point() and images.isfinite().all(), "must give finite float images")
    labels = original.labels if proposal.labels is None else proposal.labels.cpu().long()
    require(labels.shape == indices.shape, "must give one label an image")
    require(labels.min() >= 0 and labels.max() < len(data.classes), "gave a label that is no class")
    require(not watermark.clean_label or labels.equal(original.labels), "declares clean labels but changed some")

    pixels = to_pixels(images)
    if watermark.pixel_budget is not None:
        levels, centre = budget_levels(watermark), original.pixels.short()
        pixels = pixels.short().clamp(centre - levels, centre + levels).byte()
    return Marks(indices, pixels, labels)
