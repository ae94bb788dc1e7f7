"""CelebA's layout: a table of attributes, a folder of images, and perhaps a table of the splits."""

from pathlib import Path

import numpy as np
import torch

from protectkit.data.decoding import Picture, decoded, is_image
from protectkit.data.folders import files_in
from protectkit.data.sources import Reading, shuffled
from protectkit.data.superclasses import Names
from protectkit.data.tables import Line, read_lines
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Dataset, Images

IMAGES_AN_ATTRIBUTE = 3
"""A limit on the images of a class becomes this many times as many for each attribute, since some are rare."""
_VALUES = {"1": 1, "+1": 1, "1.0": 1, "true": 1, "-1": 0, "-1.0": 0, "0": 0, "0.0": 0, "false": 0}


def find_table(folder: Path, stem: str = "list_attr_") -> Path | None:
    """The authors' download keeps its tables in Anno and Eval."""
    places = [folder, *(folder / name for name in ("Anno", "Eval"))]
    return min((path for place in places for path in place.glob(f"{stem}*") if path.is_file()), default=None)


def _words(line: Line) -> Line:
    """The authors' files have spaces between their columns."""
    cells = [cell for cell in line.cells if cell]
    return Line(line.number, cells[0].split() if len(cells) == 1 else cells)


def read_attribute_table(path: Path) -> tuple[tuple[str, ...], dict[str, bytes]]:
    """The attributes' names, and each image file's 0 or 1 for them."""
    lines = [_words(line) for line in read_lines(path)]
    start = next((index for index, line in enumerate(lines) if any(map(is_image, line.cells))), 0)
    if not start:
        raise InputError(f"{path} needs a row of attribute names, and under it an image's name and its values in each.")
    first = lines[start].cells
    # A row of units or dashes repeats itself; names do not.
    named = (line.cells for line in reversed(lines[:start]) if len(set(line.cells)) == len(line.cells))
    header = next(named, lines[start - 1].cells)
    column = next(index for index, cell in enumerate(first) if is_image(cell))
    # Only copies made by spreadsheets have a heading over the file names.
    names = header[:column] + header[column + 1 :] if len(header) == len(first) else header
    rows: dict[str, bytes] = {}
    for line in lines[start:]:
        place, cells = f"{path}, line {line.number}", list(line.cells)
        if cells == header:
            continue
        if len(cells) != len(names) + 1:
            raise InputError(f"{place} has {len(cells) - 1} values for {len(names)} attributes.")
        image = cells.pop(column)
        try:
            values = bytes([_VALUES[cell.lower()] for cell in cells])
        except KeyError as error:
            raise InputError(f"{place} has the value {error}. Write 1 for present, and -1 or 0 for absent.") from None
        if rows.setdefault(image, values) != values:
            raise InputError(f"{place} gives {image} other values than an earlier line.")
    return tuple(names), rows


def _splits(folder: Path, images: list[str]) -> tuple[list[str], list[str]]:
    table = find_table(folder, "list_eval_partition")
    images = [images[index] for index in shuffled(len(images))]
    if table is None:
        held_out = max(1, len(images) // 5)
        return images[held_out:], images[:held_out]
    parts = {line.cells[0]: line.cells[-1] for line in map(_words, read_lines(table))}
    train, test = ([image for image in images if parts.get(image) == part] for part in "02")
    if not train or not test:
        raise InputError(
            f"{table} gives {len(train)} of the images the split 0 (train) and {len(test)} the split 2 (test)."
        )
    return train, test


def read_attribute_folder(table: Path, reading: Reading) -> Dataset:
    folder = table.parent.parent if table.parent.name == "Anno" else table.parent
    names, rows = read_attribute_table(table)
    known = Names("attribute", names)
    kept = tuple(dict.fromkeys(map(known.require, reading.attributes))) or names
    # The aligned faces come last, and so win over the raw photographs of the same names.
    found = sorted(files_in(folder), key=lambda name: "align" in name.rpartition("/")[0])
    files = {name.rpartition("/")[2]: name for name in found}

    def read(images: list[str], most: int | None) -> Images:
        images = images[: most and most * IMAGES_AN_ATTRIBUTE * len(kept)]
        if missing := [image for image in images if image not in files]:
            raise InputError(f"{table} lists {min(missing)}, which is nowhere under {folder}.")
        labels = np.frombuffer(b"".join(rows[image] for image in images), np.uint8).reshape(len(images), len(names))
        columns = torch.from_numpy(labels[:, [names.index(name) for name in kept]]).long()
        pictures = (Picture(path := folder / files[image], str(path)) for image in images)
        return Images(decoded(pictures, len(images), (reading.side, reading.side)), columns, kept)

    train, test = _splits(folder, list(rows))
    name = folder.resolve().name
    return Dataset(f"./{name}", name, read(train, reading.train_images), read(test, reading.test_images))
