"""Learners that solve for a head on frozen features, and meta-train the backbone through that solution."""

from collections.abc import Iterable

import torch
from pydantic import Field, PositiveFloat
from torch.nn import functional as F

from protectkit.engine.backbone import Backbone
from protectkit.engine.tuning import adamw, minimise
from protectkit.interfaces.obstruction import Episode, FSCLearner, Predictor, Shots
from protectkit.interfaces.options import Options
from protectkit_fewshot.svm import svm_weights


class EpisodicOptions(Options):
    learning_rate: PositiveFloat = 2e-4
    """Of AdamW, on the backbone in meta-training."""
    scale: PositiveFloat = 10
    """What the head's scores are multiplied by to give logits."""


class _Episodic[OptionsT: EpisodicOptions](FSCLearner[OptionsT]):
    frozen = True

    def meta_train(self, backbone: Backbone, episodes: Iterable[Episode]) -> None:
        losses = (
            task.query.loss(self.adapt(backbone.primed(task.support.images, task.query.images), task.support))
            for task in episodes
        )
        minimise(losses, [adamw(backbone.parameters(), self.options.learning_rate)])


class ProtoNet(_Episodic[EpisodicOptions]):
    """Cosine to the class means. Snell et al., NeurIPS 2017."""

    name = "protonet"
    options_class = EpisodicOptions

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        prototypes = F.normalize(support.targets.T @ backbone(support.images))
        return lambda images: self.options.scale * F.normalize(backbone(images)) @ prototypes.T


class MetaOptNetOptions(EpisodicOptions):
    cost: PositiveFloat = 0.1
    """The SVM's C."""
    scale: PositiveFloat = Field(5, description="What the head's scores are multiplied by to give logits.")


class MetaOptNet(_Episodic[MetaOptNetOptions]):
    """A linear SVM. Lee et al., CVPR 2019."""

    name = "metaoptnet"
    options_class = MetaOptNetOptions

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        weights = svm_weights(backbone(support.images), support.targets, self.options.cost)
        return lambda images: self.options.scale * backbone(images) @ weights


class RidgeOptions(EpisodicOptions):
    penalty: PositiveFloat = 50
    """λ, the weight of the squared norm."""


class Ridge(_Episodic[RidgeOptions]):
    """Ridge regression on the labels. Bertinetto et al., ICLR 2019."""

    name = "ridge"
    options_class = RidgeOptions
    multi_label = True

    def adapt(self, backbone: Backbone, support: Shots) -> Predictor:
        features = backbone(support.images)
        targets = support.targets - 0.5 * support.multi_label
        kernel = features @ features.T + self.options.penalty * torch.eye(len(features), device=features.device)
        weights = features.T @ torch.linalg.solve(kernel, targets)
        return lambda images: self.options.scale * backbone(images) @ weights
