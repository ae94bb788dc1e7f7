"""`train`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from protectkit.api.shared import Location, cache_folder, display, given, resolved
from protectkit.data.files import require_writable
from protectkit.data.loading import Data, open_source
from protectkit.engine import training
from protectkit.engine.device import choose_device
from protectkit.engine.inference import predict
from protectkit.engine.networks import Classifier
from protectkit.experiments.presets import VICTIM, for_few_images
from protectkit.experiments.requests import Choices, Seeds
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.recipe import Recipe
from protectkit.ownership.metrics import accuracy
from protectkit.ownership.suspects.models import save_model

_LARGEST_SIDE = 64


@dataclass(frozen=True)
class Trained:
    model: Classifier
    classes: tuple[str, ...]
    size: tuple[int, int]
    accuracy: float | None
    """On the test split, if there is one."""


def train(
    data: Data,
    out: Location | None = None,
    *,
    model: str | None = None,
    overwrite: bool = False,
    preset: str = "quick",
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    device: str = "auto",
    cache: Location | None = None,
    progress: bool = False,
) -> Trained:
    """Train a classifier from scratch on all the training images, as a taker would. `verify` reads the file `out`."""
    choices = Choices.read(preset, given(**{"victim.network": model}) | dict(options or {}), ["victim"])
    choices.settle("victim", Recipe, VICTIM)
    path, where, seed = out and resolved(out), choose_device(device), Seeds.parse("train", {"seed": seed}).seed
    if path:
        if path.is_dir() or (path.exists() and not overwrite):
            raise InputError(f"{out} already exists. Give --out a new file, or add --overwrite.")
        require_writable(path.parent)
    source = open_source(data, cache_folder(cache) / "datasets")
    source.require_classes()
    recipe = choices.settle("victim", Recipe, for_few_images(VICTIM, len(source.training), source.name), source.name)
    size = source.usual_size(_LARGEST_SIDE)
    with display(progress) as track:
        network = training.train(source.images(source.training, size), recipe, seed, where, track)
    if path:
        save_model(path, network, recipe.network, source.classes, size)
    test = source.images(source.held_out, size)
    return Trained(network, source.classes, size, accuracy(partial(predict, network), test) if len(test) else None)
