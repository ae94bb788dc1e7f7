"""Drawing a secret and marking a set of images, each a cached cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from protectkit.engine.networks import Classifier
from protectkit.engine.seeds import derive_seed
from protectkit.experiments.models import network_in, trained
from protectkit.experiments.store import Cell, Content, Store
from protectkit.interfaces.images import Images
from protectkit.interfaces.progress import Progress
from protectkit.interfaces.recipe import Recipe
from protectkit.interfaces.watermark import Secret, Watermark, Workshop
from protectkit.ownership.marking import enforce
from protectkit.registry import identity


def secret_in(cell: Cell) -> Secret:
    return Secret(cell.tensors, cell.values["label"])


@dataclass(frozen=True)
class Crafting:
    images: Images
    count: int
    """The most of them that may be marked."""
    recipe: Recipe
    seed: int
    store: Store
    progress: Progress
    entropy: int | None = None
    """For the coins of a real key. A benchmark's come from its seed."""
    draw: int = 0
    """Another number gives another secret from the same seed and surrogate."""

    def surrogate(self, watermark: Watermark[Any]) -> Classifier:
        role, recipe = "the surrogate", watermark.surrogate_recipe(self.recipe)
        model = trained(self.store, self.images, recipe, derive_seed(self.seed, role), self.progress, role)
        return network_in(model, self.store.device)

    def _crafted(
        self,
        step: str,
        watermark: Watermark[Any],
        inputs: dict[str, Any],
        craft: Callable[[Workshop, np.random.Generator], Content],
    ) -> Cell:
        """A step that a watermark takes in its workshop, with coins and other randomness of its own."""
        device = self.store.device
        seed = derive_seed(self.seed, self.draw) if self.draw else self.seed
        rng = torch.Generator(device).manual_seed(derive_seed(seed, watermark.name, step))
        coins = np.random.default_rng(self.entropy or derive_seed(seed, watermark.name, step, "coins"))
        recipe, surrogate = watermark.surrogate_recipe(self.recipe), partial(self.surrogate, watermark)
        workshop = Workshop(self.images, self.count, device, rng, recipe, surrogate, self.progress)
        settings = {
            "method": identity(watermark),
            "data": self.images.digest,
            "count": self.count,
            "recipe": self.recipe.model_dump(),
            "seed": [self.seed, self.draw] if self.draw else self.seed,
        }
        return self.store.cell(step, settings | inputs, lambda: craft(workshop, coins))

    def secret(self, watermark: Watermark[Any], unrelated_to: Cell | None = None) -> Cell:
        def draw(workshop: Workshop, coins: np.random.Generator) -> Content:
            if unrelated_to is None:
                secret = watermark.draw_secret(workshop, coins)
            else:
                secret = watermark.draw_unrelated_secret(secret_in(unrelated_to), workshop, coins)
            return Content({"label": None if secret.label is None else int(secret.label)}, secret.tensors)

        if unrelated_to is None:
            return self._crafted("secret", watermark, {}, draw)
        return self._crafted("unrelated", watermark, {"secret": unrelated_to.digest}, draw)

    def marks(self, watermark: Watermark[Any], secret: Cell) -> Cell:
        def mark(workshop: Workshop, _: np.random.Generator) -> Content:
            proposal = watermark.mark(secret_in(secret), workshop)
            return Content(tensors=vars(enforce(watermark, proposal, self.images, self.count)))

        return self._crafted("marks", watermark, {"secret": secret.digest}, mark)
