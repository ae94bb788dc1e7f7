"""The steps of the watermark bench for one seed, each a cached cell."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from protectkit.engine.inference import predict
from protectkit.engine.networks import Classifier
from protectkit.engine.seeds import derive_seed
from protectkit.experiments.models import network_in, trained
from protectkit.experiments.plan import Plan
from protectkit.experiments.store import Cell, Content, Store
from protectkit.interfaces.images import Dataset, Images
from protectkit.interfaces.progress import Progress
from protectkit.interfaces.recipe import Recipe
from protectkit.interfaces.verifier import Key, Verdict, Verifier
from protectkit.interfaces.watermark import Secret, Watermark, Workshop
from protectkit.ownership.marking import Marks, enforce, marked_count
from protectkit.ownership.metrics import accuracy, measure_effects
from protectkit.ownership.verification import Suspect, choose_probes, run_test
from protectkit.registry import identity


def secret_in(cell: Cell) -> Secret:
    return Secret(cell.tensors, cell.values["label"])


@dataclass(frozen=True)
class Cells:
    plan: Plan
    data: Dataset
    seed: int
    store: Store
    progress: Progress

    def _trained(self, role: str, images: Images, recipe: Recipe) -> Cell:
        return trained(self.store, images, recipe, derive_seed(self.seed, role), self.progress, role)

    def _network(self, model: Cell) -> Classifier:
        return network_in(model, self.store.device)

    def suspect(self, model: Cell) -> Suspect:
        return partial(predict, self._network(model))

    def _crafted(
        self,
        step: str,
        watermark: Watermark[Any],
        inputs: dict[str, Any],
        craft: Callable[[Workshop, np.random.Generator], Content],
    ) -> Cell:
        """A step that a watermark takes in its workshop, with coins and other randomness of its own."""
        images, recipe, device = self.data.train, self.plan.surrogate, self.store.device
        rng = torch.Generator(device).manual_seed(derive_seed(self.seed, watermark.name, step))
        coins = np.random.default_rng(derive_seed(self.seed, watermark.name, step, "coins"))

        def surrogate() -> Classifier:
            return self._network(self._trained("the surrogate", images, recipe))

        workshop = Workshop(images, device, rng, recipe, surrogate, self.progress)
        settings = {
            "method": identity(watermark),
            "data": images.digest,
            "recipe": recipe.model_dump(),
            "seed": self.seed,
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
        count = marked_count(self.plan.rate, len(self.data.train))

        def mark(workshop: Workshop, _: np.random.Generator) -> Content:
            proposal = watermark.mark(secret_in(secret), count, workshop)
            return Content(tensors=vars(enforce(watermark, proposal, self.data.train, count)))

        return self._crafted("marks", watermark, {"secret": secret.digest, "count": count}, mark)

    def benign(self) -> Cell:
        return self._trained("the benign model", self.data.train, self.plan.victim)

    def victim(self, watermark: Watermark[Any], marks: Cell) -> Cell:
        released = Marks(**marks.tensors).released(self.data.train)
        return self._trained(f"the {watermark.name} victim", released, self.plan.victim)

    def _measured(self, kind: str, inputs: list[Cell], settings: list[Any], measure: Callable[[], Any]) -> Any:
        everything = {"test": self.data.test.digest, "inputs": [cell.digest for cell in inputs], "settings": settings}
        return self.store.cell(kind, everything, lambda: Content({kind: measure()})).values[kind]

    def accuracy(self, model: Cell) -> float:
        return float(self._measured("accuracy", [model], [], lambda: accuracy(self.suspect(model), self.data.test)))

    def effects(self, watermark: Watermark[Any], secret: Cell, victim: Cell, benign: Cell) -> dict[str, float]:
        def measure() -> dict[str, float]:
            suspects = self.suspect(victim), self.suspect(benign)
            return measure_effects(watermark, secret_in(secret), *suspects, self.data.test)

        return dict(self._measured("effects", [secret, victim, benign], identity(watermark), measure))

    def verdict(self, verifier: Verifier[Any], watermark: Watermark[Any], secret: Cell, model: Cell) -> Verdict:
        def measure() -> dict[str, Any]:
            key = Key(watermark, secret_in(secret), choose_probes(self.data.test))
            return asdict(run_test(verifier, key, self.suspect(model), self.plan.level))

        settings = [identity(verifier), identity(watermark), self.plan.level]
        return Verdict(**self._measured("verdict", [secret, model], settings, measure))
