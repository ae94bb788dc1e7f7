"""The figures of a study: a model under a secret, perhaps after a removal."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from protectkit.engine.inference import applied
from protectkit.engine.seeds import derive_seed
from protectkit.experiments.cells import Cells
from protectkit.experiments.crafting import secret_in
from protectkit.experiments.models import network_in
from protectkit.experiments.store import Cell, Content
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Images
from protectkit.interfaces.removal import Removal, Served, Taker
from protectkit.interfaces.watermark import Secret, Watermark
from protectkit.ownership.marking import Marks
from protectkit.ownership.metrics import Samples, accuracy, verification_samples
from protectkit.ownership.verification import run_test
from protectkit.registry import identity

_PICTURED_IMAGES, _PICTURED_SAMPLES, _PICTURED_CLASSES = 600, 100, 20


@dataclass(frozen=True)
class Case:
    """A secret, and a taker who trained on its `marks`, or without them an innocent one."""

    cells: Cells
    watermark: Watermark[Any]
    secret: Cell
    marks: Cell | None

    @property
    def model(self) -> Cell:
        return self.cells.victim(self.watermark, self.marks) if self.marks else self.cells.benign()

    def _samples(self, parts: list[Secret] | None = None) -> Samples:
        parts = parts or self.watermark.parts(secret_in(self.secret))
        return verification_samples(self.watermark, parts, self.cells.data.test)

    def _taker(self, removal: Removal[Any], step: str) -> Taker:
        cells, clean = self.cells, self.cells.data.train
        data, device = Marks(**self.marks.tensors).released(clean) if self.marks else clean, cells.store.device
        rng = torch.Generator(device).manual_seed(derive_seed(cells.seed, removal.name, step))
        return Taker(
            data, clean, cells.plan.victim, device, rng, lambda: network_in(self.model, device), cells.progress
        )

    def _inputs(self, removal: Removal[Any]) -> dict[str, Any]:
        cells = self.cells
        data = [cells.data.train.digest, self.marks and self.marks.digest, self.model.digest]
        return {
            "removal": identity(removal),
            "data": data,
            "recipe": cells.plan.victim.model_dump(),
            "seed": cells.seed,
        }

    def _retrained(self, removal: Removal[Any]) -> Cell:
        def compute() -> Content:
            weights = removal.retrain(self._taker(removal, "retrain")).state_dict()
            content = Content({"network": self.cells.plan.victim.network}, weights)
            try:
                network_in(content, torch.device("cpu"))
            except (KeyError, RuntimeError):
                raise InputError(f"The removal '{removal.name}' must retrain the victim's architecture.") from None
            return content

        if type(removal).retrain is Removal.retrain:
            return self.model
        return self.cells.store.cell("retrained", self._inputs(removal), compute)

    def _other_parts(self) -> list[Secret]:
        watermark, crafting = self.watermark, self.cells.crafting
        decoys = watermark.decoys(secret_in(self.secret))
        return decoys or watermark.parts(secret_in(crafting.secret(watermark, unrelated_to=self.secret)))

    def _assessed(self, served: Served, elsewhere: bool) -> dict[str, Any]:
        cells, watermark, device = self.cells, self.watermark, self.cells.store.device

        def suspect(pixels: Tensor) -> Tensor:
            return applied(served.logits, pixels, device).softmax(1).cpu()

        figures = {"ba": accuracy(suspect, cells.data.test)}
        if watermark.goal:
            samples = self._samples()
            given = suspect(samples.images.pixels).argmax(1)
            figures["vsr"] = samples.success_rate(given)
            if elsewhere:
                figures["target"] = (given == samples.images.labels).double().mean().item()
                figures["other"] = accuracy(suspect, self._samples(self._other_parts()).images)
            if served.suspicion:
                from sklearn.metrics import roc_auc_score  # It takes a second to import.

                scores = applied(served.suspicion, torch.cat([samples.originals, samples.images.pixels]), device)
                figures["auroc"] = float(roc_auc_score([0] * len(given) + [1] * len(given), scores.cpu()))
        if served.anomalies is not None:
            label = secret_in(self.secret).label
            figures["anomaly"] = float(served.anomalies.max() if label is None else served.anomalies[label])
        key, verifiers = cells.key(watermark, self.secret), cells.plan.verifiers
        tests = {
            name: asdict(run_test(verifiers[name], key, suspect, cells.plan.level)) for name in watermark.verifiers
        }
        return {"figures": figures, "tests": tests}

    def assessed(self, removal: Removal[Any] | None = None, elsewhere: bool = False) -> dict[str, Any]:
        """`elsewhere` adds the accuracy under the secret transform and under other ones."""
        cells, model = self.cells, self._retrained(removal) if removal else self.model

        def measure() -> dict[str, Any]:
            network = network_in(model, cells.store.device)
            served = removal.serve(network, self._taker(removal, "serve")) if removal else Served(network)
            return self._assessed(served, elsewhere)

        tests = [identity(cells.plan.verifiers[name]) for name in self.watermark.verifiers]
        settings = [identity(self.watermark), tests, cells.plan.level, elsewhere, removal and self._inputs(removal)]
        return dict(cells.measured("assessment", [self.secret, model], settings, measure))

    def pictured(self) -> dict[str, Any]:
        """t-SNE of the last layer's features, and how far the transform moves them, before any projection."""

        def spread(images: Images, most: int) -> Images:
            shown = images.among({*range(_PICTURED_CLASSES), *samples.images.labels[:1].tolist()})
            return shown[torch.linspace(0, len(shown) - 1, min(most, len(shown))).long()]

        def measure() -> dict[str, Any]:
            from sklearn.manifold import TSNE

            features = partial(applied, network_in(model, device).features, device=device)
            groups = spread(self.cells.data.test, _PICTURED_IMAGES), spread(samples.images, _PICTURED_SAMPLES)
            clean, moved = (features(group.pixels).cpu() for group in groups)
            centres = torch.stack([clean[groups[0].labels == label].mean(0) for label in groups[0].labels.unique()])
            shift = features(samples.images.pixels).mean(0) - features(samples.originals).mean(0)
            everything, labels = torch.cat([clean, moved]), torch.cat([group.labels for group in groups]).tolist()
            places = TSNE(perplexity=min(30, len(everything) / 4), random_state=0).fit_transform(everything.numpy())
            dots = [
                {"x": round(x, 1), "y": round(y, 1), "label": labels[index], "transformed": index >= len(clean)}
                for index, (x, y) in enumerate(places.tolist())
            ]
            return {"figures": {"distance": shift.norm().item() / torch.pdist(centres).mean().item()}, "dots": dots}

        model, device, samples = self.model, self.cells.store.device, self._samples()
        return dict(self.cells.measured("picture", [self.secret, model], [identity(self.watermark)], measure))
