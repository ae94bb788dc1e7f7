from io import BytesIO

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from sklearn.datasets import load_sample_image
from torch.nn import functional as F

from protectkit import InputError
from protectkit.data import decoding
from protectkit.data.containers import _jpeg_parts, _png_chunks, _riff_chunks
from protectkit.data.decoding import Picture
from protectkit.data.resizing import at_own_size, enlarged
from protectkit.data.rewriting import rewritten

PHOTO = Image.fromarray(load_sample_image("china.jpg")).resize((150, 100))
COARSE = torch.randn(1, 1, 8, 8, generator=torch.Generator().manual_seed(0))
CHANGE = (10 * F.interpolate(COARSE, (32, 32), mode="bicubic")).clamp(-16, 16).expand(1, 3, 32, 32)[0].short()


def stored(kind, mode="RGB", orientation=1, **settings):
    image = PHOTO.quantize(200) if mode == "P" else PHOTO.convert("L" if mode == "I;16" else mode)
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image).astype(np.uint16) * 257)
    if mode in ("RGBA", "LA"):
        image.putalpha(Image.linear_gradient("L").resize(image.size).point(lambda value: 128 + value // 2))
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "A camera"})
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "Somebody")
    extras = {"JPEG": {"exif": exif, "comment": "mine"}, "PNG": {"exif": exif, "pnginfo": text}, "WEBP": {"exif": exif}}
    image.save(buffer := BytesIO(), kind, **extras.get(kind, {}), **settings)
    return buffer.getvalue()


def all_but_pixels(content):
    image = Image.open(BytesIO(content))
    if image.format == "JPEG":
        parts = [segment if segment[1] != 0xC4 else b"tables" for segment in _jpeg_parts(content)[0]]
        return list(dict.fromkeys(parts))
    if image.format == "PNG":
        return list(dict.fromkeys(chunk if chunk[0] != b"IDAT" else chunk[1][:2] for chunk in _png_chunks(content)))
    if image.format == "WEBP":
        return [kind if kind in (b"VP8 ", b"VP8L") else body for kind, body in _riff_chunks(content)]
    return image.format, image.mode, image.size, image.info


KINDS = [
    *[("JPEG", "RGB", {"orientation": orientation}) for orientation in range(1, 9)],
    ("JPEG", "RGB", {"quality": 93, "subsampling": 0, "optimize": True, "icc_profile": b"x" * 200}),
    ("JPEG", "RGB", {"progressive": True, "dpi": (300, 300)}),
    ("JPEG", "RGB", {"restart_marker_rows": 1}),
    ("JPEG", "L", {}),
    ("JPEG", "CMYK", {}),
    *[("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "I;16")],
    ("PNG", "P", {"transparency": 3}),
    ("PNG", "RGB", {"compress_level": 1, "orientation": 6}),
    ("WEBP", "RGB", {"quality": 90}),
    ("WEBP", "RGBA", {"quality": 80}),
    ("WEBP", "RGBA", {"lossless": True}),
    ("BMP", "RGB", {}),
    ("TIFF", "RGB", {"compression": "tiff_lzw"}),
]


@pytest.mark.parametrize(("kind", "mode", "settings"), KINDS, ids=str)
def test_a_file_takes_the_mark_and_keeps_all_else(kind, mode, settings):
    content = stored(kind, mode, **settings)
    marked = rewritten(Picture(content, "x"), CHANGE, 16)
    assert all_but_pixels(marked.content) == all_but_pixels(content)
    before, after = (Picture(one, "x").pixels((32, 32)).astype(float) for one in (content, marked.content))
    assert np.corrcoef((after - before).ravel(), CHANGE.permute(1, 2, 0).flatten())[0, 1] > (
        0.7 if mode == "P" else 0.9
    )
    if kind in ("PNG", "BMP", "TIFF") or settings.get("lossless"):
        assert 8 < marked.largest_error <= 16
    if "A" in mode or "transparency" in settings:
        alphas = (Image.open(BytesIO(one)).convert("RGBA").getchannel("A") for one in (content, marked.content))
        assert next(alphas).tobytes() == next(alphas).tobytes()


def test_a_jpeg_with_the_standard_tables_keeps_its_whole_header():
    content = stored("JPEG") + b"a trailer"
    marked = rewritten(Picture(content, "x"), CHANGE, 16).content
    assert _jpeg_parts(marked)[0] == _jpeg_parts(content)[0] and marked.endswith(b"\xff\xd9a trailer")


@pytest.mark.parametrize(
    "content",
    [
        stored("PNG", "1"),
        stored("GIF", "P"),
        stored("PNG", transparency=(0, 0, 0)),
        stored("WEBP", save_all=True, append_images=[PHOTO.rotate(9)]),
    ],
    ids=range(4),
)
def test_a_file_that_would_stand_out_is_left_alone(content):
    assert rewritten(Picture(content, "x"), CHANGE, 16) is None


def test_too_many_pixels_are_refused_unread(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="big.png: it has 150 x 100 pixels".replace(".", r"\.")):
        Picture(stored("PNG")[:400], "big.png").pixels()


@given(st.integers(1, 90), st.integers(1, 90))
def test_a_change_fits_any_size(height, width):
    assert enlarged(torch.full((1, 3, 32, 32), 5.0), (height, width)).allclose(torch.full((1, 3, height, width), 5.0))


def test_a_large_query_keeps_its_detail_and_gains_the_change():
    images = torch.rand(2, 3, 96, 96, generator=torch.Generator().manual_seed(0)) / 2
    versions = at_own_size(lambda small: torch.cat([small + 0.1, small + 0.3]), images, (32, 32))
    assert versions.allclose(torch.cat([images + 0.1, images + 0.3]), atol=1e-5)


@pytest.mark.parametrize("size", [(224, 336), (33, 50), (16, 24)])
def test_enlarging_is_bicubic_as_stored_keys_expect(size):
    change = torch.randn(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(change, size, mode="bicubic", antialias=size[0] < 32)
    with torch.autocast("cpu", torch.bfloat16):
        assert enlarged(change, size).allclose(expected, atol=1e-4)
