"""The options of obstruction that belong to no method: `--set backbone.…` and `--set protocol.…`."""

from pydantic import Field, PositiveInt

from protectkit.interfaces.options import Options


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
