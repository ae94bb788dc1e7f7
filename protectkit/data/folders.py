"""A folder for each class, as ImageNet has, with or without train, val and test above them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from protectkit.data.decoding import SUFFIXES, read_squares
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Dataset, Images

T = TypeVar("T")

_HELD_OUT = ("test", "val", "valid", "validation")


@dataclass(frozen=True)
class Reading:
    """How much of a dataset on disk to decode."""

    side: int = 64
    train_images: int | None = None
    """The most for each class."""
    test_images: int | None = None
    attributes: tuple[str, ...] = ()
    """Which to keep, if not all."""


def _visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


def images_in(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and all(_visible(Path(part)) for part in path.relative_to(folder).parts)
    )


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and _visible(path))


def _by_class(folder: Path) -> dict[str, list[Path]]:
    return {path.name: images for path in _subfolders(folder) if (images := images_in(path))}


def shuffled(items: list[T]) -> list[T]:
    """Files are often named in the order of their source. numpy keeps RandomState's stream fixed across releases."""
    return [items[index] for index in np.random.RandomState(0).permutation(len(items))]


def held_out(items: list[T]) -> tuple[list[T], list[T]]:
    """Train and test, for data that has no test split: a fifth is held out."""
    mixed, count = shuffled(items), max(1, len(items) // 5)
    return mixed[count:], mixed[:count]


def _splits(folder: Path) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
    parts = {path.name.lower(): path for path in _subfolders(folder)}
    train = _by_class(parts["train"] if _is_split(parts) else folder)
    if len(train) < 2:
        raise InputError(f"{folder} needs a folder of images for each class, and at least two. It has {len(train)}.")
    if _is_split(parts):
        # ImageNet's own test folder has no classes.
        for test in (_by_class(parts[name]) for name in _HELD_OUT if name in parts):
            if len(test) > 1:
                if unknown := sorted(set(test) - set(train)):
                    raise InputError(f"The class '{unknown[0]}' of {folder} has no training images.")
                return train, test
    cut = {name: held_out(paths) for name, paths in train.items()}
    return {name: part[0] for name, part in cut.items()}, {name: part[1] for name, part in cut.items()}


def _is_split(parts: dict[str, Path]) -> bool:
    """`train` can also be a class, but then it holds images and no folders."""
    return "train" in parts and bool(_subfolders(parts["train"]))


def read_class_folders(folder: Path, reading: Reading) -> Dataset:
    train, test = _splits(folder)
    classes = tuple(train)

    def decoded(files: dict[str, list[Path]], most: int | None) -> Images:
        chosen = [(path, label) for label, name in enumerate(classes) for path in shuffled(files.get(name, []))[:most]]
        if not chosen:
            raise InputError(f"{folder} has only one image of each class.")
        paths, labels = zip(*shuffled(chosen), strict=True)
        return Images(read_squares(paths, reading.side), torch.tensor(labels), classes)

    name = folder.resolve().name
    return Dataset(f"./{name}", name, decoded(train, reading.train_images), decoded(test, reading.test_images))
