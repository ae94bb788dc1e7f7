"""A torch Dataset or Subset of (image, label) pairs, read through its own indexing."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, Subset

from protectkit.data.arrays import class_names
from protectkit.data.decoding import Picture
from protectkit.data.held import as_array, as_picture, like
from protectkit.data.sources import Change, Part, Source, Written
from protectkit.interfaces.errors import InputError

_READ_TWICE = 16


@dataclass(frozen=True, eq=False, repr=False)
class MarkedDataset(Dataset[Any]):
    """The items of `original`, with the marked ones in their place."""

    original: Any
    marked: Mapping[int, tuple[Any, ...]]
    classes: Sequence[str]

    def __len__(self) -> int:
        return len(self.original)

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        return self.marked[index] if index in self.marked else self.original[index]


def _own_classes(dataset: Any) -> Sequence[str] | None:
    return _own_classes(dataset.dataset) if isinstance(dataset, Subset) else getattr(dataset, "classes", None)


class TorchSource(Source):
    suffix = None

    def __init__(self, dataset: Any) -> None:
        self._dataset, title = dataset, type(dataset).__name__
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
            raise InputError(f"Give a path, arrays, or a Dataset with a length and an index, not this {title}.")
        if not isinstance(dataset[0], tuple | list) or len(dataset[0]) < 2:
            raise InputError(f"The items of the {title} must be pairs of an image and a label.")
        sample = range(min(len(dataset), _READ_TWICE))
        with torch.random.fork_rng(devices=[]):
            pairs = zip(self.pictures(sample), self.pictures(sample), strict=True)
            if any(not np.array_equal(first.pixels(), again.pixels()) for first, again in pairs):
                raise InputError(f"The {title} changes its images from one read to the next. Remove its augmentation.")
        # Not from `targets`, which a filter or a target_transform leaves out of date.
        found = np.array([as_array(dataset[index][1]) for index in range(len(dataset))])
        if found.ndim != 1 or found.dtype.kind not in "iuU":
            raise InputError(f"The labels of the {title} must be whole numbers or names.")
        self._values, labels = np.unique(found if found.dtype.kind == "U" else found.astype(int), return_inverse=True)
        super().__init__(title, class_names(self._values, _own_classes(dataset)), labels, [Part.TRAIN] * len(labels))

    def pictures(self, indices: Sequence[int]) -> Iterator[Picture]:
        return (Picture(as_picture(self._dataset[index][0], place := f"Item {index}"), place) for index in indices)

    def write(self, changes: Mapping[int, Change], out: Path | None) -> Written:
        marked = {}
        for index, change in changes.items():
            assert isinstance(change.content, Image.Image)
            image, label, *rest = self._dataset[index]
            value = self._values[change.label].item()
            label = label.new_tensor(value) if torch.is_tensor(label) else type(label)(value)
            marked[index] = (like(image, change.content), label, *rest)
        released = MarkedDataset(self._dataset, marked, _own_classes(self._dataset) or self.classes)
        digest = hashlib.sha256()
        for index in range(len(released)):
            digest.update(b"".join(as_array(part).tobytes() for part in released[index][:2]))
        return Written(digest.hexdigest(), released)
