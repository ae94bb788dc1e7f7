"""What `--data` means."""

from dataclasses import replace
from pathlib import Path

from protectkit.data import cifar100
from protectkit.data.arrays import read_npz
from protectkit.data.attributes import find_table, read_attribute_folder
from protectkit.data.downloads import DOWNLOADS, downloaded
from protectkit.data.folders import Reading, read_class_folders
from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.images import Dataset

BUILT_IN = "digits"

# Pixel sums of CIFAR-10's two splits. They hold in any order, so a copy in a file gets the paper's figures too.
_CIFAR10_SUMS = (18_540_682_003, 3_733_375_634)


def _from_file(path: Path) -> Dataset:
    data = read_npz(path)
    if tuple(int(split.pixels.numpy().sum(dtype="int64")) for split in (data.train, data.test)) == _CIFAR10_SUMS:
        return replace(data, name="cifar10", title=DOWNLOADS["cifar10"].title)
    return data


def _by_name(name: str, downloads: Path) -> Dataset:
    if name == BUILT_IN:
        from protectkit.data.builtin import digits_on_photographs  # scikit-learn takes a second to import.

        pairs = {f"{low}_and_{low + 1}": (str(low), str(low + 1)) for low in range(0, 10, 2)}
        return Dataset(name, "the built-in digits-on-photographs set", *digits_on_photographs(), pairs)
    data = replace(read_npz(downloaded(name, downloads)), name=name, title=DOWNLOADS[name].title)
    return replace(data, superclasses=cifar100.SUPERCLASSES) if name == "cifar100" else data


def load_dataset(source: str | Path | None, downloads: Path, reading: Reading | None = None) -> Dataset:
    """Load a name, an .npz or a folder; `None` is the built-in set. Downloads are kept in the folder `downloads`."""
    path, reading = Path(BUILT_IN if source is None else source).expanduser(), reading or Reading()
    if source is None:
        return _by_name(BUILT_IN, downloads)
    if path.is_file():
        return read_attribute_folder(path, reading) if path.name.startswith("list_attr_") else _from_file(path)
    # A results folder named after a dataset must not hide that dataset; ./cifar10 is the folder.
    if path.is_dir() and str(source).lower() not in (BUILT_IN, *DOWNLOADS):
        table = find_table(path)
        return read_attribute_folder(table, reading) if table else read_class_folders(path, reading)
    if path.suffix or len(path.parts) != 1:
        names = ", ".join([BUILT_IN, *DOWNLOADS])
        raise InputError(f"{path} does not exist. Give an .npz file, a folder or one of: {names}.")
    return _by_name(require_known("dataset", path.name, [BUILT_IN, *DOWNLOADS]), downloads)
