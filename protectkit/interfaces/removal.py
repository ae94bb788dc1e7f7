"""What a taker does to shed or find a mark. A removal only gives a model; the core measures it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from protectkit.interfaces.method import Method
from protectkit.interfaces.options import Options

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from protectkit.engine.networks import Classifier
    from protectkit.interfaces.images import Images
    from protectkit.interfaces.progress import Progress
    from protectkit.interfaces.recipe import Recipe


@dataclass(frozen=True)
class Taker:
    """What a removal may use. It holds neither the secret nor test images."""

    data: Images
    """The release, on the CPU."""
    clean: Images
    """The same images without marks. They stand for what a taker has from elsewhere."""
    recipe: Recipe
    device: torch.device
    rng: torch.Generator
    """On `device`."""
    model: Callable[[], Classifier]
    """Returns a fresh copy of the network that `recipe` trained on `data`."""
    progress: Progress

    def random_share(self, share: float) -> Tensor:
        """Indices into `data` or `clean`, on the CPU."""
        import torch  # Listing the plugins must not.

        order = torch.randperm(len(self.data), generator=self.rng, device=self.device)
        return order[: max(2, round(share * len(order)))].cpu()


@dataclass(frozen=True)
class Served:
    """A model as its users meet it. The functions take float (N, 3, H, W) images in [0, 1], on the taker's device."""

    logits: Callable[[Tensor], Tensor]
    suspicion: Callable[[Tensor], Tensor] | None = None
    """(N,), higher for an image that looks like a query. The core measures its AUROC."""
    anomalies: Tensor | None = None
    """(K,), for each class how much it looks like the target of a backdoor."""

    @classmethod
    def screened(
        cls, logits: Callable[[Tensor], Tensor], suspicion: Callable[[Tensor], Tensor], most: float, taker: Taker
    ) -> Self:
        """Answers at random where the suspicion reaches `most`."""

        def guarded(images: Tensor) -> Tensor:
            honest = logits(images)
            noise = honest.new_empty(honest.shape).normal_(generator=taker.rng)
            return noise.where(suspicion(images)[:, None] >= most, honest)

        return cls(guarded, suspicion)


class Removal[OptionsT: Options](Method[OptionsT]):
    """Override `retrain`, `serve` or both."""

    sweep: ClassVar[tuple[str, tuple[Any, ...]] | None] = None
    """An option, and the values that a study tries unless the user lists others."""
    tries_innocent: ClassVar[bool] = False
    """If true, a study also applies it to a taker who never had the marks."""

    def check(self, data: Images) -> None:
        """Raise `InputError` if these options do not fit `data`. It is called before any work."""

    def retrain(self, taker: Taker) -> Classifier:
        """A network of `taker.recipe`'s architecture. The core caches its weights."""
        return taker.model()

    def serve(self, model: Classifier, taker: Taker) -> Served:
        """`model` is a copy of what `retrain` gave, and may be changed."""
        return Served(model)
