"""A classifier trained from scratch, as a cell."""

import torch

from protectkit.engine.networks import Classifier, build_network
from protectkit.engine.training import train
from protectkit.experiments.store import Cell, Content, Store
from protectkit.interfaces.images import Images
from protectkit.interfaces.progress import Progress
from protectkit.interfaces.recipe import Recipe


def trained(store: Store, images: Images, recipe: Recipe, seed: int, progress: Progress, role: str) -> Cell:
    def compute() -> Content:
        return Content(
            {"network": recipe.network}, train(images, recipe, seed, store.device, progress, role).state_dict()
        )

    return store.cell("model", {"data": images.digest, "recipe": recipe.model_dump(), "seed": seed}, compute)


def network_in(model: Cell | Content, device: torch.device) -> Classifier:
    network = build_network(model.values["network"], len(model.tensors["head.bias"]), seed=0)
    network.load_state_dict(model.tensors)
    return network.to(device).eval()
