"""The image encoder as learners and obstructors see it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn

from protectkit.engine.device import fast_precision
from protectkit.engine.memo import Memo, fingerprints
from protectkit.engine.text import TextEncoder

Weights = dict[str, Tensor]


class Backbone(nn.Module):
    """From float images (N, 3, H, W) in [0, 1] to float32 features (N, D).

    `stem` is the preprocessing and the layers that never change. `parameters()` are those of `tail` alone.
    """

    def __init__(self, stem: Callable[[Tensor], Tensor], tail: nn.Module, text: TextEncoder | None = None) -> None:
        super().__init__()
        self.stem, self.tail, self.text = stem, tail, text
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """BatchNorm statistics stay frozen and dropout stays off, so no prediction depends on its batch."""
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        with fast_precision(images.device):
            return self.tail(self.stem(images)).flatten(1).float()

    def primed(self, *images: Tensor) -> "Backbone":
        """For a frozen learner: the features of `images` from one pass, with gradients. Small passes cost more."""
        joined = torch.cat(images)
        return Backbone(Memo(self, fingerprints(joined), self(joined)), nn.Identity(), self.text)

    def weights(self) -> Weights:
        """A copy of all that may change."""
        return {name: weight.detach().clone() for name, weight in self.named_parameters()}

    @torch.no_grad()
    def load(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in self.named_parameters():
            weight.copy_(weights[name]).requires_grad_().grad = None

    @contextmanager
    def restored(self) -> Iterator[None]:
        before = self.weights()
        try:
            yield
        finally:
            self.load(before)
