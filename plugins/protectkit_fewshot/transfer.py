"""Plain transfer learning: a linear head, alone or together with the backbone."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.backbone import Backbone
from protectkit.engine.tuning import adamw, minimise, shuffled_batches
from protectkit.interfaces.obstruction import FSCLearner, Predictor, Shots
from protectkit.interfaces.options import Options


class ProbeOptions(Options):
    steps: PositiveInt = 50
    """Full-batch steps of gradient descent with momentum."""
    learning_rate: PositiveFloat = 2
    """Their size."""


def _inputs(features: Tensor, centre: Tensor) -> Tensor:
    """Unit vectors from the centre of the support, and a constant for the bias."""
    return F.pad(F.normalize(features - centre), (0, 1), value=0.3)


def _logistic_regression(features: Tensor, support: Shots, options: ProbeOptions) -> tuple[Tensor, Tensor]:
    """The centre and the weights. The steps are written out, so that they can be differentiated."""
    centre = features.mean(0)
    inputs, targets = _inputs(features, centre), support.targets
    weights = velocity = inputs.new_zeros(inputs.shape[1], len(support.classes))
    for _ in range(options.steps):
        logits = inputs @ weights
        errors = (logits.sigmoid() if support.multi_label else logits.softmax(1)) - targets
        velocity = torch.addmm(velocity, inputs.T, errors, beta=0.9, alpha=1 / len(inputs))
        weights = weights.sub(velocity, alpha=options.learning_rate)
    return centre, weights


class LinearProbe(FSCLearner[ProbeOptions]):
    """Logistic regression on frozen features."""

    name = "linear-probe"
    options_class = ProbeOptions
    frozen = True
    multi_label = True

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        centre, weights = _logistic_regression(backbone(support.images), support, self.options)
        return lambda images: _inputs(backbone(images), centre) @ weights


class FineTuneOptions(Options):
    epochs: PositiveInt = 10
    """Passes over the support images."""
    batch_size: PositiveInt = 32
    """Images a step."""
    learning_rate: PositiveFloat = 1e-5
    """Of AdamW, on the backbone."""
    head_rate: PositiveFloat = 1e-2
    """Of AdamW, on the head."""


class FineTune(FSCLearner[FineTuneOptions]):
    """Tunes the backbone and a linear head that starts from the probe's. Kumar et al., ICLR 2022."""

    name = "finetune"
    options_class = FineTuneOptions
    presets = {"smoke": {"epochs": 1}}
    multi_label = True

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        options = self.options
        with torch.no_grad():
            centre, weights = _logistic_regression(backbone(support.images), support, ProbeOptions())

        def predict(images: Tensor) -> Tensor:
            return _inputs(backbone(images), centre) @ weights

        optimizers = (
            adamw(backbone.parameters(), options.learning_rate),
            adamw([weights.requires_grad_()], options.head_rate),
        )
        minimise(
            (batch.loss(predict) for batch in shuffled_batches(support, options.epochs, options.batch_size)), optimizers
        )
        return predict
