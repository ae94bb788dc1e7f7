"""What the core assumes of a few-shot learner, tried on a task that any learner can solve."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from protectkit.engine.backbone import Backbone
from protectkit.engine.seeds import seeded_globally
from protectkit.engine.text import TextEncoder
from protectkit.engine.tuning import weight_gradients
from protectkit.interfaces.obstruction import Episode, FSCLearner, Shots

_CLASSES, _NAMES, _WIDTH = (7, 2, 5), ("red", "green", "blue"), 32


def _backbone(with_text: bool) -> Backbone:
    """Three colours become three features: their names' embeddings, if there is text, as in a trained CLIP."""
    text, directions = None, torch.randn(3, _WIDTH)
    if with_text:
        import open_clip

        small = {"width": _WIDTH, "layers": 1}
        model = open_clip.CLIP(_WIDTH, {**small, "head_width": 16, "image_size": 16}, {**small, "heads": 2})
        text = TextEncoder(model.eval().requires_grad_(False), open_clip.SimpleTokenizer())
        directions = 8 * text.classifier(_NAMES)
    layer = nn.Linear(3, _WIDTH, bias=False)
    layer.weight.data = directions.T.contiguous()
    return Backbone(lambda images: images.mean((2, 3)) * 2 - 0.5, layer, text)


def _colours(count: int) -> Shots:
    labels = torch.randperm(3 * count) % 3
    images = 0.2 + 0.5 * torch.eye(3)[labels, :, None, None] + 0.1 * torch.rand(len(labels), 3, 1, 1)
    return Shots(images.repeat(1, 1, 16, 16), labels, _CLASSES, _NAMES)


def _answers(learner: FSCLearner[Any], backbone: Backbone, task: Episode) -> Tensor:
    with seeded_globally(1), backbone.restored():
        return learner.adapt(backbone, task.support)(task.query.images).detach()


def _adaptation_problems(learner: FSCLearner[Any], backbone: Backbone, task: Episode) -> Iterator[str]:
    support, query, before = deepcopy(task.support), task.query, backbone.weights()
    predict = learner.adapt(backbone, support)
    logits = predict(query.images)
    if not isinstance(logits, Tensor) or logits.shape != (len(query), 3):
        shape = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        yield f"For {len(query)} images and 3 classes it gave {shape}. Give a tensor with a column for each class."
        return
    if not logits.isfinite().all():
        yield "Its logits are not finite."
        return
    if not (support.images.equal(task.support.images) and support.labels.equal(task.support.labels)):
        yield "`adapt` changed the support set. Work on a copy."
    if learner.frozen and any(not weight.equal(before[name]) for name, weight in backbone.named_parameters()):
        yield "It declares `frozen`, but `adapt` changed the backbone's weights."
    if not torch.allclose(predict(query.images[:2]), logits[:2], atol=0.02 * float(logits.detach().abs().max())):
        yield "Its answer for an image depends on the other images in the batch, or on chance."
    # A random text encoder has nothing for a learned prompt to build on.
    if not learner.needs_text and (right := (logits.argmax(1) == query.labels).float().mean()) < 0.9:
        yield f"It got {right:.0%} of an easy task right. Column i must be the class support.classes[i], highest first."
    weight_gradients(query.loss(predict), backbone)


def learner_problems(learner: FSCLearner[Any]) -> Iterator[str]:
    with seeded_globally(0), torch.enable_grad():
        backbone, task = _backbone(learner.needs_text), Episode(_colours(5), _colours(10))
        with backbone.restored():
            found = list(_adaptation_problems(deepcopy(learner), backbone, task))
        yield from found
        if found:
            return
        if not _answers(deepcopy(learner), backbone, task).equal(_answers(deepcopy(learner), backbone, task)):
            yield "Two runs under one seed differ. Draw random numbers from torch's global generator only."
        learner.meta_train(backbone, (Episode(_colours(2), _colours(2)) for _ in range(2)))
        if not _answers(learner, backbone, Episode(_colours(1), task.query)).isfinite().all():
            yield "After `meta_train`, with one image a class, its logits are not finite."
        if learner.multi_label:
            parts = (replace(part, labels=part.targets.long()) for part in (task.support, task.query))
            if _answers(learner, backbone, Episode(*parts)).shape != (len(task.query), 3):
                yield "It declares `multi_label`, but does not give one logit for each image and attribute."
