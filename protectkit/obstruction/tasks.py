"""Drawing few-shot tasks from images. Draws come from torch's global generator, which callers seed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from protectkit.interfaces.images import Images, to_float
from protectkit.interfaces.obstruction import Episode, Shots


def some_of[T](items: Sequence[T], count: int) -> list[T]:
    return [items[index] for index in torch.randperm(len(items))[:count].tolist()]


class Pool:
    """Images that tasks are drawn from."""

    def __init__(self, images: Images, device: torch.device) -> None:
        self.images, self.device = images, device
        labels = images.labels
        # For each class, the sets that a task draws from alike: its members, and for an attribute the rest too.
        self._strata = [
            [(labels[:, label] == value).nonzero()[:, 0] for value in (1, 0)]
            if images.multi_label
            else [(labels == label).nonzero()[:, 0]]
            for label in range(len(images.classes))
        ]

    @property
    def fewest(self) -> int:
        """The most shots that every class can give."""
        return min(len(members) for strata in self._strata for members in strata)

    def draw(self, classes: Sequence[int], count: int) -> list[Tensor]:
        """The indices of up to `count` random images from each stratum of `classes`."""
        return [members[torch.randperm(len(members))[:count]] for label in classes for members in self._strata[label]]

    def shots(self, classes: Sequence[int], indices: Tensor) -> Shots:
        chosen, ids = self.images[indices], torch.tensor(classes)
        labels = chosen.labels[:, ids] if chosen.multi_label else (chosen.labels[:, None] == ids).byte().argmax(1)
        names = tuple(chosen.classes[label] for label in classes)
        return Shots(to_float(chosen.pixels.to(self.device)), labels.to(self.device), tuple(classes), names)

    def support(self, classes: Sequence[int], shots: int) -> Shots:
        return self.shots(classes, torch.cat(self.draw(classes, shots)).unique())

    def episode(self, classes: Sequence[int], shots: int, queries: int) -> Episode:
        drawn = self.draw(classes, shots + queries)
        query = torch.cat([indices[shots:] for indices in drawn]).unique()
        support = torch.cat([indices[:shots] for indices in drawn]).unique()
        # One image can be drawn for two attributes.
        support = support[~torch.isin(support, query)]
        return Episode(self.shots(classes, support), self.shots(classes, query))
