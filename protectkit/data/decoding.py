"""Images of any stored kind as upright RGB pixels."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from protectkit.interfaces.errors import InputError

Size = tuple[int, int]
"""Height and width."""

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"})
MAX_BYTES, MAX_PIXELS = 8 * 2**30, 170_000_000
# Scraped files often have the wrong suffix. The list keeps out formats that Pillow hands to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_IN_FLIGHT = 64


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def upright_rgb(stored: Image.Image) -> Image.Image:
    stored.load()
    # Pillow copies an image to turn or convert it, even where nothing changes.
    upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
    image = stored if upright else ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")


@dataclass(frozen=True)
class Picture:
    """One image of a dataset: a file, the bytes of one, or decoded pixels."""

    content: Path | bytes | Image.Image
    place: str
    """For messages."""

    @contextmanager
    def opened(self) -> Iterator[Image.Image]:
        content = self.content
        if isinstance(content, Image.Image):
            yield content
            return
        try:
            with Image.open(BytesIO(content) if isinstance(content, bytes) else content, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(f"it has {image.width} x {image.height} pixels, and the limit is {MAX_PIXELS:,}")
                yield image
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read the image {self.place}: {error}") from None

    def size(self) -> Size:
        """As it is stored, without decoding it."""
        with self.opened() as image:
            return image.height, image.width

    def pixels(self, size: Size | None = None) -> np.ndarray:
        """uint8 (H, W, 3): the whole image, or its largest central part of the shape of `size`, at that size."""
        with self.opened() as stored:
            if size and stored is not self.content:
                stored.draft(None, (3 * max(size),) * 2)  # A JPEG decodes much faster at a fraction of its size.
            image = upright_rgb(stored)
        if size and size != (image.height, image.width):
            image = ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)
        return np.asarray(image)


def in_threads[T, U](work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map`, with few items in memory at once."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for some in batched(items, _IN_FLIGHT):
            yield from pool.map(work, some)


def decoded(pictures: Iterable[Picture], count: int, size: Size) -> Tensor:
    """uint8 (count, 3, H, W)."""
    if (needed := 3 * size[0] * size[1] * count) > MAX_BYTES:
        raise InputError(
            f"{count:,} images at {max(size)} px take {needed / 2**30:.0f} GiB, and the limit is {MAX_BYTES >> 30}."
            " Use fewer or smaller images: see protocol.train_images, protocol.test_images and backbone.size."
        )
    pixels = np.empty((count, *size, 3), np.uint8)
    for index, one in enumerate(in_threads(lambda picture: picture.pixels(size), pictures)):
        pixels[index] = one
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)
