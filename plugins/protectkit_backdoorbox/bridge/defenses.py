"""BackdoorBox's defenses as removals."""

from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from protectkit.engine.networks import Classifier
from protectkit.engine.seeds import next_seed
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Images
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.removal import Removal, Served, Taker
from protectkit_backdoorbox.bridge import PREFIX
from protectkit_backdoorbox.bridge.datasets import folder_of
from protectkit_backdoorbox.bridge.loading import CudaMeans, SourceVersion, contained, load, reachable, schedule

_NEVER = 10**9
_CLEAN_SHARE = 0.1


class _Bridged[OptionsT: Options](Removal[OptionsT]):
    version: ClassVar[Any] = SourceVersion("defenses")

    def _defense(self, taker: Taker, **arguments: Any) -> Any:
        name = self.name.removeprefix(PREFIX)
        return getattr(load(f"defenses.{name}"), name)(seed=next_seed(taker.rng) % 2**32, **arguments)

    def _repaired(self, model: Classifier, taker: Taker, folder: Path, plan: dict[str, Any], **arguments: Any) -> Any:
        clean = folder_of(taker.clean[taker.random_share(_CLEAN_SHARE)], folder / "clean")
        defense = self._defense(taker, train_dataset=clean, model=model, **arguments)
        with CudaMeans(reachable(taker.device)):
            # It drops a last, incomplete batch.
            defense.repair(schedule(taker.device, batch_size=min(128, len(clean)), **plan))
        return defense.get_model().eval()


class TuningOptions(Options):
    lr: float = Field(0.001, gt=0)
    """The learning rate of SGD on a tenth of the clean images."""
    epochs: int = Field(10, ge=1)
    """Passes over them."""


class FineTuning(_Bridged[TuningOptions]):
    name = f"{PREFIX}FineTuning"
    options_class = TuningOptions
    presets = {"smoke": {"epochs": 1}}

    def retrain(self, taker: Taker) -> Classifier:
        model, plan = taker.model(), self.options.model_dump() | {"momentum": 0.9, "weight_decay": 5e-4}
        with contained() as folder:
            plan |= {"save_dir": str(folder), "experiment_name": "log"}
            plan |= {"log_iteration_interval": _NEVER, "save_epoch_interval": _NEVER}
            return self._repaired(model, taker, folder, plan, layer=["full layers"], loss=torch.nn.CrossEntropyLoss())


class PruningOptions(Options):
    prune_rate: Share = 0.2
    """The share of the last layer's channels."""


class Pruning(_Bridged[PruningOptions]):
    name = f"{PREFIX}Pruning"
    options_class = PruningOptions
    sweep = ("prune_rate", (0.2, 0.5, 0.8))

    def serve(self, model: Classifier, taker: Taker) -> Served:
        with contained() as folder:
            pruned = self._repaired(model, taker, folder, {}, layer="body", prune_rate=self.options.prune_rate)
        return Served(lambda images: pruned(images.to(reachable(taker.device))).to(taker.device))


class PadOptions(Options):
    pad: int = Field(4, ge=1, le=15)
    """The pixels lost."""


class ShrinkPad(_Bridged[PadOptions]):
    name = f"{PREFIX}ShrinkPad"
    options_class = PadOptions

    def check(self, data: Images) -> None:
        if len(set(data.size)) > 1:
            raise InputError("BackdoorBox's ShrinkPad needs square images. Use shrinkpad.")

    def serve(self, model: Classifier, taker: Taker) -> Served:
        def logits(images: Tensor) -> Tensor:
            with contained():
                defense = self._defense(taker, size_map=taker.data.size[0], pad=self.options.pad)
                # It draws one offset a call.
                return model(torch.cat([defense.preprocess(some) for some in images.split(8)]))

        return Served(logits)


class ScaleUp(_Bridged[Options]):
    name = f"{PREFIX}SCALE_UP"

    def serve(self, model: Classifier, taker: Taker) -> Served:
        with contained(), CudaMeans(taker.device):
            defense = self._defense(taker, model=model)
        threshold, scales = defense.T, len(defense.scale_set)
        # It tells only whether its score reaches `T`. One threshold between every two scores gives the score back.
        defense.T = (torch.arange(scales, device=taker.device)[:, None] + 0.5) / scales

        def consistency(images: Tensor) -> Tensor:
            with CudaMeans(taker.device):
                return defense._detect(images).float().mean(0)

        return Served.screened(model, consistency, threshold, taker)
