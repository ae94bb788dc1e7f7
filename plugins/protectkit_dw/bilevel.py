"""Training the generators towards hardly-generalised domains (equation 2, appendix A.2)."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from protectkit.engine.device import fast_precision
from protectkit.engine.inference import batch_size_for
from protectkit.engine.networks import Classifier
from protectkit.engine.seeds import next_seed, seeded_globally
from protectkit.interfaces.images import to_float
from protectkit.interfaces.watermark import Workshop
from protectkit_dw.generator import Generators, draw_mixings
from protectkit_dw.options import DomainOptions

_FIT_STEPS = 3


class Club(nn.Module):
    """The CLUB bound on I(z; z'), with a Gaussian q(z' | z) (Cheng et al., ICML 2020). In nats a dimension."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2 * width))

    def _moments(self, source: Tensor) -> tuple[Tensor, Tensor]:
        offset, log_variance = self.q(source).chunk(2, dim=-1)
        return source + offset, log_variance.tanh()

    def misfit(self, source: Tensor, shifted: Tensor) -> Tensor:
        """Negative log-likelihood of q. The bound holds only while this is kept low."""
        mean, log_variance = self._moments(source)
        return ((shifted - mean).square() / log_variance.exp() + log_variance).mean() / 2

    def forward(self, source: Tensor, shifted: Tensor) -> Tensor:
        """Equation 14 for `source` (N, D) and each of `shifted` (G, N, D); its sum over pairs has a closed form."""
        mean, log_variance = self._moments(source)
        paired = (shifted - mean).square()
        unpaired = shifted.var(1, keepdim=True, correction=0) + (shifted.mean(1, keepdim=True) - mean).square()
        return ((unpaired - paired) / log_variance.exp()).mean((1, 2)) / 2


def class_conditional_mmd(source: Tensor, shifted: Tensor, labels: Tensor, classes: Tensor) -> Tensor:
    """Equation 4 with a linear kernel, a dimension, for each of `shifted` (G, N, D)."""
    members = (classes[:, None] == labels).float()
    return (members / members.sum(1, keepdim=True).clamp(min=1) @ (shifted - source)).square().mean((1, 2))


def standardised(source: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor]:
    """Without this the backbone would raise the bound just by growing its features."""
    mean, spread = source.mean(0), source.var(0).mean().sqrt() + 1e-6
    return (source - mean) / spread, (shifted - mean) / spread


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
    optimizer.zero_grad()


def train_generators(
    untrained: Generators, backbone: Classifier, options: DomainOptions, workshop: Workshop
) -> Generators:
    """All generators play against the one `backbone`, which changes, each for itself."""
    device, rng = workshop.device, workshop.rng
    with seeded_globally(next_seed(rng)):
        club = Club(backbone.head.in_features).to(device)
    fit = torch.optim.Adam(club.parameters(), 0.003, fused=True)
    sgd = partial(torch.optim.SGD, momentum=0.9, weight_decay=5e-4, nesterov=True)
    lower = sgd(backbone.parameters(), 0.001)
    # Groups bound the memory; the generators' gradients are independent, so grouping does not change them.
    group_size = max(1, 2 * batch_size_for(untrained.working_size, device) // options.generator_batch)
    groups = [untrained[start : start + group_size].trainable() for start in range(0, len(untrained), group_size)]
    uppers = [sgd(group.weights.values(), options.generator_rate) for group in groups]

    def features(images: Tensor) -> Tensor:
        with fast_precision(device):
            return backbone.features(images.flatten(0, -4)).float().unflatten(0, images.shape[:-3])

    for _ in workshop.progress(range(options.generator_steps), "Training domain generators"):
        chosen = torch.randperm(len(workshop.data), generator=rng, device=device)[: options.generator_batch]
        batch = workshop.data[chosen.cpu()]
        images, labels = to_float(batch.pixels.to(device)), batch.labels.to(device)
        source, domains, classes = features(images), [], batch.labels.unique().to(device)

        for group, upper in zip(groups, uppers, strict=True):
            generated = group(draw_mixings(len(group), 1, rng), images)[:, 0]
            z, z_domain = standardised(source.detach(), features(generated))
            for _ in range(_FIT_STEPS):
                descend(fit, club.misfit(z, z_domain.detach()))
            distance = class_conditional_mmd(z, z_domain, labels, classes)
            descend(upper, (club(z, z_domain) + options.lambda1 * distance).sum())
            domains.append(generated.detach())

        # The lower level sees each image once, in the domain of a generator drawn for it.
        owners = torch.randint(len(untrained), labels.shape, generator=rng, device=device)
        shifted = features(torch.cat(domains)[owners, torch.arange(len(labels), device=device)])
        errors = F.cross_entropy(backbone.head(source), labels) + F.cross_entropy(backbone.head(shifted), labels)
        descend(lower, errors - options.lambda2 * club(*standardised(source, shifted[None])).sum())

    weights = {name: torch.cat([group.weights[name].detach() for group in groups]) for name in untrained.weights}
    return Generators(weights, untrained.working_size)
