"""What `--data` means."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from protectkit.data import cifar100, manifests
from protectkit.data.arrays import ArraySource, open_npz
from protectkit.data.attributes import find_table, read_attribute_folder
from protectkit.data.decoding import is_image
from protectkit.data.downloads import DOWNLOADS, downloaded
from protectkit.data.folders import FolderSource, files_in
from protectkit.data.sources import Reading, Source
from protectkit.data.torch_datasets import TorchSource
from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.images import Dataset

Data = Any
"""A name or a path; a pair or a mapping of arrays; or a torch Dataset."""

BUILT_IN = "digits"
KNOWN_NAMES = (BUILT_IN, *DOWNLOADS)
_ILLUSTRATIONS = 20

# Pixel sums of CIFAR-10's two splits. They hold in any order, so a copy in a file gets the paper's figures too.
_CIFAR10_SUMS = (18_540_682_003, 3_733_375_634)


def _built_in() -> Source:
    from protectkit.data.builtin import digits_on_photographs  # scikit-learn takes a second to import.

    arrays: dict[str, Any] = {"groups": [f"{digit & ~1}_and_{digit | 1}" for digit in range(10)]}
    for name, part in zip(("train", "test"), digits_on_photographs(), strict=True):
        arrays |= {f"x_{name}": part.pixels.permute(0, 2, 3, 1).numpy(), f"y_{name}": part.labels.numpy()}
    return ArraySource(arrays, "the built-in digits-on-photographs set")


def _by_name(name: str, downloads: Path) -> Source:
    source = _built_in() if name == BUILT_IN else open_npz(downloaded(name, downloads))
    source.name = name
    if name in DOWNLOADS:
        source.title = DOWNLOADS[name].title
    if name == "cifar100":
        source.superclasses = cifar100.SUPERCLASSES
    return source


def _on_disk(data: Data) -> Path | None:
    if not isinstance(data, str | PathLike):
        return None
    path = Path(data).expanduser()
    # A results folder named after a dataset must not hide that dataset; ./cifar10 is the folder.
    return path if path.is_file() or (path.is_dir() and str(data).lower() not in KNOWN_NAMES) else None


def _attribute_table(data: Data) -> Path | None:
    path = _on_disk(data)
    return path and (find_table(path) if path.is_dir() else path if path.name.startswith("list_attr_") else None)


def _from_path(path: Path) -> Source:
    files = files_in(path) if path.is_dir() else None
    names = [name.lower() for name in files or [path.name]]
    # A Parquet dataset may come with a few illustrations, and class folders with a table of metadata.
    if any(name.endswith(".parquet") for name in names) and sum(map(is_image, names)) <= _ILLUSTRATIONS:
        from protectkit.data.parquet import ParquetSource

        return ParquetSource(path, files)
    if files is not None:
        return FolderSource(path, files)
    return manifests.ManifestSource(path) if path.suffix.lower() in manifests.SUFFIXES else open_npz(path)


def open_source(data: Data, downloads: Path) -> Source:
    """`None` is the built-in set. Downloads are kept in the folder `downloads`."""
    if table := _attribute_table(data):
        raise InputError(f"{table.name} holds attributes. Watermarks need one class for each image.")
    if path := _on_disk(data):
        return _from_path(path)
    if isinstance(data, Mapping):
        return ArraySource(data)
    if isinstance(data, tuple) and len(data) == 2:
        return ArraySource({"x": data[0], "y": data[1]})
    if not isinstance(data, str | PathLike | None):
        return TorchSource(data)
    path = Path(data or BUILT_IN)
    if path.suffix or len(path.parts) != 1 or data == "":
        raise InputError(f"{data} does not exist. Give a file, a folder or one of: {', '.join(KNOWN_NAMES)}.")
    return _by_name(require_known("dataset", path.name, KNOWN_NAMES), downloads)


def load_dataset(data: Data, downloads: Path, reading: Reading | None = None) -> Dataset:
    """Decoded into memory, for a benchmark."""
    if table := _attribute_table(data):
        return read_attribute_folder(table, reading or Reading())
    found = open_source(data, downloads).dataset(reading or Reading())
    if tuple(int(part.pixels.numpy().sum(dtype="int64")) for part in (found.train, found.test)) == _CIFAR10_SUMS:
        return replace(found, name="cifar10", title=DOWNLOADS["cifar10"].title)
    return found


def typed_name(data: Data) -> str | None:
    """For a command in a result. Results are shared, so they name no folder of the machine that made them."""
    return None if data is None else Path(data).name if isinstance(data, str | PathLike) else type(data).__name__
