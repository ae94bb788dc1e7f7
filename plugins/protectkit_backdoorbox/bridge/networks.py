"""`--arch backdoorbox:NAME`."""

from torch import nn

from protectkit.interfaces.errors import require_known
from protectkit_backdoorbox.bridge.loading import load

_RESNETS = [f"resnet{depth}" for depth in (18, 34, 50, 101, 152)]
_VGGS = [f"vgg{depth}{norm}" for depth in (11, 13, 16, 19) for norm in ("", "_bn")]


def build(name: str, classes: int) -> tuple[nn.Module, tuple[int, int]]:
    name = require_known("network of BackdoorBox", name.replace("-bn", "_bn").replace("-", ""), _RESNETS + _VGGS)
    if name in _RESNETS:
        return load("models.resnet").ResNet(int(name.removeprefix("resnet")), classes), (32, 32)
    return getattr(load("models.vgg"), name)(classes), (32, 32)
