"""Clean-label marks that teach a victim the secret domain and no other (equation 7, appendix C)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.gradients import gradient_norms, mean_loss_and_gradient
from protectkit.engine.inference import batch_size_for
from protectkit.engine.matching import GradientMatcher
from protectkit.interfaces.images import Images, to_float, to_pixels
from protectkit.interfaces.watermark import Proposal, Workshop
from protectkit_dw.generator import draw_mixings
from protectkit_dw.options import DomainOptions
from protectkit_dw.pool import Pool

Domain = tuple[int, Tensor]
"""A generator's index and its mixing weights."""


def _unseen_domains(pool: Pool, owner: int, options: DomainOptions, rng: torch.Generator) -> list[Domain]:
    order = torch.randperm(len(pool.generators), generator=rng, device=rng.device).tolist()
    others = [other for other in order if other != owner and options.unseen_from == "other-generators"] or [owner]
    mixings = draw_mixings(1, options.unseen_domains, rng)[0]
    return [(others[index % len(others)], mixing) for index, mixing in enumerate(mixings)]


def _in_domains(pool: Pool, domains: list[Domain], data: Images, device: torch.device) -> Images:
    """`data` shared out among `domains`."""
    size = batch_size_for(pool.generators.working_size, device)
    rendered = [
        to_pixels(pool.render(owner, mixing[None], to_float(batch.to(device)))).cpu()
        for (owner, mixing), share in zip(domains, data.pixels.tensor_split(len(domains)), strict=True)
        for batch in share.split(size)
        if len(batch)
    ]
    return Images(torch.cat([data.pixels[:0], *rendered]), data.labels, data.classes)


def _select(surrogate: torch.nn.Module, label: int, count: int, options: DomainOptions, workshop: Workshop) -> Tensor:
    data = workshop.data
    if options.selection == "all-classes":
        return gradient_norms(surrogate, data).topk(count).indices
    own, others = (data.labels == label).nonzero()[:, 0], (data.labels != label).nonzero()[:, 0]
    # A class that is marked throughout is learnt by its mark alone, and its clean images are lost.
    own_count = max(1, min(round(count * options.own_share), len(own) // 2))
    shuffled = others[torch.randperm(len(others), generator=workshop.rng, device=workshop.device).cpu()]
    return torch.cat([own[gradient_norms(surrogate, data[own]).topk(own_count).indices], shuffled[: count - own_count]])


def _texture(data: Images) -> Tensor:
    """Each image less its local mean, scaled to fill [-1, 1]."""
    images = to_float(data.pixels)
    detail = images - F.avg_pool2d(images, 5, 1, 2, count_include_pad=False)
    return (1.5 * detail / (detail.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-6)).clamp(-1, 1)


def craft(pool: Pool, real: int, count: int, options: DomainOptions, workshop: Workshop) -> Proposal:
    data, device, surrogate = workshop.data, workshop.device, workshop.surrogate()
    label, owner = int(pool.labels[real]), int(pool.owners[real])
    secret, unseen = [(owner, pool.mixings[real])], _unseen_domains(pool, owner, options, workshop.rng)
    source = data.of_class(label, options.source_images)
    in_secret, in_unseen = (_in_domains(pool, domains, source, device) for domains in (secret, unseen))
    lambda4, _ = mean_loss_and_gradient(surrogate, in_unseen)

    indices = _select(surrogate, label, count, options, workshop)
    chosen = data[indices]
    matcher = GradientMatcher(chosen, options.eps, workshop)
    if options.warm_start:
        textures = torch.empty(chosen.pixels.shape)
        for members, domains in ((chosen.labels == label, secret), (chosen.labels != label, unseen)):
            textures[members] = _texture(_in_domains(pool, domains, chosen[members], device))
        matcher.nudge(options.eps * textures)

    for round_ in workshop.progress(range(options.rounds), "Crafting marks"):
        if round_ or options.warm_start:
            surrogate = matcher.retrained(indices)
        _, target = mean_loss_and_gradient(surrogate, in_secret)
        unseen_loss, unseen_gradient = mean_loss_and_gradient(surrogate, in_unseen)
        if unseen_loss <= lambda4:
            target -= options.lambda3 * unseen_gradient
        matcher.refine(surrogate, target, options.steps, options.step_size)
    return Proposal(indices, matcher.images)
