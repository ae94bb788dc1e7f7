"""The one training loop."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.augment import coin_flips, shift_and_mirror
from protectkit.engine.device import device_of, fast_precision
from protectkit.engine.networks import Classifier, Whitening, build_network
from protectkit.engine.optimizers import build_stepper
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Images, to_float
from protectkit.interfaces.progress import Progress, silent
from protectkit.interfaces.recipe import Recipe

Loss = Callable[[Tensor, Tensor, torch.Generator], Tensor]
"""Of a batch of float images and their labels, with the loop's randomness."""

_WHITENING_PIXELS = 2_000_000


def untrained(data: Images, recipe: Recipe, seed: int, device: torch.device) -> Classifier:
    model = build_network(recipe.network, len(data.classes), seed)
    if isinstance(whitening := model.body[0], Whitening):
        height, width = data.size
        whitening.fit(to_float(data.pixels[:: 1 + len(data) * height * width // _WHITENING_PIXELS]))
    return model.to(device)


def cross_entropy(model: Classifier, recipe: Recipe) -> Loss:
    def loss(images: Tensor, labels: Tensor, _: torch.Generator) -> Tensor:
        with fast_precision(images.device):
            logits = model(images)
        return F.cross_entropy(logits, labels, label_smoothing=recipe.label_smoothing)

    return loss


def fit(
    model: Classifier,
    data: Images,
    recipe: Recipe,
    seed: int,
    progress: Progress = silent,
    role: str = "a model",
    loss: Loss | None = None,
) -> Classifier:
    """Train `model` in place and return it in evaluation mode."""
    device, loss = device_of(model.train()), loss or cross_entropy(model, recipe)
    pixels, labels = data.pixels.to(device), data.labels.to(device)
    rng = torch.Generator(device).manual_seed(seed)
    batches = max(1, len(data) // recipe.batch_size)
    step = build_stepper(model, recipe, batches)
    mirrored = coin_flips(len(data), rng) & recipe.flip

    for index in progress(range(recipe.epochs * batches), f"Training {role}"):
        if index % batches == 0:
            order = torch.randperm(len(data), generator=rng, device=device)
            # Alternating shows both sides of every image in any two epochs, which short runs gain from.
            mirrored ^= recipe.flip
        batch = order[index % batches * recipe.batch_size :][: recipe.batch_size]
        images = to_float(shift_and_mirror(pixels[batch], recipe.shift, mirrored[batch], rng))
        last = loss(images, labels[batch], rng)
        last.backward()
        step()

    if not last.isfinite():
        raise InputError(f"Training {recipe.network} diverged at learning rate {recipe.learning_rate}. Lower it.")
    return model.eval()


def train(
    data: Images, recipe: Recipe, seed: int, device: torch.device, progress: Progress = silent, role: str = "a model"
) -> Classifier:
    """Train a new network from scratch."""
    return fit(untrained(data, recipe, seed, device), data, recipe, seed, progress, role)
