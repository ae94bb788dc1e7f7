"""Changing a trained model with the help of clean images."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.device import fast_precision
from protectkit.engine.inference import applied
from protectkit.engine.networks import Classifier
from protectkit.engine.seeds import next_seed
from protectkit.engine.training import fit, untrained
from protectkit.interfaces.images import Images
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.removal import Removal, Served, Taker


class CleanOptions(Options):
    clean_share: Share = 0.1
    """The share of the training images that the taker also has without marks."""


class TuningOptions(CleanOptions):
    learning_rate: float = Field(0.001, gt=0)
    """Of SGD, which changes every layer. It falls tenfold for the last fifth of the epochs."""
    epochs: int = Field(10, ge=1)
    """Passes over the clean images."""


def fine_tuned(model: Classifier, images: Images, learning_rate: float, epochs: int, taker: Taker) -> Classifier:
    steps = {"optimizer": "sgd", "learning_rate": learning_rate, "epochs": epochs, "drops": (epochs - epochs // 5,)}
    recipe = taker.recipe.model_copy(update=steps | {"batch_size": min(128, taker.recipe.batch_size)})
    return fit(model, images, recipe, next_seed(taker.rng), taker.progress, "on clean images")


class FineTuning(Removal[TuningOptions]):
    """Liu et al., "Neural Trojans", ICCD 2017. The papers stop at 0.001; a taker need not."""

    name = "fine-tuning"
    options_class = TuningOptions
    presets = {"smoke": {"epochs": 1}}
    sweep = ("learning_rate", (0.001, 0.01, 0.1))

    def retrain(self, taker: Taker) -> Classifier:
        clean = taker.clean[taker.random_share(self.options.clean_share)]
        return fine_tuned(taker.model(), clean, self.options.learning_rate, self.options.epochs, taker)


class PruningOptions(CleanOptions):
    share: Share = 0.5
    """Of the last layer's channels."""


class Pruning(Removal[PruningOptions]):
    """Silences the channels that clean images excite least. Liu et al., "Fine-Pruning", RAID 2018."""

    name = "pruning"
    options_class = PruningOptions
    sweep = ("share", (0.2, 0.5, 0.8, 0.9, 0.98))

    def serve(self, model: Classifier, taker: Taker) -> Served:
        clean = taker.clean[taker.random_share(self.options.clean_share)]
        activity = applied(model.features, clean.pixels, taker.device).mean(0)
        model.head.weight.data[:, activity.argsort()[: int(self.options.share * len(activity))]] = 0
        return Served(model)


class DistillationOptions(Options):
    images: Literal["release", "clean"] = "clean"
    """What the student sees: the marked images, or images without marks."""
    temperature: float = Field(4, gt=0)
    """Softens both models' answers."""


class Distillation(Removal[DistillationOptions]):
    """A new model learns from the marked one's answers alone. Hinton et al., 2015."""

    name = "distillation"
    options_class = DistillationOptions
    sweep = ("images", ("release", "clean"))

    def retrain(self, taker: Taker) -> Classifier:
        data = taker.data if self.options.images == "release" else taker.clean
        seed, temperature = next_seed(taker.rng), self.options.temperature
        teacher, student = taker.model().requires_grad_(False), untrained(data, taker.recipe, seed, taker.device)

        def loss(images: Tensor, _: Tensor, __: torch.Generator) -> Tensor:
            with fast_precision(taker.device):
                taught, learnt = teacher(images) / temperature, student(images) / temperature
            return F.cross_entropy(learnt, taught.softmax(1)) * temperature**2

        return fit(student, data, taker.recipe, seed, taker.progress, "a student", loss)
