"""Datasets held as arrays, and the .npz files that store them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
import torch
from PIL import Image

from protectkit.data.decoding import Picture, Size
from protectkit.data.held import as_array, as_picture, like
from protectkit.data.sources import MIN_SIDE, Change, Part, Reading, Source, Written, file_sha256
from protectkit.data.superclasses import grouped
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Dataset, Images

_LARGEST_KEPT_SIDE = 512
_TRAIN = [("x_train", "y_train"), ("train_images", "train_labels"), ("x", "y"), ("images", "labels")]
_TEST = [("x_test", "y_test"), ("test_images", "test_labels")]
_NAMES = ("classes", "groups")


def _labels(name: str, array: np.ndarray, count: int) -> np.ndarray:
    if array.shape not in ((count,), (count, 1)):
        raise InputError(f"{name} has the shape {array.shape}. Expected one label for each of {count} images.")
    if array.dtype.kind in "US":
        return array.ravel().astype(str)
    if array.dtype.kind not in "iubf" or not np.isfinite(array).all() or (array % 1).any():
        raise InputError(f"{name} must hold whole numbers or class names.")
    return array.ravel().astype(np.int64)


def class_names(values: np.ndarray, classes: Sequence[Any] | None) -> list[str]:
    """For the sorted, distinct labels `values`. Whole numbers index `classes` where it is given."""
    if classes is None or values.dtype.kind != "i":
        return list(map(str, values))
    if values[0] < 0 or values[-1] >= len(classes):
        raise InputError(f"The labels run from {values[0]} to {values[-1]}, but classes has {len(classes)} names.")
    return [str(classes[value]) for value in values]


class ArraySource(Source):
    """Named arrays or tensors: `x_train` and `y_train`, and perhaps `x_test`, `y_test`, `classes` and `groups`."""

    def __init__(self, arrays: Mapping[str, Any], title: str = "The arrays", path: Path | None = None) -> None:
        self.arrays, self.path, self.suffix = arrays, path, ".npz"
        stored = {name.lower(): name for name in arrays}
        pairs = [next((pair for pair in known if set(pair) <= set(stored)), None) for known in (_TRAIN, _TEST)]
        if pairs[0] is None:
            raise InputError(f"{title} lacks x_train and y_train. It has: {', '.join(arrays) or 'nothing'}.")
        self._pairs = [(stored[pair[0]], stored[pair[1]]) for pair in pairs if pair]
        for images, _ in self._pairs:
            if not len(arrays[images]) or min(as_picture(arrays[images][0], images).size) < MIN_SIDE:
                raise InputError(f"{images} must hold images whose sides have at least {MIN_SIDE} px.")
        train, *test = (_labels(y, as_array(arrays[y]), len(arrays[x])) for x, y in self._pairs)
        self._values, self._count = np.unique(train), len(train)
        if test and (unknown := set(test[0].tolist()) - set(self._values.tolist())):
            raise InputError(f"{self._pairs[1][1]} has the label {min(unknown)!r}, which {self._pairs[0][1]} lacks.")
        classes, groups = (
            as_array(arrays[stored[name]]).astype(str).ravel().tolist() if name in stored else None for name in _NAMES
        )
        labels = self._values.searchsorted(np.concatenate([train, *test]))
        parts = np.where(np.arange(len(labels)) < len(train), Part.TRAIN, Part.TEST)
        super().__init__(title, class_names(self._values, classes), labels, parts)
        named = classes or self.classes
        if groups and len(groups) != len(named):
            raise InputError(
                f"{title} has {len(groups)} groups for {len(named)} classes. Name one superclass for each."
            )
        self.superclasses = grouped(pair for pair in zip(named, groups or (), strict=False) if pair[0] in self.classes)

    def pictures(self, indices: Sequence[int]) -> Iterator[Picture]:
        for index in indices:
            name, row = (self._pairs[0][0], index) if index < self._count else (self._pairs[1][0], index - self._count)
            yield Picture(as_picture(self.arrays[name][row], place := f"{name}[{row}]"), place)

    def images(self, indices: np.ndarray, size: Size) -> Images:
        in_test = bool((indices >= self._count).all())
        stored = self.arrays[self._pairs[-in_test][0]]
        usual = isinstance(stored, np.ndarray) and stored.dtype == np.uint8 and stored.shape[1:] == (*size, 3)
        if not usual or not (in_test or (indices < self._count).all()):
            return super().images(indices, size)
        pixels = torch.from_numpy(np.ascontiguousarray(stored[indices - in_test * self._count])).permute(0, 3, 1, 2)
        return Images(pixels, torch.from_numpy(self.labels[indices]), self.classes)

    def dataset(self, reading: Reading) -> Dataset:
        """Arrays with a test split fit in memory already, so all are kept, in their order and at their size."""
        if not len(self.held_out):
            return super().dataset(reading)
        self.require_classes()
        size = self.usual_size(_LARGEST_KEPT_SIDE)
        train, test = self.images(self.training, size), self.images(self.held_out, size)
        return Dataset(self.name, self.title, train, test, self.superclasses)

    def write(self, changes: Mapping[int, Change], out: Path | None) -> Written:
        x, y = self._pairs[0]
        images, labels = (one.clone() if torch.is_tensor(one) else one.copy() for one in map(self.arrays.get, (x, y)))  # type: ignore[union-attr]
        for index, change in changes.items():
            assert isinstance(change.content, Image.Image)
            images[index] = like(images[index], change.content)
            if change.label != self.labels[index]:
                labels[index] = self._values[change.label].item()
        released = {**self.arrays, x: images, y: labels}
        if out is None:
            digest = hashlib.sha256()
            for array in (*images, labels):
                digest.update(as_array(array).tobytes())
            return Written(digest.hexdigest(), released)
        self._store({name: released[name] for name in ((x, y) if self.path else released)}, out)
        return Written(file_sha256(out), None if self.path else released)

    def _store(self, arrays: Mapping[str, Any], out: Path) -> None:
        """The source's other entries are copied unread."""
        if self.path is None:
            with out.open("wb") as file:
                np.savez(file, allow_pickle=False, **{name: as_array(array) for name, array in arrays.items()})
            return
        with ZipFile(self.path) as source, ZipFile(out, "w") as target:
            for entry in source.infolist():
                array = arrays.get(entry.filename.removesuffix(".npy"))
                content = source.read(entry) if array is None else b""
                with target.open(entry, "w", force_zip64=True) as stored:
                    stored.write(content) if array is None else np.save(stored, array, allow_pickle=False)


def open_npz(path: Path) -> ArraySource:
    wanted = {*_NAMES, *(name for pair in _TRAIN + _TEST for name in pair)}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] if name.lower() in wanted else None for name in archive}
    except (OSError, ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise InputError(f"Cannot read {path} as an .npz file of plain arrays: {error}") from None
    return ArraySource(arrays, path.name, path)
