"""Datasets held as arrays, and the .npz files that store them."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import torch

from protectkit.data.superclasses import grouped
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Dataset, Images

MIN_SIDE, MAX_SIDE, MAX_CLASSES = 16, 512, 10_000
_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_NAMES = ("classes", "groups")


def _pixels(name: str, array: np.ndarray) -> torch.Tensor:
    if array.dtype != np.uint8:
        raise InputError(f"{name} holds {array.dtype} values. Save the pixels as uint8, from 0 to 255.")
    shape = array.shape
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] not in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in (1, 3) or not len(array):
        raise InputError(f"{name} has the shape {shape}. Expected colour (N, H, W, 3) or grey (N, H, W) images.")
    if not all(MIN_SIDE <= side <= MAX_SIDE for side in array.shape[1:3]):
        raise InputError(f"{name} has the shape {shape}. Image sides must be from {MIN_SIDE} to {MAX_SIDE} px.")
    return torch.from_numpy(np.ascontiguousarray(array)).expand(-1, -1, -1, 3).contiguous().permute(0, 3, 1, 2)


def _labels(name: str, array: np.ndarray, count: int) -> np.ndarray:
    if array.shape not in ((count,), (count, 1)):
        raise InputError(f"{name} has the shape {array.shape}. Expected one label for each of {count} images.")
    if array.dtype.kind in "US":
        return array.ravel().astype(str)
    if array.dtype.kind not in "iubf" or not np.isfinite(array).all() or (array % 1).any():
        raise InputError(f"{name} must hold whole numbers or class names.")
    return array.ravel().astype(np.int64)


def from_arrays(
    x_train: np.ndarray,
    y_train: np.ndarray,
    x_test: np.ndarray,
    y_test: np.ndarray,
    classes: Sequence[str] | None = None,
) -> tuple[Images, Images]:
    """Check the arrays and number the classes from 0. Integer labels index `classes` where it is given."""
    train, test = _pixels("x_train", x_train), _pixels("x_test", x_test)
    if train.shape[1:] != test.shape[1:]:
        raise InputError(f"x_train and x_test hold images of different sizes: {x_train.shape} and {x_test.shape}.")
    y_train, y_test = _labels("y_train", y_train, len(train)), _labels("y_test", y_test, len(test))
    values, train_labels = np.unique(y_train, return_inverse=True)
    if not 2 <= len(values) <= MAX_CLASSES:
        raise InputError(f"y_train has {len(values)} different labels. It needs from 2 to {MAX_CLASSES:,}.")
    if unknown := set(y_test.tolist()) - set(values.tolist()):
        raise InputError(f"y_test has the label {min(unknown)!r}, which y_train lacks.")
    names = [str(value) for value in values]
    if classes is not None and values.dtype.kind == "i":
        if values[0] < 0 or values[-1] >= len(classes):
            raise InputError(f"y_train runs from {values[0]} to {values[-1]}, but classes has {len(classes)} names.")
        names = [classes[value] for value in values]
    return (
        Images(train, torch.from_numpy(train_labels), tuple(names)),
        Images(test, torch.from_numpy(values.searchsorted(y_test)), tuple(names)),
    )


def read_npz(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            stored = list(archive)
            arrays = {name.lower(): archive[name] for name in stored if name.lower() in (*_ARRAYS, *_NAMES)}
    except (OSError, ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise InputError(f"Cannot read {path} as an .npz file of plain arrays: {error}") from None
    if missing := [name for name in _ARRAYS if name not in arrays]:
        raise InputError(f"{path} lacks {', '.join(missing)}. It has: {', '.join(stored) or 'nothing'}.")
    classes, groups = (arrays.pop(name).astype(str).ravel().tolist() if name in arrays else None for name in _NAMES)
    train, test = from_arrays(**arrays, classes=classes)
    named = classes or train.classes
    if groups and len(groups) != len(named):
        raise InputError(f"{path} has {len(groups)} groups for {len(named)} classes. Name one superclass for each.")
    pairs = [pair for pair in zip(named, groups or (), strict=False) if pair[0] in train.classes]
    return Dataset(f"./{path.name}", path.name, train, test, grouped(pairs))
