"""What a study records. docs/studies.md describes the fields."""

from typing import Literal

from pydantic import BaseModel

from protectkit.interfaces.verifier import Verdict


class Dot(BaseModel):
    """A test image in the t-SNE picture."""

    x: float
    y: float
    label: int
    transformed: bool


class Point(BaseModel):
    """One model under one secret."""

    method: str
    seed: int
    model: Literal["marked", "innocent"]
    setting: dict[str, str]
    figures: dict[str, float | None]
    tests: dict[str, Verdict] = {}
    """By verifier; the first is the default."""
    dots: list[Dot] = []


class Study(BaseModel):
    name: str
    points: list[Point]
    skipped: list[str] = []
    """The watermarks that it does not apply to."""
