"""The one gradient matcher: perturb images so that training on them follows a target gradient.

Geiping et al., "Witches' Brew", ICLR 2021, without its double backward. With g the batch's unit gradient and t the
unit target, the cosine rises fastest where g moves along v = t - (t.g)g. Its pixel gradient is therefore that of
v.grad_w L, a directional derivative, which is the difference of two ordinary pixel gradients at w + rv and at w.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from protectkit.engine.augment import coin_flips, shift_and_mirror
from protectkit.engine.gradients import flatten, summed_loss
from protectkit.engine.seeds import next_seed
from protectkit.engine.training import train
from protectkit.interfaces.images import Images, to_float, to_pixels
from protectkit.interfaces.watermark import Workshop

# r over the norm of the weights: large enough to show in bf16, small enough to stay linear.
_PROBE_RADIUS = 0.003


def cosine_and_ascent(model: nn.Module, images: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The cosine between the batch's weight gradient and `target`, and the direction of its gradient in `images`."""
    images = images.detach().requires_grad_()
    weights = dict(model.named_parameters())
    here, *gradients = torch.autograd.grad(summed_loss(model, weights, images, labels), [images, *weights.values()])
    with torch.no_grad():
        have, want = F.normalize(flatten(gradients), dim=0), F.normalize(target, dim=0)
        cosine = have @ want
        step = F.normalize(want - cosine * have, dim=0) * _PROBE_RADIUS * flatten(weights.values()).norm()
        parts = step.split([weight.numel() for weight in weights.values()])
        moved = {
            name: weight + part.view(weight.shape) for (name, weight), part in zip(weights.items(), parts, strict=True)
        }
    (there,) = torch.autograd.grad(summed_loss(model, moved, images, labels), images)
    return cosine, there - here


class GradientMatcher:
    """Holds float `images` within `eps` of `originals`, and matches through the workshop's augmentation."""

    def __init__(self, originals: Images, eps: float, workshop: Workshop) -> None:
        self.eps, self.workshop = eps, workshop
        self.images = to_float(originals.pixels.to(workshop.device))
        self._labels = originals.labels.to(workshop.device)
        self._low, self._high = (self.images - eps).clamp_(min=0), (self.images + eps).clamp_(max=1)

    def nudge(self, change: Tensor) -> None:
        self.images.add_(change.to(self.images.device)).clamp_(self._low, self._high)

    def retrained(self, indices: Tensor) -> nn.Module:
        """A new surrogate, trained with the images as they are now at `indices` of the workshop's data."""
        shop = self.workshop
        marked, role = shop.data.replaced(indices, to_pixels(self.images)), "the surrogate on the marks"
        return train(marked, shop.recipe, next_seed(shop.rng), shop.device, shop.progress, role)

    def refine(self, model: nn.Module, target: Tensor, steps: int, step_size: float) -> float:
        """Take signed Adam steps, falling from `step_size` times `eps`. Returns the last step's mean cosine."""
        recipe, rng = self.workshop.recipe, self.workshop.rng
        optimizer = torch.optim.Adam([self.images], step_size * self.eps, maximize=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.2, steps)
        self.images.grad = signs = torch.zeros_like(self.images)
        for _ in self.workshop.progress(range(steps), "Matching gradients"):
            cosines = []
            for batch in torch.randperm(len(signs), generator=rng, device=rng.device).split(recipe.batch_size):
                images = self.images[batch].requires_grad_()
                augmented = shift_and_mirror(images, recipe.shift, coin_flips(len(batch), rng) & recipe.flip, rng)
                cosine, ascent = cosine_and_ascent(model, augmented, self._labels[batch], target)
                signs[batch] = torch.autograd.grad(augmented, images, ascent)[0].sign()
                cosines.append(cosine)
            optimizer.step()
            schedule.step()
            self.images.clamp_(self._low, self._high)
        return torch.stack(cosines).mean().item()
