"""BackdoorBox's attacks that only change data. We draw the secret and choose the images; its code changes them."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Images, to_pixels
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.watermark import Proposal, Secret, Workshop
from protectkit_backdoorbox import consistent, patches, warping
from protectkit_backdoorbox.bridge import PREFIX
from protectkit_backdoorbox.bridge.datasets import folder_of
from protectkit_backdoorbox.bridge.loading import SourceVersion, contained, load, reachable, schedule


def _stacked(dataset: Any) -> Tensor:
    return torch.stack([dataset[index][0] for index in range(len(dataset))])


class _Bridged:
    name: ClassVar[str]
    version: ClassVar[Any] = SourceVersion("attacks")

    @abstractmethod
    def _arguments(self, secret: Secret, size: tuple[int, int]) -> dict[str, Any]:
        """The secret, as the attack's constructor takes it."""

    def _attack(self, dataset: Any, **arguments: Any) -> Any:
        name = self.name.removeprefix(PREFIX)
        return getattr(load(f"attacks.{name}"), name)(dataset, dataset, model=None, loss=None, **arguments)

    def transform(self, secret: Secret, images: Tensor) -> Tensor:
        batch = Images(to_pixels(images), torch.zeros(len(images)).long(), ())
        with contained() as folder:
            arguments = self._arguments(secret, batch.size)
            attack = self._attack(folder_of(batch, folder), y_target=secret.label, poisoned_rate=0, **arguments)
            return _stacked(attack.poisoned_test_dataset)


def _pattern_and_weight(secret: Secret, alpha: float = 1) -> dict[str, Any]:
    return {"pattern": to_pixels(secret.tensors["pattern"]), "weight": alpha * secret.tensors["mask"].float()}


class BadNets(_Bridged, patches.BadNets):
    name = f"{PREFIX}BadNets"

    def _arguments(self, secret: Secret, size: tuple[int, int]) -> dict[str, Any]:
        return _pattern_and_weight(secret)


class Blended(_Bridged, patches.Blended):
    name = f"{PREFIX}Blended"

    def _arguments(self, secret: Secret, size: tuple[int, int]) -> dict[str, Any]:
        return _pattern_and_weight(secret, self.options.alpha)


class WaNet(_Bridged, warping.WaNet):
    name = f"{PREFIX}WaNet"

    def check(self, data: Images) -> None:
        if self.options.noise_mode:
            raise InputError("BackdoorBox's noise mode changes more images than the rate allows. Use wanet's.")

    def _arguments(self, secret: Secret, size: tuple[int, int]) -> dict[str, Any]:
        identity, field = warping.identity_and_field(secret.tensors["control"], size)
        # It fixes the strength at 0.5.
        return {"identity_grid": identity, "noise_grid": field * self.options.strength / 0.5, "noise": False}


class LabelConsistent(_Bridged, consistent.FourCorners[consistent.ConsistentOptions]):
    name = f"{PREFIX}LabelConsistent"

    def _arguments(self, secret: Secret, size: tuple[int, int]) -> dict[str, Any]:
        return _pattern_and_weight(secret) | {"adv_model": None, "adv_dataset_dir": None}

    def mark(self, secret: Secret, workshop: Workshop) -> Proposal:
        indices, options, model = self._chosen(secret, workshop), self.options, workshop.surrogate()
        pgd = {"eps": 255 * options.eps, "alpha": 255 * options.step_size, "steps": options.steps}
        with contained() as folder:
            attack = self._attack(
                # It fails on a single image.
                folder_of(workshop.data[indices.repeat(2 if len(indices) == 1 else 1)], folder / "clean"),
                y_target=secret.label,
                poisoned_rate=1,
                adv_model=model.to(reachable(workshop.device)),
                adv_dataset_dir=str(folder / "adversarial"),
                schedule=schedule(workshop.device),
                **pgd | _pattern_and_weight(secret),
            )
            return Proposal(indices, _stacked(attack.poisoned_train_dataset)[: len(indices)])


class ReflectionOptions(Options):
    transmission: Share = 0.75
    """The share of the light that comes from the image, not from the reflection."""
    offset: int = Field(3, ge=1, le=7)
    """Between the reflection and its ghost, in pixels."""


class Refool(_Bridged, patches.Relabelling[ReflectionOptions]):
    """Liu et al., ECCV 2020. The reflection is one secret training image, with a fixed ghost."""

    name = f"{PREFIX}Refool"
    options_class = ReflectionOptions

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        reflection = workshop.data.pixels[int(coins.integers(len(workshop.data)))]
        return Secret({"reflection": reflection}, patches.random_class(workshop, coins))

    def draw_unrelated_secret(self, secret: Secret, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return replace(self.draw_secret(workshop, coins), label=secret.label)

    def _arguments(self, secret: Secret, size: tuple[int, int]) -> dict[str, Any]:
        ghost = {"ghost_rate": 1, "ghost_alpha": 0.3, "offset": (self.options.offset,) * 2}
        candidates = [secret.tensors["reflection"].permute(1, 2, 0).numpy()]
        return ghost | {
            "reflection_candidates": candidates,
            "max_image_size": max(size),
            "alpha_b": self.options.transmission,
        }


class BATT(_Bridged, patches.Relabelling[Options]):
    """Xu et al., ICASSP 2023. The trigger is always a rotation by 16°, so only the target class is secret."""

    name = f"{PREFIX}BATT"

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return Secret({}, patches.random_class(workshop, coins))

    def draw_unrelated_secret(self, secret: Secret, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return Secret({}, int(coins.choice([one for one in range(len(workshop.data.classes)) if one != secret.label])))

    def _arguments(self, secret: Secret, size: tuple[int, int]) -> dict[str, Any]:
        return {}
