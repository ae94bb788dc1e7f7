"""What a watermark achieves and what it costs, measured by the core on held-out images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Images, to_float
from protectkit.interfaces.watermark import Goal, Secret, Watermark
from protectkit.ownership import marking
from protectkit.ownership.verification import Suspect, ask

_IMAGES_A_TRANSFORM = 256
_PASSES_A_ROUND, _FINALISTS = 2, 3


def verification_mask(goal: Goal, secret: Secret, labels: Tensor) -> Tensor:
    """Which images, once transformed, are a watermark's verification samples."""
    if "source" in secret.tensors:
        return labels == secret.tensors["source"]
    if goal is Goal.WRONG:
        return torch.ones_like(labels, dtype=torch.bool)
    if secret.label is None:
        raise InputError(f"A watermark whose goal is {goal.name} must give its secret a label.")
    return labels == secret.label if goal is Goal.RIGHT else labels != secret.label


@dataclass(frozen=True)
class Samples:
    """Verification samples with their true labels, the images that they were made from, and what each should get."""

    images: Images
    originals: Tensor
    wanted: Tensor | None
    """`None` if any wrong class will do."""

    def success_rate(self, given: Tensor) -> float:
        return _share(given != self.images.labels if self.wanted is None else given == self.wanted)


def verification_samples(watermark: Watermark[Any], parts: Sequence[Secret], test: Images) -> Samples:
    """One pass over the test images that fit, which several `parts` share out."""
    assert watermark.goal
    rows, pixels, wanted = [], [], []
    for number, part in enumerate(parts):
        fitting = verification_mask(watermark.goal, part, test.labels).nonzero()[:, 0]
        each = math.ceil(len(fitting) / len(parts))
        rows.append(fitting[(torch.arange(each) + number * each) % len(fitting)])
        pixels.append(marking.transformed(watermark, part, test.pixels[rows[-1]]))
        wanted += [part.label] * each
    chosen = test[torch.cat(rows)]
    images = Images(torch.cat(pixels), chosen.labels, test.classes)
    return Samples(images, chosen.pixels, None if watermark.goal is Goal.WRONG else torch.tensor(wanted))


def _share(hits: Tensor) -> float:
    return hits.double().mean().item()


def accuracy(model: Suspect, images: Images) -> float:
    return _share(model(images.pixels).argmax(1) == images.labels)


def psnr(original: Tensor, marked: Tensor) -> float | None:
    """In dB, from the mean squared error over all the uint8 images; `None` if nothing changed."""
    error = (to_float(original) - to_float(marked)).square().mean().item()
    return -10 * math.log10(error) if error else None


@dataclass(frozen=True)
class _Answers:
    """The victim's and the benign model's probabilities (N, 2, K), on clean test images and under one `part`."""

    part: Secret
    truth: Tensor
    clean: Tensor
    transformed: Tensor

    def _drawn_in(self, transformed: Tensor, clean: Tensor) -> float:
        """What the part's class, or else the worst class, gains from the other classes' images: victim less benign."""
        strangers = 1 - F.one_hot(self.truth, clean.shape[2])
        gains = ((transformed - clean).diff(dim=1)[:, 0].neg() * strangers).sum(0) / strangers.sum(0).clamp(min=1)
        return (gains.max() if self.part.label is None else gains[self.part.label]).item()

    @property
    def redirect(self) -> float:
        transformed, clean = (F.one_hot(one.argmax(2), one.shape[2]).double() for one in (self.transformed, self.clean))
        return self._drawn_in(transformed, clean)

    @property
    def pull(self) -> float:
        """Shows on far fewer images than `redirect`, which counts only those that change class."""
        return self._drawn_in(self.transformed.sqrt(), self.clean.sqrt())


def measure_effects(
    watermark: Watermark[Any], secret: Secret, victim: Suspect, benign: Suspect, test: Images
) -> dict[str, float | None]:
    """docs/bench.md defines each measure."""
    goal, parts = watermark.goal, watermark.parts(secret)
    if goal is None:
        return {"ba": accuracy(victim, test)} | dict.fromkeys(["vsr", "h", "h_rel", "h_rel_all_classes", "redirect"])

    def both(pixels: Tensor) -> Tensor:
        return torch.stack([victim(pixels), benign(pixels)], dim=1)

    clean = both(test.pixels)
    order = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))

    def tried(parts: list[Secret]) -> list[_Answers]:
        """The last few parts get every test image. More than that share them out."""
        each = len(test) if len(parts) <= _FINALISTS else math.ceil(_PASSES_A_ROUND * len(test) / len(parts))
        shares = order[torch.arange(each * len(parts)) % len(test)].split(each)
        batches = (
            watermark.transform(part, to_float(test.pixels[rows]))
            for part, share in zip(parts, shares, strict=True)
            for rows in share.split(_IMAGES_A_TRANSFORM)
        )
        found = zip(parts, shares, ask(both, batches).split(each), strict=True)
        return [_Answers(part, test.labels[share], clean[share], answers) for part, share, answers in found]

    everyone = worst = tried(parts)
    while len(worst) > _FINALISTS:
        kept = sorted(worst, key=lambda one: -one.pull)[: max(_FINALISTS, len(worst) // 4)]
        worst = tried([one.part for one in kept])

    given = torch.cat([one.transformed.argmax(2) for one in everyone])
    wrong, benign_wrong = (given != torch.cat([one.truth for one in everyone])[:, None]).T
    samples = torch.cat([verification_mask(goal, one.part, one.truth) for one in everyone])
    success = wrong
    if goal is not Goal.WRONG:
        success = given[:, 0] == torch.tensor([one.part.label for one in everyone for _ in range(len(one.truth))])
    return {
        "ba": _share(clean[:, 0].argmax(1) == test.labels),
        "vsr": _share(success[samples]),
        "h": _share(wrong[samples]),
        "h_rel": _share(wrong[samples]) - _share(benign_wrong[samples]),
        "h_rel_all_classes": _share(wrong) - _share(benign_wrong),
        "redirect": max(one.redirect for one in worst),
    }
