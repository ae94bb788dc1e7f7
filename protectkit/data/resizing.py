"""Marks are made on a small view of an image. Marked images and queries get that change at their own size."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


@lru_cache(64)
def _bicubic(before: int, after: int, antialias: bool) -> Tensor:
    """Interpolation along one axis as a matrix. Two products are ten times as fast as torch's own on a CPU."""
    with torch.inference_mode(False):
        return F.interpolate(torch.eye(before)[None, None], (after, before), mode="bicubic", antialias=antialias)[0, 0]


def enlarged(change: Tensor, size: Sequence[int]) -> Tensor:
    """A float (N, 3, h, w) change to the central part of an image, at that image's `size`, mirrored to its edges."""
    scale = min(whole / part for whole, part in zip(size, change.shape[2:], strict=True))
    inner = [min(whole, max(1, round(part * scale))) for whole, part in zip(size, change.shape[2:], strict=True)]
    if inner != list(change.shape[2:]):
        rows, columns = (_bicubic(*sides, scale < 1).to(change) for sides in zip(change.shape[2:], inner, strict=True))
        with torch.autocast(change.device.type, enabled=False):
            change = rows @ change @ columns.T
    for axis, whole, part in zip((2, 3), size, inner, strict=True):
        if whole > part:
            lines = np.pad(np.arange(part), ((whole - part) // 2, (whole - part + 1) // 2), "symmetric")
            change = change.index_select(axis, torch.from_numpy(lines).to(change.device))
    return change


def at_own_size(transform: Callable[[Tensor], Tensor], images: Tensor, size: Sequence[int] | None) -> Tensor:
    """`transform` takes float images of `size`, and gives one or more versions of them all, one after another."""
    if size is None or tuple(size) == images.shape[2:]:
        return transform(images)
    small = F.interpolate(images, tuple(size), mode="bicubic", antialias=True).clamp(0, 1)
    changes = (transform(small).unflatten(0, (-1, len(images))) - small).flatten(0, 1)
    return (enlarged(changes, images.shape[2:]).unflatten(0, (-1, len(images))) + images).flatten(0, 1).clamp_(0, 1)
