"""Our data as the exact type that BackdoorBox accepts."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from torchvision.datasets import DatasetFolder
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import Compose, ToTensor

from protectkit.api.shared import Location, cache_folder
from protectkit.data.files import atomically_filled, require_unused
from protectkit.data.loading import Data, open_source
from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.images import Images


def _save(images: Iterable[np.ndarray], labels: Iterable[int], folder: Path) -> None:
    for number, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        (folder / f"{label:05}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{label:05}" / f"{number:09}.png", compress_level=0)


def _opened(folder: Path) -> DatasetFolder:
    # The folders are numbered in their order, which gives other labels where a class has no image.
    labels = [int(one.name) for one in sorted(folder.iterdir())]
    mended = Compose([labels.__getitem__]) if labels[-1] >= len(labels) else None
    return DatasetFolder(folder, pil_loader, ("png",), Compose([ToTensor()]), mended)


def folder_of(images: Images, folder: Path) -> DatasetFolder:
    """The items come class by class, and within a class in their order."""
    _save(images.pixels.permute(0, 2, 3, 1).numpy(), images.labels.tolist(), folder)
    return _opened(folder)


def dataset_folder(data: Data, folder: Location, split: str = "train") -> DatasetFolder:
    """Write the `train` or `test` images of a release, in any form that `protect` takes, to the new `folder` as PNG.

    Returns them for BackdoorBox's trainers and defenses, with the labels that protectkit gives their classes.
    """
    source, target = open_source(data, cache_folder(None) / "datasets"), Path(folder).expanduser()
    indices = source.training if require_known("split", split, ["train", "test"]) == "train" else source.held_out
    if lacking := [name for name, own in zip(source.classes, source.by_class(indices), strict=True) if not len(own)]:
        raise InputError(f"BackdoorBox needs every class, and {source.title} has no {split} image of '{lacking[0]}'.")
    require_unused(target)
    with atomically_filled(target) as unfinished:
        _save((picture.pixels() for picture in source.pictures(indices.tolist())), source.labels[indices], unfinished)
    return _opened(target)
