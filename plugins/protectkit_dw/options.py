"""Domain Watermark's options. The defaults serve the `quick` preset."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from protectkit.interfaces.options import Counts, Share
from protectkit.interfaces.watermark import BudgetOptions


def _four_odd(kernels: tuple[int, ...]) -> tuple[int, ...]:
    if len(kernels) != 4 or not all(kernel % 2 for kernel in kernels):
        raise ValueError("give four odd sizes, such as 5,9,13,17")
    return kernels


class DomainOptions(BudgetOptions):
    eps: Share = Field(16 / 255, ge=1 / 255)
    """ε: the most that a pixel may change, as a share of its range."""

    generators: int | None = Field(None, ge=1)
    """How many are trained side by side. By default enough that at most three candidates share one and a class."""
    kernels: Annotated[Counts, AfterValidator(_four_odd)] = (1, 1, 3, 3)
    """The four branches' kernel sizes: the paper's, scaled from 224 px to 32. Larger ones can hide the object."""
    resolution: int | None = Field(None, ge=16, le=512)
    """The side that a generator scales images to. By default it keeps their size."""
    wave: float = Field(0.2, ge=0)
    """Strength of the plane wave that each generator's mean shifts start from. It tells the domains apart."""
    generator_steps: int = Field(20, ge=1)
    """Iterations of the bi-level training."""
    generator_batch: int = Field(32, ge=4)
    """Images in each."""
    generator_rate: float = Field(0.02, gt=0)
    """The generators' learning rate."""
    lambda1: float = Field(0.1, ge=0)
    """λ1: weight of the class-conditional MMD."""
    lambda2: float = Field(1, ge=0)
    """λ2: weight of the mutual information in the lower level."""

    pool: int = Field(1000, ge=2, le=100_000)
    """Hard (domain, class) pairs: the secret and its decoys. The exact test's smallest p is one over this."""
    screening_images: int = Field(10, ge=1)
    """Training images that each candidate pair is judged hard on."""

    selection: Literal["secret-class", "all-classes"] = "secret-class"
    """Where the images of largest gradient norm come from. `secret-class` fills up with random other images."""
    own_share: Share = 0.2
    """Under `secret-class`, that class's share of the marked images; never more than half of the class."""
    warm_start: bool = True
    """Start from the domain's fine texture on the secret class, and from unseen domains' on the others."""
    source_images: int = Field(1000, ge=1)
    """Images of the secret class that the target gradient is taken on."""
    unseen_domains: int = Field(48, ge=1)
    """J: other domains that the victim should not learn."""
    unseen_from: Literal["other-generators", "same-generator"] = "other-generators"
    """Where they come from."""
    lambda3: float = Field(0.3, ge=0)
    """λ3: weight of the unseen domains."""
    rounds: int = Field(3, ge=0)
    """Rounds of matching; the surrogate is retrained on the marks for each."""
    steps: int = Field(10, ge=1)
    """Matching steps a round."""
    step_size: float = Field(0.1, gt=0)
    """A round's first step, as a share of ε."""


PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "generators": 4,
        "generator_steps": 2,
        "generator_batch": 8,
        "pool": 100,
        "screening_images": 2,
        "source_images": 50,
        "unseen_domains": 3,
        "rounds": 1,
        "steps": 2,
    },
    # Digits stay legible in most domains, so under a weaker wave a victim gets decoys right as well as the secret.
    "quick/digits": {"wave": 0.35, "generator_steps": 10, "generator_batch": 16, "rounds": 2},
    "paper": {
        "kernels": (5, 9, 13, 17),
        "resolution": 224,
        "wave": 0,
        "generator_steps": 100,
        "generator_batch": 64,
        "generator_rate": 0.005,
        "selection": "all-classes",
        "warm_start": False,
        "unseen_domains": 3,
        "unseen_from": "same-generator",
        "rounds": 5,
        "steps": 50,
    },
}
