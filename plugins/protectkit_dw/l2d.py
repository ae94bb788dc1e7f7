"""L2D, the domain generalisation that Domain Watermark's generator comes from and is tested against (appendix K.2).

Wang et al., "Learning to Diversify for Single Domain Generalization", ICCV 2021.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.device import fast_precision
from protectkit.engine.networks import Classifier
from protectkit.engine.seeds import next_seed, seeded_globally
from protectkit.engine.training import fit, untrained
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.removal import Removal, Taker
from protectkit_dw.bilevel import Club, class_conditional_mmd, descend, standardised
from protectkit_dw.generator import draw_generators, draw_mixings
from protectkit_dw.options import DomainOptions

_TEMPERATURE = 0.07


class DiversifyOptions(Options):
    blend: Share = 0.6
    """The generator's share of a restyled image."""
    contrast: float = Field(0.1, ge=0)
    """Weight of the supervised contrastive loss."""
    beta: float = Field(0.1, ge=0)
    """Weight of the CLUB bound, against the class-conditional MMD."""
    generator_rate: float = Field(0.02, gt=0)
    """The generator's learning rate."""


def _contrastive(features: Tensor, labels: Tensor) -> Tensor:
    """Khosla et al., NeurIPS 2020."""
    unit, itself = F.normalize(features, dim=1), torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    likelihoods = (unit @ unit.T / _TEMPERATURE).masked_fill(itself, -1e4).log_softmax(1)
    alike = (labels[:, None] == labels) & ~itself
    return -((likelihoods * alike).sum(1) / alike.sum(1)).mean()


class Diversify(Removal[DiversifyOptions]):
    """A generator restyles every batch to share as little with it as it can, and the model learns both versions."""

    name = "l2d"
    options_class = DiversifyOptions
    tries_innocent = True

    def retrain(self, taker: Taker) -> Classifier:
        data, recipe, device, options = taker.data, taker.recipe, taker.device, self.options
        seed, classes = next_seed(taker.rng), torch.arange(len(data.classes), device=device)
        model = untrained(data, recipe, seed, device)
        # Without the wave, which is a trait of our marks that an innocent trainer would not know.
        generator = draw_generators(1, data.size, DomainOptions.parse("dw", {"wave": 0}), taker.rng).trainable()
        with seeded_globally(seed):
            club = Club(model.head.in_features).to(device)
        fit_club = torch.optim.Adam(club.parameters(), 0.003, fused=True)
        restyle = torch.optim.SGD(generator.weights.values(), options.generator_rate, momentum=0.9, weight_decay=5e-4)

        def loss(images: Tensor, labels: Tensor, rng: torch.Generator) -> Tensor:
            styled = torch.lerp(images, generator(draw_mixings(1, 1, rng), images)[0, 0], options.blend)
            # Cut here, so that the model's own step does not reach the generator.
            seen, twice = styled.detach().requires_grad_(), labels.repeat(2)
            with fast_precision(device):
                features = model.features(
                    torch.cat([images, seen]).contiguous(memory_format=torch.channels_last)
                ).float()
            plain, shifted = features.chunk(2)
            z, z_styled = standardised(plain.detach(), shifted[None])
            descend(fit_club, club.misfit(z, z_styled.detach()))
            shared = options.beta * club(z, z_styled) + class_conditional_mmd(z, z_styled, labels, classes)
            (push,) = torch.autograd.grad(shared.sum(), seen, retain_graph=True)
            descend(restyle, (styled * push).sum())
            errors = F.cross_entropy(model.head(features), twice, label_smoothing=recipe.label_smoothing)
            return errors + options.contrast * _contrastive(features, twice)

        return fit(model, data, recipe, seed, taker.progress, "with L2D", loss)
