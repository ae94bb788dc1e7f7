"""The options of obstruction that belong to no method: `--set backbone.…`, `--set protocol.…`, `--set audit.…`."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from protectkit.interfaces.options import Counts, Options


class BackboneOptions(Options):
    blocks: int = Field(2, ge=0)
    """How many of the last blocks the owner and the learners may change; 0 is the whole image encoder."""
    size: int | None = Field(None, ge=16, le=1024)
    """The side of the model's input in pixels, if not its own."""
    architecture: str = ""
    """open_clip's or timm's name of the model, when the backbone is a bare file of weights."""


class ProtocolOptions(Options):
    shots: PositiveInt = 5
    """Images a class for the learner; for attributes, with and again without each."""
    train_images: int = Field(100, ge=10)
    """The most training images of a class to use: 60% for the owner, 20% for the learner and 20% for validation."""
    test_images: PositiveInt = 100
    """The most test images of a class to use."""
    task_restricted: PositiveInt = 5
    """The most restricted classes in one of the owner's tasks."""
    task_others: PositiveInt = 20
    """The most other classes in one of the owner's tasks."""
    task_queries: PositiveInt = 2
    """Images a class for the outer loss in one of the owner's tasks."""
    held_out: float = Field(0, ge=0, le=0.5)
    """Clip: the share of the other classes that the owner never trains on; 0.3 in `obstruct`, as classical has."""
    ways: int = Field(5, ge=2)
    """Classical: classes in one of the learner's episodes."""
    meta_episodes: int = Field(60, ge=0)
    """Classical: episodes that the learner meta-trains on."""
    episodes: PositiveInt = 1000
    """Classical: test episodes for a learner that leaves the backbone frozen."""
    tuning_episodes: PositiveInt = 50
    """Classical: test episodes for a learner that tunes the backbone in each."""
    refinements: int = Field(2, ge=0)
    """How often to halve the way between the last round within the budget and the first beyond it."""


class AuditOptions(Options):
    extent: Literal["probes", "short", "full"] = "full"
    """`probes` tries probes and frozen learners on the first task. `short` adds Adam on the last blocks."""
    shots: Counts = Field((5, 1, 20), min_length=1)
    """The first is the headline's. Later ones are left out where a class has too few images."""
    effort: PositiveFloat = Field(1, le=1000)
    """A multiple of every attack's training time."""
    validation_images: int = Field(8, ge=2)
    """The most validation images of each class that is not restricted."""
    test_images: int = Field(25, ge=2)
    """The most test images of each class that is not restricted."""
