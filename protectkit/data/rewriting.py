"""Carrying a change that was made on a small view of an image over to the image itself, at its own size and kind."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageChops
from scipy.spatial import KDTree
from torch import Tensor

from protectkit.data.containers import with_pixels
from protectkit.data.decoding import Picture, upright_rgb
from protectkit.data.resizing import enlarged

# For each EXIF orientation: whether an upright image is mirrored, and then its quarter turns, to lie as it is stored.
_STORED = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 1), 7: (True, 3), 8: (False, 3)}
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MOST_ENCODING_ERROR = 16


def _in_palette(image: Image.Image, change: np.ndarray, levels: int) -> np.ndarray:
    """The nearest colours of the same opacity. A pixel stays where none is within the budget."""
    indices, swatch = np.array(image), image.crop((0, 0, 256, 1))
    swatch.frombytes(bytes(range(256)))
    palette = np.asarray(swatch.convert("RGBA"))[0, : len(image.getpalette() or ()) // 3].astype(np.int32)
    before = palette[indices.clip(max=len(palette) - 1)]
    weights, wanted = np.array([1, 1, 1, 1000]), before + np.pad(change, [(0, 0), (0, 0), (0, 1)])
    nearest = KDTree(palette * weights).query(wanted * weights)[1]
    return np.where(np.abs(palette[nearest] - before).max(2) <= levels, nearest, indices).astype(np.uint8)


def _changed(image: Image.Image, change: np.ndarray, levels: int) -> Image.Image | None:
    """`change` is int16 (H, W, 3), in grey levels of RGB."""
    values = np.array(image)
    if image.mode == "P":
        values = _in_palette(image, change, levels)
    elif "transparency" in image.info:  # One colour stands for it, so no colour may change.
        return None
    elif image.mode in ("RGB", "RGBA"):
        values[..., :3] = (values[..., :3] + change).clip(0, 255)
    elif image.mode == "CMYK":
        ink = change * 255.0 / np.maximum(255 - values[..., 3:], 1)
        values[..., :3] = (values[..., :3] - np.trunc(ink)).clip(0, 255)
    elif image.mode in ("L", "LA") or image.mode.startswith("I;16"):
        grey, most = values[..., 0] if image.mode == "LA" else values, np.iinfo(values.dtype).max
        grey[:] = (grey + np.rint(change @ LUMA) * (256 if most > 255 else 1)).clip(0, most)
    else:
        return None
    changed = image.copy()
    changed.frombytes(values.tobytes())
    return changed


@dataclass(frozen=True)
class Rewritten:
    content: bytes | Image.Image
    squared_error: float
    """The mean over its values, in grey levels, between the images as they decode."""
    largest_error: int


def rewritten(picture: Picture, change: Tensor, levels: int) -> Rewritten | None:
    """`picture` with `change` (3, h, w), in grey levels and clipped to `levels`; `None` if it would look different."""
    with picture.opened() as image:
        before = upright_rgb(image)
        upright = enlarged(change[None].float(), before.size[::-1])[0].round_().clamp_(-levels, levels)
        upright_change = np.dstack(list(upright.short().numpy()))
        mirrored, turns = _STORED.get(image.getexif().get(ExifTags.Base.Orientation, 1), (False, 0))
        stored_change = np.rot90(upright_change[:, ::-1] if mirrored else upright_change, turns)
        content: bytes | Image.Image | None = _changed(image, stored_change, levels)
        if isinstance(content, Image.Image) and not isinstance(stored := picture.content, Image.Image):
            content = with_pixels(stored.read_bytes() if isinstance(stored, Path) else stored, image, content)
    if content is None:
        return None
    with Picture(content, picture.place).opened() as written:
        after = upright_rgb(written)
    counts = np.reshape(ImageChops.difference(before, after).histogram(), (3, 256)).sum(0)
    errors = np.arange(256)
    # Such as a JPEG whose header names another colour space than the one that Pillow encodes in.
    garbled = np.average(errors, weights=counts) > np.abs(upright_change).mean() + _MOST_ENCODING_ERROR
    if garbled or after.size != before.size:
        return None
    return Rewritten(content, float(np.average(errors**2, weights=counts)), int(errors[counts > 0].max()))
