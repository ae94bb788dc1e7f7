"""A study's table: a row for each method, model and setting, over the seeds."""

from dataclasses import dataclass

from protectkit.experiments.results import mean_and_spread
from protectkit.experiments.studies.records import Point, Study
from protectkit.report.table import Table
from protectkit.report.watermark_tables import figure_text, p_text

FIGURES = {
    "ba": "BA",
    "vsr": "VSR",
    "target": "Target domain",
    "other": "Other domains",
    "auroc": "AUROC",
    "anomaly": "Anomaly index",
    "distance": "Distance",
}
_MEANINGS = {
    "target": "BA is the accuracy in the source domain; the next two are under the secret transform and under others.",
    "auroc": "AUROC: how well the taker tells verification samples from clean images. 0.5 is chance.",
    "anomaly": "The anomaly index is the secret class's, or without one the largest. Above 2, the class is flagged.",
    "distance": "How far the transform moves the mean features, where the mean distance between classes is 1.",
}


@dataclass(frozen=True)
class Group:
    """The points of one row."""

    points: list[Point]

    @property
    def first(self) -> Point:
        return self.points[0]

    def figure(self, name: str) -> tuple[float | None, float | None]:
        return mean_and_spread([point.figures.get(name) for point in self.points])

    def p_value(self, test: str | None = None) -> float:
        """Of the seed that comes nearest to a wrong verdict."""
        values = (point.tests[test or next(iter(point.tests))].p_value for point in self.points)
        return max(values) if self.first.model == "marked" else min(values)

    def verdict(self) -> str:
        verdicts = [next(iter(point.tests.values())).verdict for point in self.points]
        return (
            verdicts[0] if len(set(verdicts)) == 1 else f"{verdicts.count('trained-on-data')}/{len(verdicts)} accused"
        )


def groups_of(study: Study) -> list[Group]:
    rows: dict[tuple[str, ...], list[Point]] = {}
    for point in study.points:
        rows.setdefault((point.method, point.model, *point.setting.values()), []).append(point)
    return list(map(Group, rows.values()))


def figures_in(study: Study) -> list[str]:
    return [name for name in FIGURES if any(name in point.figures for point in study.points)]


def study_table(study: Study, level: float) -> Table:
    groups, figures, tested = groups_of(study), figures_in(study), bool(study.points[0].tests)
    with_models = any(point.model == "innocent" for point in study.points)
    seconds = {point.method: list(point.tests)[1] for point in study.points if len(point.tests) > 1}
    labels = ["Method", *["Model"] * with_models, *study.points[0].setting]

    def row(group: Group) -> list[str]:
        first, second = group.first, seconds.get(group.first.method)
        cells = [first.method, *[first.model] * with_models, *first.setting.values()]
        cells += [
            figure_text(*group.figure(name), ".2f" if name in ("anomaly", "distance") else ".3f") for name in figures
        ]
        cells += [p_text(group.p_value()), group.verdict()] if tested else []
        return cells + [p_text(group.p_value(second)) if second else "-"] * bool(seconds)

    header = [*labels, *map(FIGURES.__getitem__, figures), *["p", "Verdict"] * tested, *["Second p"] * bool(seconds)]
    notes = [_MEANINGS[name] for name in figures if name in _MEANINGS]
    notes += [f"p and the verdict are the first test's; p ≤ {level:g} accuses."] * tested
    notes += [f"The second test of {method} is {test}." for method, test in seconds.items()]
    notes += ["Mean ± standard deviation over seeds, and their worst p."] * (len(groups[0].points) > 1)
    notes += [f"It does not apply to {', '.join(study.skipped)}."] * bool(study.skipped)
    return Table(f"Study: {study.name}", header, list(map(row, groups)), len(labels), notes=notes)
