"""Backdoors whose patch never appears in the release: gradient matching plants them with clean labels."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from protectkit.engine.gradients import gradient_norms, mean_loss_and_gradient
from protectkit.engine.matching import GradientMatcher
from protectkit.interfaces.images import Images, to_pixels
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.watermark import Budgeted, BudgetOptions, Goal, Proposal, Secret, Workshop
from protectkit.ownership.marking import transformed
from protectkit_backdoorbox.patches import CHEQUERED, random_cells, random_class, scaled

_CELLS = 8
_DISPERSAL = 2


class HiddenOptions(BudgetOptions):
    patch_share: Share = 0.25
    """The patch's side, as a share of the image's."""
    class_share: Share = 0.5
    """The most of any class that is marked."""
    source_images: int = Field(1000, ge=1)
    """Patched images of the source class that the target gradient is taken on."""
    rounds: int = Field(4, ge=1)
    """Rounds of matching. The surrogate is retrained on the marks between them."""
    steps: int = Field(15, ge=1)
    """Matching steps a round."""
    step_size: float = Field(0.2, gt=0)
    """A round's first step, as a share of eps."""


class UntargetedOptions(HiddenOptions):
    patch: Literal["chequered", "noise"] = "chequered"
    """The paper's three by three cells, or Sleeper Agent's random pixels."""


class _HiddenTrigger[OptionsT: HiddenOptions](Budgeted[OptionsT]):
    options_class: ClassVar[type[Options]] = HiddenOptions
    presets = {
        "smoke": {"source_images": 50, "rounds": 1, "steps": 2},
        "paper": {"source_images": 5000, "rounds": 5, "steps": 50, "step_size": 0.1},
    }
    keeps_secret_under = frozenset({"rate", "eps"})

    @abstractmethod
    def _target_gradient(self, surrogate: nn.Module, patched: Images, secret: Secret) -> Tensor: ...

    def _secret(self, cells: Tensor, source: int, target: int | None, workshop: Workshop) -> Secret:
        side = max(3, round(self.options.patch_share * min(workshop.data.size)))
        return Secret({"patch": scaled(cells, side).expand(3, -1, -1), "source": torch.tensor(source)}, target)

    def draw_unrelated_secret(self, secret: Secret, workshop: Workshop, coins: np.random.Generator) -> Secret:
        return self._secret(random_cells(coins, _CELLS), int(secret.tensors["source"]), secret.label, workshop)

    def transform(self, secret: Secret, images: Tensor) -> Tensor:
        """The patch's place comes from the sum of the pixels: as good as random, and the same at every call."""
        patch, (count, _, height, width) = secret.tensors["patch"], images.shape
        side, place = patch.shape[-1], to_pixels(images).sum((1, 2, 3))
        tops, lefts = height - side + 1, width - side + 1
        rows, columns = (start[:, None] + torch.arange(side) for start in (place % tops, place // tops % lefts))
        patched = images.clone()
        patched[torch.arange(count)[:, None, None], :, rows[:, :, None], columns[:, None]] = patch.permute(1, 2, 0)
        return patched

    def _chosen(self, surrogate: nn.Module, secret: Secret, workshop: Workshop) -> Tensor:
        """The images of largest gradient norm: of the target class if there is one."""
        data, limited = workshop.data, []
        for label in range(len(data.classes)) if secret.label is None else [secret.label]:
            own = (data.labels == label).nonzero()[:, 0]
            if len(own):
                norms, places = gradient_norms(surrogate, data[own]).topk(
                    max(1, int(self.options.class_share * len(own)))
                )
                limited.append((norms, own[places]))
        norms, indices = map(torch.cat, zip(*limited, strict=True))
        return indices[norms.argsort(descending=True)[: workshop.count]]

    def mark(self, secret: Secret, workshop: Workshop) -> Proposal:
        options, surrogate = self.options, workshop.surrogate()
        source = workshop.data.of_class(int(secret.tensors["source"]), options.source_images)
        patched = replace(source, pixels=transformed(self, secret, source.pixels))
        indices = self._chosen(surrogate, secret, workshop)
        matcher = GradientMatcher(workshop.data[indices], options.eps, workshop)
        for round_ in workshop.progress(range(options.rounds), "Crafting marks"):
            if round_:
                surrogate = matcher.retrained(indices)
            target = self._target_gradient(surrogate, patched, secret)
            matcher.refine(surrogate, target, options.steps, options.step_size)
        return Proposal(indices, matcher.images)


class SleeperAgent(_HiddenTrigger[HiddenOptions]):
    """A random patch, anywhere on an image of the source class, sends it to the target. Souri et al., NeurIPS 2022."""

    name = "sleeper-agent"
    goal = Goal.TARGET
    verifiers = ("target-t-test",)

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        source, target = coins.choice(len(workshop.data.classes), 2, replace=False).tolist()
        return self._secret(random_cells(coins, _CELLS), source, target, workshop)

    def _target_gradient(self, surrogate: nn.Module, patched: Images, secret: Secret) -> Tensor:
        return mean_loss_and_gradient(surrogate, replace(patched, labels=torch.tensor([secret.label] * len(patched))))[
            1
        ]


class CleanUntargeted(_HiddenTrigger[UntargetedOptions]):
    """UBW-C: a patch makes images of the source class go wrong, to no class in particular. Li et al., NeurIPS 2022."""

    name = "ubw-c"
    options_class = UntargetedOptions
    goal = Goal.WRONG
    verifiers = ("drop-t-test",)

    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        source = random_class(workshop, coins)
        cells = CHEQUERED if self.options.patch == "chequered" else random_cells(coins, _CELLS)
        return self._secret(cells, source, None, workshop)

    def _target_gradient(self, surrogate: nn.Module, patched: Images, secret: Secret) -> Tensor:
        def confusion(logits: Tensor, labels: Tensor) -> Tensor:
            entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum()
            return F.cross_entropy(logits, labels, reduction="sum") + _DISPERSAL * entropy

        return -mean_loss_and_gradient(surrogate, patched, confusion)[1]
