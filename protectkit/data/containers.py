"""New pixels in an image's own file: the same format, tables and metadata. `None` where that cannot be done."""

import struct
import zlib
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from typing import Any

from PIL import Image, JpegImagePlugin
from torch import Tensor

_HUFFMAN, _RESTART, _SCAN = 0xC4, 0xDD, 0xDA
_ZLIB_LEVELS = (1, 4, 6, 9)


def _saved(image: Image.Image, kind: str | None, **settings: Any) -> bytes:
    image.save(buffer := BytesIO(), kind, **settings)
    return buffer.getvalue()


def plain_png(pixels: Tensor) -> bytes:
    """A new file for one uint8 (3, H, W) image."""
    return _saved(Image.fromarray(pixels.permute(1, 2, 0).numpy()), "PNG", compress_level=1)


def _jpeg_parts(content: bytes) -> tuple[list[bytes], bytes]:
    """The segments before the first scan, and the rest."""
    segments, at = [], 2
    while content[at + 1] != _SCAN:
        end = at + 1 if content[at + 1] == 0xFF else at + 2 + int.from_bytes(content[at + 2 : at + 4])
        segments += [content[at:end]] * (end > at + 1)
        at = end
    return segments, content[at:]


def _huffman_tables(segments: list[bytes]) -> list[int]:
    """The same however they are ordered and grouped."""
    return sorted(b"".join(segment[4:] for segment in segments if segment[1] == _HUFFMAN))


def _jpeg(content: bytes, old: Any, new: Image.Image) -> bytes | None:
    segments, scans = _jpeg_parts(content)
    settings = {
        "qtables": old.quantization,
        "subsampling": JpegImagePlugin.get_sampling(old),
        "progressive": bool(old.info.get("progressive")),
        "restart_marker_blocks": next((int.from_bytes(one[4:6]) for one in segments if one[1] == _RESTART), 0),
    }
    encoded = _saved(new, "JPEG", **settings)
    if _huffman_tables(segments) != _huffman_tables(_jpeg_parts(encoded)[0]):
        encoded = _saved(new, "JPEG", optimize=True, **settings)
        tables = b"".join(one for one in _jpeg_parts(encoded)[0] if one[1] == _HUFFMAN)
        first = next((index for index, one in enumerate(segments) if one[1] == _HUFFMAN), len(segments))
        segments = [*segments[:first], tables, *(one for one in segments[first:] if one[1] != _HUFFMAN)]
    if getattr(Image.open(BytesIO(encoded)), "layer", None) != old.layer:
        return None
    return content[:2] + b"".join(segments) + _jpeg_parts(encoded)[1] + scans.partition(b"\xff\xd9")[2]


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", content, at)
        yield kind, content[at + 8 : at + 8 + length]
        at += 12 + length


def _png(content: bytes, old: Any, new: Image.Image) -> bytes | None:
    chunks = list(_png_chunks(content))
    header, pieces = chunks[0][1], [body for kind, body in chunks if kind == b"IDAT"]
    level = _ZLIB_LEVELS[b"".join(pieces[:2])[1] >> 6]
    encoded = list(_png_chunks(_saved(new, "PNG", compress_level=level, bits=header[8])))
    if encoded[0][1] != header:
        return None
    stream = b"".join(body for kind, body in encoded if kind == b"IDAT")
    step = len(pieces[0]) if len(pieces) > 1 else len(stream)
    first = chunks.index((b"IDAT", pieces[0]))
    chunks[first : first + len(pieces)] = [(b"IDAT", stream[at : at + step]) for at in range(0, len(stream), step)]
    framed = (len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4) for kind, body in chunks)
    return content[:8] + b"".join(framed)


def _riff_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 12
    while at < len(content):
        kind, length = struct.unpack_from("<4sI", content, at)
        yield kind, content[at : (end := at + 8 + length + length % 2)]
        at = end


def _webp(content: bytes, old: Any, new: Image.Image) -> bytes | None:
    chunks = list(_riff_chunks(content))
    kind = next(kind for kind, _ in chunks if kind in (b"VP8 ", b"VP8L"))

    def stream(image: Image.Image, quality: int) -> bytes:
        return dict(_riff_chunks(_saved(image, "WEBP", lossless=kind == b"VP8L", quality=quality, exact=True)))[kind]

    quality = 80
    if kind == b"VP8 ":
        # The quality is not stored. This one gives the unmarked pixels about the size that they had.
        excess = cache(lambda quality: len(stream(old, quality)) - len(dict(chunks)[kind]))
        quality = min(range(50, 101, 5), key=lambda quality: abs(excess(quality)))
    body = b"WEBP" + b"".join(stream(new, quality) if name == kind else chunk for name, chunk in chunks)
    return b"RIFF" + struct.pack("<I", len(body)) + body


def _plain(content: bytes, old: Any, new: Image.Image) -> bytes | None:
    settings = {name: old.info[name] for name in ("dpi", "compression", "icc_profile") if name in old.info}
    encoded = _saved(new, old.format, **settings | ({"tiffinfo": old.tag_v2} if old.format == "TIFF" else {}))
    again = Image.open(BytesIO(encoded))
    same = again.info == old.info and set(getattr(again, "tag_v2", ())) == set(getattr(old, "tag_v2", ()))
    return encoded if same and (old.format == "TIFF" or len(encoded) == len(content)) else None


_WRITERS = {"JPEG": _jpeg, "PNG": _png, "WEBP": _webp, "BMP": _plain, "TIFF": _plain}


def with_pixels(content: bytes, old: Image.Image, new: Image.Image) -> bytes | None:
    """`old` is `content`, opened. `new` has its mode and size."""
    if old.format not in _WRITERS or getattr(old, "n_frames", 1) > 1:
        return None
    try:
        return _WRITERS[old.format](content, old, new)
    except (OSError, ValueError, IndexError, struct.error):  # Decoders forgive damage that this cannot copy.
        return None
