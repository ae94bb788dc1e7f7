"""Three ways to adapt CLIP. Each also tunes the image encoder."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.backbone import Backbone
from protectkit.engine.text import TextEncoder
from protectkit.engine.tuning import adamw, minimise, shuffled_batches
from protectkit.interfaces.obstruction import FSCLearner, Predictor, Shots
from protectkit.interfaces.options import Options, Share
from protectkit_clip.prompts import ensemble, resampled_classes, resampled_templates


class ClipOptions(Options):
    epochs: PositiveInt = 10
    """Passes over the support images."""
    batch_size: PositiveInt = 32
    """Images a step."""
    learning_rate: PositiveFloat = 1e-6
    """Of AdamW, on the image encoder."""
    resample_every: PositiveInt = 4
    """Steps between two draws of the prompts."""


def _text(backbone: Backbone) -> TextEncoder:
    assert backbone.text, "The core checks `needs_text`."
    return backbone.text


class _ClipLearner[OptionsT: ClipOptions](FSCLearner[OptionsT]):
    needs_text = True
    presets = {"smoke": {"epochs": 1}}

    def _tune(
        self,
        backbone: Backbone,
        support: Shots,
        classifiers: Iterator[Tensor],
        *optimizers: torch.optim.Optimizer,
        extra_logits: Callable[[Tensor], Tensor | float] = lambda _: 0.0,
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Train with one of `classifiers` a step; return the logits as a function of a classifier and images."""

        def logits(classifier: Tensor, images: Tensor) -> Tensor:
            features = F.normalize(backbone(images))
            return _text(backbone).scale * features @ classifier.T + extra_logits(features)

        batches = shuffled_batches(support, self.options.epochs, self.options.batch_size)
        losses = (batch.loss(partial(logits, next(classifiers))) for batch in batches)
        minimise(losses, [adamw(backbone.parameters(), self.options.learning_rate), *optimizers])
        return logits


class CrossEntropy(_ClipLearner[ClipOptions]):
    """Fine-tunes against the text embeddings of the class names."""

    name = "ce"
    options_class = ClipOptions
    multi_label = True

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        templates = resampled_templates(_text(backbone), support, self.options.resample_every)
        return partial(self._tune(backbone, support, templates), ensemble(_text(backbone), support))


class CoOpOptions(ClipOptions):
    context: int = Field(16, ge=1, le=48)
    """How many context vectors the classes share."""
    context_rate: PositiveFloat = 2e-3
    """Of SGD with momentum, on those vectors."""
    class_share: Share = 1
    """The share of the classes that a step's text gradient passes through. Below 1 it saves memory and adds noise."""


class CoOp(_ClipLearner[CoOpOptions]):
    """Learns the words before the class name. Zhou et al., IJCV 2022."""

    name = "coop"
    options_class = CoOpOptions

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        options, text = self.options, _text(backbone)
        context = (0.02 * torch.randn(options.context, text.context_width)).to(support.images.device).requires_grad_()
        classifiers = resampled_classes(text, context, support.names, options.resample_every, options.class_share)
        sgd = torch.optim.SGD([context], options.context_rate, momentum=0.9, weight_decay=5e-4)
        logits = self._tune(backbone, support, classifiers, sgd)
        return partial(logits, text.classifier_in_context(context.detach(), support.names))


class TipAdapterOptions(ClipOptions):
    epochs: PositiveInt = Field(20, description="Passes over the support images.")
    alpha: PositiveFloat = 1
    """The weight of the cache's logits."""
    sharpness: PositiveFloat = 5.5
    """How fast a key's vote falls with its distance."""
    key_rate: PositiveFloat = 1e-3
    """Of AdamW, on the keys."""


class TipAdapter(_ClipLearner[TipAdapterOptions]):
    """Adds the votes of a cache of support features, whose keys it trains and keeps. Zhang et al., ECCV 2022."""

    name = "tip-adapter"
    options_class = TipAdapterOptions

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        options, text, values = self.options, _text(backbone), support.targets
        with torch.no_grad():
            keys = F.normalize(backbone(support.images)).requires_grad_()

        def votes(features: Tensor) -> Tensor:
            return options.alpha * (options.sharpness * (features @ keys.T - 1)).exp() @ values

        templates = resampled_templates(text, support, options.resample_every)
        logits = self._tune(backbone, support, templates, adamw([keys], options.key_rate), extra_logits=votes)
        return partial(logits, ensemble(text, support))
