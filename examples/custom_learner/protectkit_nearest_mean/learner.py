from collections.abc import Callable

from torch import Tensor, cdist, nn

from protectkit import FSCLearner, Options, Shots


class NearestMean(FSCLearner[Options]):
    """The class whose mean feature is nearest."""

    name = "nearest-mean"
    frozen = True

    def adapt(self, backbone: nn.Module, support: Shots) -> Callable[[Tensor], Tensor]:
        means = (support.targets / support.targets.sum(0)).T @ backbone(support.images)
        return lambda images: -cdist(backbone(images), means)
