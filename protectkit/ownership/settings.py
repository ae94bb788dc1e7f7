"""The options of `protect` that belong to no method: `--set release.…`."""

from pydantic import Field

from protectkit.interfaces.options import Options


class ReleaseOptions(Options):
    side: int = Field(32, ge=16, le=256)
    """Marks are made on a view of each image with at most this side, and then enlarged to the image."""
    probe_side: int = Field(224, ge=16, le=1024)
    """The most for the probes in the key, and so for the queries."""
    images_at_once: int = Field(50_000, ge=500)
    """A larger dataset is marked in parts of this size under one secret, which bounds the memory."""
