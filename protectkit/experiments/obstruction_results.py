"""The record of an obstruction, or of a comparison of obstructors. docs/obstruct.md describes the fields."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import BaseModel

from protectkit.experiments.audit_results import BackboneRecord, Comparison, Loss
from protectkit.experiments.results import DataRecord
from protectkit.obstruction.scores import Scores, paired_margin


class Drops(BaseModel):
    """One learner on the original and the obstructed weights, on test images. A margin is half a 95% interval."""

    original_restricted: float
    original_other: float
    obstructed_restricted: float
    obstructed_other: float
    drop_restricted: float
    drop_other: float
    margin_restricted: float
    margin_other: float

    @staticmethod
    def between(original: Scores, obstructed: Scores) -> "Drops":
        fields: dict[str, float] = {}
        for side in ("restricted", "other"):
            before, after = getattr(original, side), getattr(obstructed, side)
            fields |= {f"original_{side}": before.mean().item(), f"obstructed_{side}": after.mean().item()}
            fields |= {f"drop_{side}": (before - after).mean().item(), f"margin_{side}": paired_margin(before, after)}
        return Drops(**fields)

    @staticmethod
    def mean(parts: Sequence["Drops"]) -> "Drops":
        """The parts share images. The mean of their margins holds however they are correlated."""
        return Drops(**{name: fmean(getattr(part, name) for part in parts) for name in Drops.model_fields})


class Outcome(Drops):
    """At the learner's own settings, and with each side at its best learning rate on validation data."""

    best_rate: Drops

    @staticmethod
    def mean_outcome(parts: Sequence["Outcome"]) -> "Outcome":
        return Outcome(**dict(Drops.mean(parts)), best_rate=Drops.mean([part.best_rate for part in parts]))


class Point(BaseModel):
    """The scores at one position, in rounds."""

    position: float
    validation_restricted: float
    validation_other: float
    test_restricted: float
    test_other: float


class Run(Outcome):
    """One restriction under one seed."""

    restricted: str
    restricted_classes: list[str]
    seed: int
    position: float
    budget_reached: bool
    drop_ratio: float | None
    original_rate_multiple: float
    obstructed_rate_multiple: float
    drop_by_class: dict[str, float]
    curve: list[Point]
    studies: dict[str, dict[str, Outcome]]
    unseen_classes: list[str] = []
    audit: Comparison | None = None
    audit_unseen: Loss | None = None


class Row(Outcome):
    """One obstructor against one learner: the means over its runs."""

    method: str
    learner: str
    drop_ratio: float | None
    studies: dict[str, dict[str, Outcome]]
    runs: list[Run]
    audit_drop_restricted: float | None = None
    audit_drop_other: float | None = None

    @classmethod
    def of(cls, method: str, learner: str, runs: list[Run]) -> Self:
        mean = Outcome.mean_outcome(runs)
        studies = {
            study: {
                setting: Outcome.mean_outcome([run.studies[study][setting] for run in runs]) for setting in settings
            }
            for study, settings in runs[0].studies.items()
        }
        ratio = drop_ratio(mean, all(run.budget_reached for run in runs))
        audited: dict[str, Any] = {
            f"audit_drop_{side}": fmean(getattr(run.audit, side).drop for run in runs)
            for side in ("restricted", "other")
        }
        return cls(
            **dict(mean), method=method, learner=learner, drop_ratio=ratio, studies=studies, runs=runs, **audited
        )


def drop_ratio(drops: Drops, budget_reached: bool) -> float | None:
    return drops.drop_restricted / drops.drop_other if budget_reached and drops.drop_other > 1e-9 else None


class ChangedBackbone(BackboneRecord):
    changed_blocks: int
    blocks: int


class ObstructionResult(BaseModel):
    format_version: Literal[1] = 1
    kind: Literal["obstruction"] = "obstruction"
    command: str
    data: DataRecord
    backbone: ChangedBackbone
    protocol: str
    preset: str
    seeds: list[int]
    budget: float
    options: dict[str, dict[str, Any]]
    hardware: list[str]
    versions: dict[str, str]
    seconds: float
    cell_seconds: float
    cells_computed: int
    cells_reused: int
    rows: list[Row]
