"""Randomness that never touches the caller's global generators."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*purpose: object) -> int:
    """Unrelated seeds for unrelated purposes."""
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:8]) >> 1


def next_seed(rng: torch.Generator) -> int:
    return int(torch.randint(2**62, (), generator=rng, device=rng.device))


@contextmanager
def seeded_globally(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """New layers and learners draw from torch's global generators; lend those a seed and restore them."""
    cuda = [device.index or 0] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=cuda, device_type="cuda"):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[index] for index in cuda)):
            generator.manual_seed(seed)
        yield
