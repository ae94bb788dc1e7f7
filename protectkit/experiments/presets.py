"""What each preset sets in the core. Methods keep their own presets."""

import math
from collections.abc import Mapping
from typing import Any

PRESETS = ("smoke", "quick", "paper")
Presets = Mapping[str, Mapping[str, Any]]

_FEWEST_STEPS_AN_EPOCH = 40
_SMOKE = {"network": "fast-tiny", "epochs": 1, "batch_size": 64}
_PAPER = {"optimizer": "sgd", "batch_size": 128, "learning_rate": 0.1, "label_smoothing": 0, "shift": 4}
# A mirrored digit is not that digit.
_DIGITS = {f"{preset}/digits": {"flip": False} for preset in PRESETS}

VICTIM: Presets = {
    **_DIGITS,
    "smoke": _SMOKE,
    "quick/digits": {"network": "fast-small", "epochs": 6, "batch_size": 125, "flip": False},
    "paper": {**_PAPER, "network": "resnet34", "epochs": 150},
    "paper/cifar10": {"network": "vgg16-bn"},
}

SURROGATE: Presets = {
    **_DIGITS,
    "smoke": _SMOKE,
    "quick": {"network": "fast-small", "epochs": 3},
    "quick/digits": {"batch_size": 125, "flip": False},
    "paper": {**_PAPER, "network": "resnet18", "epochs": 40},
}

STUDY: Presets = {"smoke": {"secrets": 2, "networks": ("fast-tiny", "plain")}, "paper": {"unseen_domains": (1, 3, 6)}}

REHEARSAL: Presets = {**VICTIM, "quick": {"network": "fast", "epochs": 4}}
"""For `protect --check`. It is wider than the surrogate, since a taker's network will not be the owner's."""

PRETRAINING: Presets = {**VICTIM, "paper": {}, "paper/cifar10": {}}
"""For the small backbone that `bench` makes when none is named."""

# The weights that `obstruct` writes are released, so it never lowers their resolution unasked.
RELEASED_BACKBONE: Presets = {"smoke": {"blocks": 1}, "paper": {"blocks": 0}}
BENCH_BACKBONE: Presets = {**RELEASED_BACKBONE, "smoke": {"blocks": 1, "size": 64}, "quick": {"size": 128}}

PROTOCOL: Presets = {
    "smoke": {
        "train_images": 25,
        "test_images": 10,
        "meta_episodes": 2,
        "episodes": 10,
        "tuning_episodes": 2,
        "refinements": 0,
    },
    "quick/classical": {"task_restricted": 1, "task_others": 5, "task_queries": 5},
    "paper": {"task_restricted": 1000, "task_others": 1000, "task_queries": 1},
    "paper/classical": {
        "task_restricted": 5,
        "task_others": 5,
        "task_queries": 5,
        "meta_episodes": 2000,
        "tuning_episodes": 1000,
    },
}
"""Here a protocol's name stands where the others have a dataset's."""
RELEASED_PROTOCOL: Presets = {**PROTOCOL, **{f"{preset}/clip": {"held_out": 0.3} for preset in PRESETS}}
"""Released weights will meet classes that the owner does not have. Those held out stand for them in the budget."""

AUDIT: Presets = {
    "smoke": {"effort": 0.3, "validation_images": 2, "test_images": 5},
    "paper": {"effort": 10, "validation_images": 100, "test_images": 100},
}
SHORT_AUDIT: Presets = {
    preset: {**AUDIT.get(preset, {}), "extent": "probes" if preset == "smoke" else "short"} for preset in PRESETS
}
"""For `obstruct` and `bench`."""


def preset_values(presets: Presets, preset: str, dataset: str) -> dict[str, Any]:
    return {**presets.get(preset, {}), **presets.get(f"{preset}/{dataset}", {})}


def for_few_images(presets: Presets, count: int, dataset: str) -> Presets:
    """`quick` with smaller batches and more epochs, where `count` images would otherwise make too few steps."""
    if f"quick/{dataset}" in presets:
        return presets
    quick = presets.get("quick", {})
    epochs, batch_size = quick.get("epochs", 10), min(250, max(32, count // 40))
    epochs = max(epochs, math.ceil(_FEWEST_STEPS_AN_EPOCH * epochs / max(1, count // batch_size)))
    return {**presets, "quick": {**quick, "batch_size": batch_size, "epochs": epochs}}
