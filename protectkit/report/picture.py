"""Original, marked and query images side by side."""

from collections.abc import Mapping
from io import BytesIO

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from protectkit.experiments.watermark_bench import Examples

SHEET_SIDE = 224
_GAP, _LABEL_WIDTH, _AMPLIFIED = 4, 190, 5


def examples_png(examples: Mapping[str, Examples]) -> bytes:
    rows = {f"{name}: {part}": images for name, shown in examples.items() for part, images in vars(shown).items()}
    return _grid(rows, 96)


def contact_sheet(original: Tensor, marked: Tensor) -> bytes:
    difference = (128 + _AMPLIFIED * (marked.short() - original)).clamp(0, 255).byte()
    return _grid({"original": original, "released": marked, f"difference, times {_AMPLIFIED}": difference}, SHEET_SIDE)


def _grid(rows: Mapping[str, Tensor], tile: int) -> bytes:
    pitch = tile + _GAP
    sheet = Image.new("RGB", (_LABEL_WIDTH + pitch * max(map(len, rows.values())), pitch * len(rows) + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for row, (label, images) in enumerate(rows.items()):
        top = _GAP + row * pitch
        pen.text((2 * _GAP, top + tile // 2), label, "black", font, anchor="lm")
        for column, pixels in enumerate(images):
            image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
            size = tuple(max(1, side * tile // max(image.size)) for side in image.size)
            sheet.paste(
                image.resize((size[0], size[1]), Image.Resampling.NEAREST), (_LABEL_WIDTH + column * pitch, top)
            )
    encoded = BytesIO()
    sheet.save(encoded, "PNG", optimize=True)
    return encoded.getvalue()
