"""Gradients of the cross-entropy in a network's weights."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional as F

from protectkit.engine.device import device_of, fast_precision
from protectkit.engine.inference import batch_size_for
from protectkit.interfaces.images import Images, to_float

Criterion = Callable[[Tensor, Tensor], Tensor]
"""From logits and labels to a sum over the images."""

_CROSS_ENTROPY: Criterion = partial(F.cross_entropy, reduction="sum")


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def summed_loss(
    model: nn.Module,
    weights: Mapping[str, Tensor],
    images: Tensor,
    labels: Tensor,
    criterion: Criterion = _CROSS_ENTROPY,
) -> Tensor:
    """The loss of `model` with `weights` in place of its own."""
    with fast_precision(images.device):
        return criterion(functional_call(model, dict(weights), images), labels)


def mean_loss_and_gradient(
    model: nn.Module, data: Images, criterion: Criterion = _CROSS_ENTROPY
) -> tuple[float, Tensor]:
    device, weights = device_of(model), dict(model.named_parameters())
    total, gradient = torch.zeros((), device=device), torch.zeros_like(flatten(weights.values()))
    for batch in data.batches(batch_size_for(data.size, device)):
        loss = summed_loss(model, weights, to_float(batch.pixels.to(device)), batch.labels.to(device), criterion)
        total += loss.detach()
        gradient += flatten(torch.autograd.grad(loss, list(weights.values())))
    return total.item() / len(data), gradient / len(data)


def gradient_norms(model: nn.Module, data: Images) -> Tensor:
    """Each image's own gradient norm, on the CPU."""
    device = device_of(model)
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    def loss(weights: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
        # In fp32: vmap has no mixed-precision BatchNorm.
        return F.cross_entropy(functional_call(model, weights, image[None]), label[None])

    def norm(image: Tensor, label: Tensor) -> Tensor:
        gradients = grad(loss)(weights, image, label)
        return torch.stack([gradient.norm() for gradient in gradients.values()]).norm()

    # Every image of a batch holds a whole gradient.
    values = 2**19 if device.type == "cuda" else 2**16
    size = 1 + batch_size_for(data.size, device) * values // sum(weight.numel() for weight in weights.values())
    norms = [vmap(norm)(to_float(batch.pixels.to(device)), batch.labels.to(device)) for batch in data.batches(size)]
    return torch.cat(norms).cpu()
