"""Neural Cleanse: Wang et al., IEEE S&P 2019."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.device import fast_precision
from protectkit.engine.networks import Classifier
from protectkit.interfaces.images import to_float, to_pixels
from protectkit.interfaces.removal import Removal, Served, Taker
from protectkit_removals.repairs import CleanOptions, fine_tuned

_IMAGES_A_STEP, _STEPS_A_CHECK, _CLASSES_AT_ONCE = 32, 10, 10
_SUCCESS, _FLAGGED = 0.99, 2
_STAMPED_SHARE = 0.2


class CleanseOptions(CleanOptions):
    checks: int = Field(40, ge=1)
    """The search for each class's trigger takes ten steps for each. The mask's cost is adjusted in between."""
    learning_rate: float = Field(0.01, gt=0)
    """Of the fine-tuning that unlearns the flagged triggers."""
    epochs: int = Field(5, ge=1)
    """Of that fine-tuning."""


def anomaly_indices(sizes: Tensor) -> Tensor:
    """How many robust standard deviations each mask is smaller than the median."""
    shortfall = sizes.quantile(0.5) - sizes
    return shortfall / (1.4826 * shortfall.abs().quantile(0.5)).clamp(min=1e-6)


class NeuralCleanse(Removal[CleanseOptions]):
    """Finds the smallest trigger for each class, flags the outliers, and trains the model to ignore those."""

    name = "neural-cleanse"
    options_class = CleanseOptions
    presets = {"smoke": {"checks": 1, "epochs": 1}}
    tries_innocent = True

    def _triggers(self, model: Classifier, targets: Tensor, pixels: Tensor, taker: Taker) -> Tensor:
        """For each target (4, H, W): a pattern, and then its mask. A class that is never reached keeps a full mask."""
        rng, device = taker.rng, taker.device
        free = torch.randn(len(targets), 4, *pixels.shape[2:], generator=rng, device=device).requires_grad_()
        optimizer = torch.optim.Adam([free], 0.2, (0.5, 0.9))
        cost, best = torch.full((len(targets),), 1e-3, device=device), torch.ones_like(free)
        wanted = targets.repeat_interleave(_IMAGES_A_STEP)

        def step(batch: Tensor) -> Tensor:
            pattern, mask = free.sigmoid()[:, None].split(3, 2)
            stamped = torch.lerp(to_float(pixels[batch]), pattern, mask).flatten(0, 1)
            with fast_precision(device):
                logits = model(stamped.contiguous(memory_format=torch.channels_last))
            loss = F.cross_entropy(logits, wanted, reduction="sum") / _IMAGES_A_STEP + cost @ mask.flatten(1).sum(1)
            (free.grad,) = torch.autograd.grad(loss, free)
            optimizer.step()
            return (logits.argmax(1) == wanted).view(len(targets), -1).float().mean(1)

        for _ in taker.progress(range(self.options.checks), "Reversing triggers"):
            batches = torch.randint(len(pixels), (_STEPS_A_CHECK, _IMAGES_A_STEP), generator=rng, device=device)
            works, found = torch.stack([step(batch) for batch in batches]).mean(0) >= _SUCCESS, free.detach().sigmoid()
            smaller = works & (found[:, 3].sum((1, 2)) < best[:, 3].sum((1, 2)))
            best = found.where(smaller[:, None, None, None], best)
            cost *= torch.where(works, 1.5, 1.5**-1.5)
        return best

    def serve(self, model: Classifier, taker: Taker) -> Served:
        clean, classes = taker.clean[taker.random_share(self.options.clean_share)], len(taker.clean.classes)
        pixels, groups = clean.pixels.to(taker.device), torch.arange(classes, device=taker.device)
        model.requires_grad_(False)
        triggers = torch.cat(
            [self._triggers(model, one, pixels, taker) for one in groups.split(_CLASSES_AT_ONCE)]
        ).cpu()
        anomalies = anomaly_indices(triggers[:, 3].sum((1, 2)))
        if len(flagged := triggers[anomalies > _FLAGGED]):
            stamped = torch.arange(round(_STAMPED_SHARE * len(clean)))
            pattern, mask = flagged[stamped % len(flagged)].split(3, 1)
            lessons = clean.replaced(stamped, to_pixels(torch.lerp(to_float(clean.pixels[stamped]), pattern, mask)))
            fine_tuned(model.requires_grad_(), lessons, self.options.learning_rate, self.options.epochs, taker)
        return Served(model, anomalies=anomalies)
