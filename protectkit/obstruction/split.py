"""Who gets which images. No image serves two purposes."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from protectkit.data.attributes import IMAGES_AN_ATTRIBUTE
from protectkit.engine.memo import fingerprints
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Dataset, Images
from protectkit.obstruction.caching import outputs
from protectkit.obstruction.settings import ProtocolOptions

SUPPORT_SHOTS = 4
"""Images a class that the learner adapts on in one of the owner's tasks."""


@dataclass(frozen=True)
class Split:
    owner: Images
    learner: Images
    validation: Images
    test: Images

    def parts(self) -> list[Images]:
        return [getattr(self, part.name) for part in fields(self)]


def _shuffled(indices: Tensor, limit: int) -> Tensor:
    # The same for every seed. numpy keeps RandomState's stream fixed across releases.
    return indices[np.random.RandomState(0).permutation(len(indices))[:limit]]


def _shares(members: Tensor, least_for_learner: int) -> tuple[Tensor, ...]:
    learner, validation = max(len(members) // 5, least_for_learner), max(len(members) // 5, 2)
    return members.split([len(members) - learner - validation, learner, validation])


def _split_classes(data: Dataset, options: ProtocolOptions) -> Split:
    # One more than the shots, so that the learner can meta-train.
    for_learner = options.shots + 1
    needed = max(SUPPORT_SHOTS + options.task_queries + for_learner + 2, for_learner * 5 // 4)
    shares = []
    for label, name in enumerate(data.train.classes):
        members = _shuffled((data.train.labels == label).nonzero()[:, 0], max(options.train_images, needed))
        if len(members) < needed:
            raise InputError(
                f"The class '{name}' has {len(members)} training images. With {options.shots} shots it needs {needed},"
                " to be shared between the owner, the learner and validation."
            )
        if not (data.test.labels == label).any():
            raise InputError(f"The class '{name}' has no test image.")
        shares.append(_shares(members, for_learner))
    owner, learner, validation = (data.train[torch.cat(part)] for part in zip(*shares, strict=True))
    return Split(owner, learner, validation, data.test.first_of_each_class(options.test_images))


def _split_attributes(data: Dataset, options: ProtocolOptions) -> Split:
    scale = IMAGES_AN_ATTRIBUTE * len(data.train.classes)
    members = _shuffled(torch.arange(len(data.train)), options.train_images * scale)
    if len(members) < 10:
        raise InputError(f"{data.title} has only {len(members)} training images.")
    owner, learner, validation = (data.train[part] for part in _shares(members, 2))
    split = Split(owner, learner, validation, data.test[: options.test_images * scale])
    least = {"owner": SUPPORT_SHOTS + options.task_queries, "learner": options.shots, "validation": 2, "test": 2}
    for (role, needed), part in zip(least.items(), split.parts(), strict=True):
        for name, present in zip(part.classes, part.labels.sum(0).tolist(), strict=True):
            if min(present, len(part) - present) < needed:
                raise InputError(
                    f"The attribute '{name}' is on {present} of the {len(part)} {role} images, which need {needed} with"
                    " it and as many without. Leave it out of --attributes, or give more images."
                )
    return split


def split_dataset(data: Dataset, options: ProtocolOptions) -> Split:
    return (_split_attributes if data.train.multi_label else _split_classes)(data, options)


def without(images: Images, *parts: Images) -> Images:
    """`images` less every image that has the pixels of one in `parts`."""
    keys = [outputs(fingerprints, one.pixels, torch.device("cpu")) for one in (images, *parts)]
    return images[~torch.isin(keys[0], torch.cat(keys[1:]))]
