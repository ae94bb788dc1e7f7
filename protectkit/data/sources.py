"""A labelled dataset in the form that its owner keeps it: read piece by piece, and written again in that form."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import torch
from PIL import Image

from protectkit.data.decoding import Picture, Size, decoded
from protectkit.data.tables import folded
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Dataset, Images

MIN_SIDE, MAX_CLASSES = 16, 30_000
_SAMPLED_SIZES = 200


class Part(IntEnum):
    TRAIN, TEST, VALIDATION = range(3)


_PARTS = {
    **dict.fromkeys(["train", "training"], Part.TRAIN),
    **dict.fromkeys(["test", "testing"], Part.TEST),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], Part.VALIDATION),
}


def part_named(name: str) -> Part | None:
    return _PARTS.get(folded(name))


@dataclass(frozen=True)
class Reading:
    """How much of a dataset to decode."""

    side: int = 64
    """The most; smaller images keep their size."""
    train_images: int | None = None
    """The most for each class."""
    test_images: int | None = None
    attributes: tuple[str, ...] = ()
    """Which to keep, if not all."""


@dataclass(frozen=True)
class Change:
    """What takes an image's place: a file if that was one or the bytes of one, and otherwise pixels."""

    content: Path | Image.Image
    label: int


@dataclass(frozen=True)
class Written:
    sha256: str
    data: Any = None
    """The release, if the source was given in memory."""


def shuffled(count: int) -> np.ndarray:
    """Files are often named in the order of their source. numpy keeps RandomState's stream fixed across releases."""
    return np.random.RandomState(0).permutation(count)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_sha256(folder: Path, known: Mapping[str, str]) -> str:
    """Of the lines that `sha256sum` prints for its files, in the order of their paths' bytes. Some are `known`."""
    walked = ((parent.relative_to(folder).as_posix(), files) for parent, _, files in folder.walk())
    names = [f"{parent}/{name}".removeprefix("./") for parent, files in walked for name in files]
    digest = hashlib.sha256()
    for name in sorted(names, key=os.fsencode):
        digest.update(os.fsencode(f"{known.get(name) or file_sha256(folder / name)}  ./{name}\n"))
    return digest.hexdigest()


class Source(ABC):
    path: Path | None = None
    """The file or folder that it is read from."""
    superclasses: Mapping[str, tuple[str, ...]] = {}
    suffix: str | None = ""
    """That of its release: none for a folder, and `None` if it cannot be stored."""

    def __init__(self, title: str, classes: Sequence[str], labels: Any, parts: Any) -> None:
        self.title, self.name, self.classes = title, f"./{title}", tuple(classes)
        self.labels, self.parts = np.asarray(labels, np.int64), np.asarray(parts, np.int8)
        if len(classes) > MAX_CLASSES:
            raise InputError(f"{title} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")

    @abstractmethod
    def pictures(self, indices: Sequence[int]) -> Iterator[Picture]:
        """`indices` ascend."""

    @abstractmethod
    def write(self, changes: Mapping[int, Change], out: Path | None) -> Written:
        """Make a copy with `changes` at `out`, which does not exist yet."""

    def origins(self) -> set[Path]:
        """All that it reads, or folders that hold that."""
        return {self.path.resolve()} if self.path else set()

    @property
    def training(self) -> np.ndarray:
        return np.flatnonzero(self.parts == Part.TRAIN)

    @property
    def held_out(self) -> np.ndarray:
        """The test images, or else those for validation. There may be none."""
        test = np.flatnonzero(self.parts == Part.TEST)
        return test if len(test) else np.flatnonzero(self.parts == Part.VALIDATION)

    def by_class(self, indices: np.ndarray) -> list[np.ndarray]:
        labels = self.labels[indices]
        ends = np.bincount(labels, minlength=len(self.classes)).cumsum()
        return np.split(indices[labels.argsort(kind="stable")], ends[:-1])

    def usual_size(self, most: int) -> Size:
        """The images' own size if they share one that is within `most`, and otherwise a square."""
        sample = sorted(shuffled(len(self.labels))[:_SAMPLED_SIZES].tolist())
        sizes = [picture.size() for picture in self.pictures(sample)]
        if len(set(sizes)) == 1 and min(sizes[0]) >= MIN_SIDE and max(sizes[0]) <= most:
            return sizes[0]
        side = max(MIN_SIDE, min(most, median_low(map(min, sizes))))
        return side, side

    def images(self, indices: np.ndarray, size: Size) -> Images:
        ascending, places = np.unique(indices, return_inverse=True)
        pixels = decoded(self.pictures(ascending.tolist()), len(ascending), size)
        ordered = pixels if np.array_equal(ascending, indices) else pixels[torch.from_numpy(places)]
        return Images(ordered, torch.from_numpy(self.labels[indices]), self.classes)

    def require_classes(self) -> None:
        counts = np.bincount(self.labels[self.training], minlength=len(self.classes))
        if (found := np.count_nonzero(counts)) < 2:
            raise InputError(f"{self.title} has training images of {found} classes. It needs at least two.")

    def dataset(self, reading: Reading) -> Dataset:
        """Decoded for a benchmark. Without held-out images, a fifth of each class is held out."""
        self.require_classes()
        train, test = (
            [members[shuffled(len(members))] for members in self.by_class(part)]
            for part in (self.training, self.held_out)
        )
        if lacking := [name for name, members in zip(self.classes, train, strict=True) if not len(members)]:
            raise InputError(f"The class '{lacking[0]}' of {self.title} has no training images.")
        if not len(self.held_out):
            cut = [np.split(members, [max(1, len(members) // 5)]) for members in train]
            test, train = [part[0] for part in cut], [part[1] for part in cut]
        size = self.usual_size(reading.side)

        def decode(classes: list[np.ndarray], most: int | None) -> Images:
            chosen = np.concatenate([members[:most] for members in classes])
            return self.images(chosen[shuffled(len(chosen))], size)

        parts = decode(train, reading.train_images), decode(test, reading.test_images)
        return Dataset(self.name, self.title, *parts, self.superclasses)


def numbered(names: Sequence[str]) -> tuple[list[str], list[int]]:
    """The classes in order, and each name's number. `Cat` is `cat`, but `A` is not `a`. 2 comes before 10."""
    spellings = {name: folded(name) if len(name) > 1 else name for name in dict.fromkeys(names)}
    numeric = all(name.removeprefix("-").isdecimal() for name in spellings)
    first: dict[str, str] = {}
    same = {name: first.setdefault(str(int(name)) if numeric else form, name) for name, form in spellings.items()}
    classes = sorted(first.values(), key=int if numeric else str)
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, [numbers[same[name]] for name in names]
