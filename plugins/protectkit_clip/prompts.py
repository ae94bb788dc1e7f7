"""Text classifiers for training, resampled so that a step pays for a small part of the text."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat

import torch
from open_clip import SIMPLE_IMAGENET_TEMPLATES
from torch import Tensor

from protectkit.engine.text import TextEncoder
from protectkit.interfaces.obstruction import Shots

TEMPLATES = [template("{}") for template in SIMPLE_IMAGENET_TEMPLATES]


def ensemble(text: TextEncoder, task: Shots) -> Tensor:
    return text.attribute_classifier(task.names) if task.multi_label else text.classifier(task.names, TEMPLATES)


def resampled_templates(text: TextEncoder, task: Shots, every: int) -> Iterator[Tensor]:
    """A classifier for each step, from one random template that is drawn again `every` steps."""
    if task.multi_label:
        yield from repeat(ensemble(text, task))
    while True:
        template = TEMPLATES[int(torch.randint(len(TEMPLATES), ()))]
        yield from repeat(text.classifier(task.names, [template]), every)


def resampled_classes(
    text: TextEncoder, context: Tensor, names: Sequence[str], every: int, share: float
) -> Iterator[Tensor]:
    """A classifier for each step, with gradients through a random `share` of the classes, scaled to be unbiased.

    The other classes' rows are computed again `every` steps.
    """
    count = math.ceil(share * len(names))
    if count == len(names):
        yield from (text.classifier_in_context(context, names) for _ in repeat(None))
    while True:
        with torch.no_grad():
            rows = text.classifier_in_context(context, names)
        for _ in range(every):
            chosen = torch.randperm(len(names))[:count]
            live = text.classifier_in_context(context, [names[index] for index in chosen.tolist()])
            yield rows.index_add(0, chosen.to(rows.device), live - live.detach(), alpha=len(names) / count)
