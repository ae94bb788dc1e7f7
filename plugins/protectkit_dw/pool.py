"""The pool of (domain, class) pairs. The secret is one of them; the rest are its decoys."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import cast

import torch
from torch import Tensor

from protectkit.data.resizing import at_own_size
from protectkit.engine.inference import predict
from protectkit.engine.networks import Classifier
from protectkit.interfaces.images import Images, to_float
from protectkit.interfaces.watermark import Secret, Workshop
from protectkit.ownership.verification import ask
from protectkit_dw.bilevel import train_generators
from protectkit_dw.generator import Generators, draw_generators, draw_mixings
from protectkit_dw.options import DomainOptions

_CANDIDATES_A_PLACE = 2
# Pairs that share a generator and a class look alike to a victim, and each may cost the secret a rank.
_MOST_SIBLINGS = 3
_FEWEST_GENERATORS = 32


@dataclass(frozen=True)
class Pool:
    """Pair i is the class `labels[i]` in the domain that `mixings[i]` picks from the generator `owners[i]`."""

    generators: Generators
    owners: Tensor
    mixings: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def render(self, owner: int, mixings: Tensor, images: Tensor) -> Tensor:
        """`images` in each of one generator's domains `mixings` (M, 4), one domain after another."""
        generator = self.generators[owner : owner + 1]
        size = generator.weights["shift0"].shape[2:]
        return at_own_size(lambda small: generator(mixings[None], small).flatten(0, 2), images, size)

    def among(self, kept: Tensor) -> "Pool":
        return Pool(self.generators, self.owners[kept], self.mixings[kept], self.labels[kept])

    def counts(self, images: Images, limit: int) -> Tensor:
        """How many queries each pair gets."""
        return images.labels.bincount(minlength=len(images.classes)).clamp(max=limit)[self.labels]

    def queries(self, images: Images, limit: int) -> Iterator[Tensor]:
        """Pair by pair, up to `limit` of `images` of the pair's class, in its domain."""
        by_class = images.first_of_each_class(limit)
        siblings = list(zip(self.owners.tolist(), self.labels.tolist(), strict=True))
        for (owner, label), pairs in groupby(range(len(self)), siblings.__getitem__):
            probes = to_float(by_class.of_class(label).pixels.to(self.mixings.device))
            yield self.render(owner, self.mixings[list(pairs)], probes)

    def scores(self, answers: Tensor, images: Images, limit: int) -> Tensor:
        """Each pair's mean probability of its own class, from the answers to `queries`."""
        counts = self.counts(images, limit)
        pairs = torch.arange(len(self)).repeat_interleave(counts)
        own = answers[torch.arange(len(pairs)), self.labels[pairs]].double()
        return own.new_zeros(len(self)).index_add_(0, pairs, own) / counts

    def secret(self, real: int) -> Secret:
        tensors = {f"generator.{name}": weight for name, weight in self.generators.weights.items()}
        tensors |= {"owners": self.owners, "mixings": self.mixings, "labels": self.labels, "real": torch.tensor(real)}
        return Secret(tensors | {"working_size": torch.tensor(self.generators.working_size)}, int(self.labels[real]))


def open_secret(secret: Secret) -> tuple[Pool, int]:
    """The pool, and which of its pairs is real."""
    stored = secret.tensors
    weights = {name.removeprefix("generator."): stored[name] for name in stored if name.startswith("generator.")}
    generators = Generators(weights, stored["working_size"].tolist())
    return Pool(generators, stored["owners"], stored["mixings"], stored["labels"]), int(stored["real"])


def build_pool(options: DomainOptions, workshop: Workshop) -> Pool:
    """Train generators, and keep the candidate pairs that the surrogate gets most wrong. No coin is tossed here."""
    data, rng = workshop.data, workshop.rng
    classes, wanted = len(data.classes), options.pool * _CANDIDATES_A_PLACE
    count = options.generators or max(_FEWEST_GENERATORS, math.ceil(wanted / (classes * _MOST_SIBLINGS)))
    untrained = draw_generators(count, data.size, options, rng)
    generators = train_generators(untrained, cast(Classifier, workshop.surrogate()), options, workshop)

    combinations = torch.randperm(count * classes, generator=rng, device=rng.device).cpu()
    spread_evenly = combinations[torch.arange(wanted) % len(combinations)].sort().values
    candidates = Pool(generators, spread_evenly // classes, draw_mixings(1, wanted, rng)[0], spread_evenly % classes)
    answers = ask(partial(predict, workshop.surrogate()), candidates.queries(data, options.screening_images))
    kept = candidates.scores(answers, data, options.screening_images).argsort(stable=True)[: options.pool].sort().values
    return candidates.among(kept)
