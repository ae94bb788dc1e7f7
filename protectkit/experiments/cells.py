"""The steps of the watermark bench for one seed, each a cached cell."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from protectkit.engine.inference import predict
from protectkit.engine.seeds import derive_seed
from protectkit.experiments.crafting import Crafting, secret_in
from protectkit.experiments.models import network_in, trained
from protectkit.experiments.plan import Plan
from protectkit.experiments.results import BUDGETS, Power
from protectkit.experiments.store import Cell, Content, Store
from protectkit.interfaces.images import Dataset, Images
from protectkit.interfaces.progress import Progress
from protectkit.interfaces.recipe import Recipe
from protectkit.interfaces.verifier import Key, Verdict, Verifier
from protectkit.interfaces.watermark import Watermark
from protectkit.ownership.marking import Marks, marked_count
from protectkit.ownership.metrics import accuracy, measure_effects
from protectkit.ownership.verification import Suspect, key_in_memory, p_within, run_test
from protectkit.registry import identity


@dataclass(frozen=True)
class Cells:
    plan: Plan
    data: Dataset
    seed: int
    store: Store
    progress: Progress
    draw: int = 0

    def _trained(self, role: str, images: Images, recipe: Recipe) -> Cell:
        return trained(self.store, images, recipe, derive_seed(self.seed, role), self.progress, role)

    def suspect(self, model: Cell) -> Suspect:
        return partial(predict, network_in(model, self.store.device))

    @property
    def crafting(self) -> Crafting:
        count = marked_count(self.plan.rate, len(self.data.train))
        return Crafting(
            self.data.train, count, self.plan.surrogate, self.seed, self.store, self.progress, draw=self.draw
        )

    def benign(self) -> Cell:
        return self._trained("the benign model", self.data.train, self.plan.victim)

    def victim(self, watermark: Watermark[Any], marks: Cell) -> Cell:
        released = Marks(**marks.tensors).released(self.data.train)
        return self._trained(f"the {watermark.name} victim", released, self.plan.victim)

    def measured(self, kind: str, inputs: list[Cell], settings: list[Any], measure: Callable[[], Any]) -> Any:
        everything = {"test": self.data.test.digest, "inputs": [cell.digest for cell in inputs], "settings": settings}
        return self.store.cell(kind, everything, lambda: Content({kind: measure()})).values[kind]

    def accuracy(self, model: Cell) -> float:
        return float(self.measured("accuracy", [model], [], lambda: accuracy(self.suspect(model), self.data.test)))

    def effects(self, watermark: Watermark[Any], secret: Cell, victim: Cell, benign: Cell) -> dict[str, Any]:
        def measure() -> dict[str, float | None]:
            suspects = self.suspect(victim), self.suspect(benign)
            return measure_effects(watermark, secret_in(secret), *suspects, self.data.test)

        return dict(self.measured("effects", [secret, victim, benign], identity(watermark), measure))

    def key(self, watermark: Watermark[Any], secret: Cell) -> Key:
        return key_in_memory(watermark, secret_in(secret), self.data.train, self.data.test)

    def power(self, watermark: Watermark[Any], secret: Cell, victim: Cell) -> list[Power]:
        verifier, level = self.plan.verifiers[watermark.verifiers[0]], self.plan.level

        def measure() -> list[dict[str, Any]]:
            key, suspect = self.key(watermark, secret), self.suspect(victim)
            return [{"queries": budget} | p_within(budget, verifier, key, suspect, level) for budget in BUDGETS]

        settings = [identity(verifier), identity(watermark), level, BUDGETS]
        return [Power(**one) for one in self.measured("power", [secret, victim], settings, measure)]

    def verdict(self, verifier: Verifier[Any], watermark: Watermark[Any], secret: Cell, model: Cell) -> Verdict:
        def measure() -> dict[str, Any]:
            return asdict(run_test(verifier, self.key(watermark, secret), self.suspect(model), self.plan.level))

        settings = [identity(verifier), identity(watermark), self.plan.level]
        return Verdict(**self.measured("verdict", [secret, model], settings, measure))
