"""Image files as RGB pixels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from protectkit.interfaces.errors import InputError

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"})
MAX_BYTES = 8 * 2**30


def read_rgb(path: Path) -> Image.Image:
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert("RGBA" if image.mode == "P" else image.mode).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from None


def read_squares(paths: Sequence[Path], side: int) -> Tensor:
    """uint8 (N, 3, side, side): each image's central square."""
    if (size := 3 * side**2 * len(paths)) > MAX_BYTES:
        raise InputError(
            f"{len(paths):,} images at {side} px take {size / 2**30:.0f} GiB, and the limit is {MAX_BYTES >> 30}."
            " Use fewer or smaller images: see protocol.train_images, protocol.test_images and backbone.size."
        )
    pixels = np.empty((len(paths), side, side, 3), np.uint8)

    def read(index: int) -> None:
        pixels[index] = np.asarray(ImageOps.fit(read_rgb(paths[index]), (side, side), Image.Resampling.BICUBIC))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(read, range(len(paths))))
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)
