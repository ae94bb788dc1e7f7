"""One image held in memory, as an array, a tensor or a PIL image: to a picture, and back in the same kind."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from protectkit.interfaces.errors import InputError


def as_array(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def _channels_first(array: np.ndarray) -> bool:
    return array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4)


def _levels(array: np.ndarray) -> np.ndarray:
    return array if array.dtype == np.uint8 else np.rint(array * 255).astype(np.uint8)


def as_picture(value: Any, place: str) -> Image.Image:
    if isinstance(value, Image.Image):
        return value
    array = as_array(value)
    if array.dtype != np.uint8 and not (array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1):
        raise InputError(
            f"{place} holds {array.dtype} values. Give pixels as uint8, or as floats in [0, 1] without normalisation."
        )
    levels = _levels(array.transpose(1, 2, 0) if _channels_first(array) else array)
    if levels.ndim != 2 and (levels.ndim != 3 or levels.shape[2] not in (1, 3, 4)):
        raise InputError(f"{place} has the shape {array.shape}. Expected colour (H, W, 3) or grey (H, W) images.")
    return Image.fromarray(levels.squeeze(2) if levels.shape[2:] == (1,) else levels)


def like(original: Any, picture: Image.Image) -> Any:
    """`picture` with the type, layout and precision of `original`."""
    if isinstance(original, Image.Image):
        return picture
    array, changed = as_array(original), np.atleast_3d(np.array(picture))
    changed = (changed.transpose(2, 0, 1) if _channels_first(array) else changed).reshape(array.shape)
    if array.dtype != np.uint8:
        # What lay between two levels stays, or it would set the marked images apart.
        between = array - _levels(array).astype(array.dtype) / 255
        changed = (changed.astype(array.dtype) / 255 + between).clip(0, 1)
    return torch.empty_like(original).copy_(torch.from_numpy(changed)) if torch.is_tensor(original) else changed
