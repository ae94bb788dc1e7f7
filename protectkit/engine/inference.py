"""Running a trained network over many images."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from protectkit.engine.device import device_of, fast_precision
from protectkit.interfaces.images import to_float


def batch_size_for(image_size: Sequence[int], device: torch.device) -> int:
    """A CPU is fastest while a batch's activations stay in its cache; an accelerator wants more at once."""
    pixels = 128 * 32 * 32 if device.type == "cpu" else 1024 * 32 * 32
    return max(1, pixels // math.prod(image_size))


@torch.no_grad()
def applied(network: Callable[[Tensor], Tensor], pixels: Tensor, device: torch.device) -> Tensor:
    """What `network` gives for uint8 images, as floats on `device`."""
    batches = pixels.split(batch_size_for(pixels.shape[2:], device))
    with fast_precision(device):
        return torch.cat([network(to_float(batch.to(device))) for batch in batches]).float()


def predict(model: nn.Module, pixels: Tensor) -> Tensor:
    """Class probabilities (N, K), on the CPU, for uint8 images."""
    return applied(model, pixels, device_of(model)).softmax(1).cpu()
