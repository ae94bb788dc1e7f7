"""Marking a dataset. A watermark only proposes; the core enforces its budget and measures it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, ClassVar

from protectkit.interfaces.method import Method
from protectkit.interfaces.options import Options, Share

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import Tensor

    from protectkit.interfaces.images import Images
    from protectkit.interfaces.progress import Progress
    from protectkit.interfaces.recipe import Recipe


@dataclass(frozen=True)
class Secret:
    """All that a watermark needs to apply its transform again, stored whole and never redrawn."""

    tensors: dict[str, Tensor]
    label: int | None = None
    """The class that the mark is tied to, if any. A tensor `source` names the only class that the mark acts on."""


@dataclass(frozen=True)
class Proposal:
    """Replacements for the training images at `indices`: float (N, 3, H, W) in [0, 1], and perhaps new labels."""

    indices: Tensor
    images: Tensor
    labels: Tensor | None = None


class Goal(Enum):
    """What a marked model should do with a transformed image. It decides which images VSR is measured on."""

    RIGHT = "classify images of the secret class correctly"
    TARGET = "send images of other classes to the secret class"
    WRONG = "misclassify images of any class"


@dataclass(frozen=True)
class Workshop:
    """What a watermark may use. It holds no test images."""

    data: Images
    """The unmarked training images, on the CPU."""
    count: int
    """The most of them that may be marked."""
    device: torch.device
    rng: torch.Generator
    """Randomness on `device` for everything that need not be secret."""
    recipe: Recipe
    """How the owner trains surrogates. The victims' recipe is not known here."""
    surrogate: Callable[[], torch.nn.Module]
    """Returns a fresh copy of a network trained on `data` with `recipe`. It is trained once, on first use."""
    progress: Progress

    def random_indices(self) -> Tensor:
        """Of `count` images, on the CPU."""
        import torch  # Listing the plugins must not.

        return torch.randperm(len(self.data), generator=self.rng, device=self.device)[: self.count].cpu()


class Watermark[OptionsT: Options](Method[OptionsT], ABC):
    goal: ClassVar[Goal | None]
    """`None` for a mark that has no transform, and so nothing to measure on test images."""
    verifiers: ClassVar[tuple[str, ...]]
    """Names of the tests that fit this mark. The first gives the verdict."""
    clean_label: ClassVar[bool] = False
    """If true, the core refuses a proposal that changes a label."""
    has_members: ClassVar[bool] = False
    """If true, the test asks about training images. The secret's tensor `members` indexes them in `workshop.data`, the
    most telling first. The key keeps as many of their originals as it has room for, and no other data is marked."""
    keeps_secret_under: ClassVar[frozenset[str]] = frozenset()
    """Options, and `rate`, that `draw_secret` does not read. A sweep of one of them draws no new secret."""

    @property
    def pixel_budget(self) -> float | None:
        """The L-infinity distance that the core clips every marked image to, if there is one."""
        return None

    def surrogate_recipe(self, usual: Recipe) -> Recipe:
        """How this mark's surrogate is trained."""
        return usual

    def check(self, data: Images) -> None:
        """Raise `InputError` if these options cannot mark `data`. It is called before any work."""

    @abstractmethod
    def draw_secret(self, workshop: Workshop, coins: np.random.Generator) -> Secret:
        """Choose the secret. For an exact test, toss `coins` last, among candidates that were made alike."""

    def draw_unrelated_secret(self, secret: Secret, workshop: Workshop, coins: np.random.Generator) -> Secret:
        """The secret of the Independent-D scenario. Override it if a fresh draw may repeat `secret`."""
        return self.draw_secret(workshop, coins)

    @abstractmethod
    def mark(self, secret: Secret, workshop: Workshop) -> Proposal:
        """Propose at most `workshop.count` marked images."""

    def transform(self, secret: Secret, images: Tensor) -> Tensor:
        """Apply the trigger or domain to float (N, 3, H, W) images in [0, 1], leaving the argument unchanged."""
        raise NotImplementedError(f"The watermark '{self.name}' has a `goal`, so it needs a `transform`.")

    def parts(self, secret: Secret) -> list[Secret]:
        """What `transform` takes. A secret that holds many patterns gives one part for each, with its class."""
        return [secret] if self.goal else []

    def decoys(self, secret: Secret) -> list[Secret]:
        """A few transforms like the secret's that were never released. Without any, studies use another owner's."""
        return []


class BudgetOptions(Options):
    eps: Share = 16 / 255
    """The most that a pixel changes."""


class Budgeted[BudgetT: BudgetOptions](Watermark[BudgetT]):
    """Keeps every label, and every pixel within `eps`."""

    clean_label = True

    @property
    def pixel_budget(self) -> float:
        return self.options.eps
