"""The record of a bench run. results.json is this, as JSON; docs/bench.md describes the fields."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, Literal, Self

from pydantic import BaseModel

from protectkit.experiments.studies.records import Study
from protectkit.interfaces.images import Dataset
from protectkit.interfaces.verifier import Verdict

Scenario = Literal["independent_domain", "independent_model", "malicious"]
SCENARIOS: tuple[Scenario, ...] = ("independent_domain", "independent_model", "malicious")
BUDGETS = (100, 1_000, 10_000)


class Power(BaseModel):
    """The default test's p-values for the victim within a budget of queries; `None` if that is too few for it."""

    queries: int
    labels: float | None
    probabilities: float | None


class Measures(BaseModel):
    ba: float
    vsr: float | None
    h: float | None
    h_rel: float | None
    h_rel_all_classes: float | None
    redirect: float | None
    psnr: float | None
    crafting_seconds: float


class Run(Measures):
    """One watermark under one seed."""

    seed: int
    secret_class: str | None
    marked_images: int
    tests: dict[str, dict[Scenario, Verdict]]
    """By verifier; the first is the default."""
    power: list[Power] = []


class Row(Measures):
    """One watermark: means over seeds, and the default verifier's worst p-values."""

    method: str
    p_malicious: float
    p_independent_model: float
    p_independent_domain: float
    spread: dict[str, float | None]
    runs: list[Run]


class Unmarked(BaseModel):
    ba: float
    spread: float | None
    ba_by_seed: list[float]


class DataRecord(BaseModel):
    name: str
    title: str
    train_images: int
    test_images: int
    classes: int
    sha256: str

    @classmethod
    def of(cls, data: Dataset) -> Self:
        sizes = {"train_images": len(data.train), "test_images": len(data.test), "classes": len(data.train.classes)}
        return cls(name=data.name, title=data.title, sha256=data.train.digest, **sizes)


class BenchResult(BaseModel):
    format_version: Literal[1] = 1
    command: str
    data: DataRecord
    preset: str
    seeds: list[int]
    rate: float
    level: float
    options: dict[str, dict[str, Any]]
    hardware: list[str]
    versions: dict[str, str]
    seconds: float
    cell_seconds: float
    cells_computed: int
    cells_reused: int
    unmarked: Unmarked
    rows: list[Row]
    studies: list[Study] = []


def mean_and_spread(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    """The spread is the sample standard deviation, which one value does not have."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None, stdev(present) if len(present) > 1 else None


def worst_p(runs: Sequence[Run], verifier: str, scenario: Scenario) -> float:
    """The seed that comes nearest to a wrong verdict."""
    return (max if scenario == "malicious" else min)(run.tests[verifier][scenario].p_value for run in runs)


def summarise(method: str, runs: list[Run]) -> Row:
    summary = {name: mean_and_spread([getattr(run, name) for run in runs]) for name in Measures.model_fields}
    default = next(iter(runs[0].tests))
    return Row.model_validate(
        {"method": method, "runs": runs, "spread": {name: spread for name, (_, spread) in summary.items()}}
        | {name: mean for name, (mean, _) in summary.items()}
        | {f"p_{scenario}": worst_p(runs, default, scenario) for scenario in SCENARIOS}
    )
