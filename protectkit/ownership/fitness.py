"""Can the suspect classify clean images at all? If not, an acquittal would mean nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from scipy.special import bdtrc
from torch import Tensor

from protectkit.interfaces.images import Images

CLEAN_QUERIES, FEWEST_CLEAN_QUERIES = 200, 30
_MOST_CLASSES, _CHANCE_LEVEL, _REFERENCE_SHARE, _MAJORITY = 40, 0.001, 0.6, 0.6
_PREPROCESSING = "The likely cause is the input that it expects: check --size and --normalize."


@dataclass(frozen=True)
class Fitness:
    accuracy: float
    hopeless: bool
    """No better than guessing, so further queries would be wasted."""
    doubt: str | None
    """Why it cannot be cleared."""


def clean_probes(probes: Images, count: int) -> Images:
    """Several images of each of some classes, so that a class which is always mistaken for another shows."""
    classes = probes.labels.unique()
    classes = classes[:: -(-len(classes) // min(_MOST_CLASSES, max(2, count // 3)))]
    return probes[torch.isin(probes.labels, classes)].first_of_each_class(count // len(classes))


def _mistaken(given: Tensor, clean: Images) -> dict[int, int]:
    """The classes that mostly get one wrong answer, and that answer."""
    found = {}
    for label in clean.labels.unique().tolist():
        usual = int((own := given[clean.labels == label]).mode().values)
        if usual not in (label, -1) and len(own) > 2 and (own == usual).float().mean() >= _MAJORITY:
            found[label] = usual
    return found


def judge_fitness(answers: Tensor, clean: Images, shared: int, reference: float, unknown: Sequence[str]) -> Fitness:
    """`reference` is the accuracy of the owner's own small network, which any real taker should come near."""
    given = torch.where(answers.amax(1) > 0, answers.argmax(1), -1)
    right = int((given == clean.labels).sum())
    # What the same answers would score if they had nothing to do with the images.
    chance = max(1 / shared, (given[:, None] == clean.labels).double().mean().item())
    accuracy, hopeless = right / len(clean), bool(bdtrc(right - 1, len(clean), chance) > _CHANCE_LEVEL)
    weak, mistaken = accuracy < chance + _REFERENCE_SHARE * (reference - chance), _mistaken(given, clean)
    swapped = any(mistaken.get(other) == label for label, other in mistaken.items())
    if swapped or ((weak or hopeless) and 2 * len(set(mistaken.values())) > max(len(mistaken), 2)):
        true, said = (clean.classes[label] for label in next(iter(mistaken.items())))
        cause = f"The likely cause is the order of its classes, since it calls '{true}' '{said}': check --classes."
    elif not (weak or hopeless):
        return Fitness(accuracy, False, None)
    elif unknown:
        cause = f"It uses names that the key lacks, such as '{unknown[0][:60]}': map them with --classes."
    elif (given == given.mode().values).float().mean() > 0.8:
        cause = f"It gives nearly all of them one answer. {_PREPROCESSING}"
    else:
        cause = _PREPROCESSING
    doubt = (
        f"The suspect got {accuracy:.0%} of {len(clean)} clean images right, where guessing gets {chance:.0%} and the"
        f" owner's small network {reference:.0%}. {cause}"
    )
    return Fitness(accuracy, hopeless, doubt)
