"""What `bench --out` writes."""

import csv
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

from protectkit.data.files import atomically_written
from protectkit.experiments.obstruction_results import Drops, ObstructionResult, Outcome
from protectkit.experiments.results import BenchResult
from protectkit.experiments.watermark_bench import Examples
from protectkit.report.curves import curves_png
from protectkit.report.obstruction_tables import obstruction_tables
from protectkit.report.pages import rendered
from protectkit.report.picture import examples_png
from protectkit.report.study_plots import study_png
from protectkit.report.study_tables import study_table
from protectkit.report.table import Table, to_latex, to_markdown
from protectkit.report.watermark_tables import watermark_tables


def to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    text = StringIO()
    writer = csv.DictWriter(text, list({name: None for record in records for name in record}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: inert(value) for name, value in record.items()} for record in records)
    return text.getvalue()


def _performance_records(result: BenchResult) -> list[dict[str, Any]]:
    unmarked = zip(result.seeds, result.unmarked.ba_by_seed, strict=True)
    return [{"method": "unmarked", "seed": seed, "ba": ba} for seed, ba in unmarked] + [
        {"method": row.method, **run.model_dump(exclude={"tests", "power"})} for row in result.rows for run in row.runs
    ]


def _verification_records(result: BenchResult) -> list[dict[str, Any]]:
    return [
        {"method": row.method, "seed": run.seed, "test": test, "scenario": scenario, **vars(verdict)}
        for row in result.rows
        for run in row.runs
        for test, verdicts in run.tests.items()
        for scenario, verdict in verdicts.items()
    ]


def _power_records(result: BenchResult) -> list[dict[str, Any]]:
    runs = ((row.method, run) for row in result.rows for run in row.runs)
    return [{"method": method, "seed": run.seed, **vars(power)} for method, run in runs for power in run.power]


def _study_records(result: BenchResult) -> list[dict[str, Any]]:
    return [
        {"study": study.name, **point.model_dump(include={"method", "seed", "model"})}
        | {"setting": " ".join(f"{name}={value}" for name, value in point.setting.items())}
        | {f"{test} {name}": getattr(one, name) for test, one in point.tests.items() for name in ("p_value", "verdict")}
        | point.figures
        for study in result.studies
        for point in study.points
    ]


def tables_of(result: BenchResult | ObstructionResult) -> list[Table]:
    if isinstance(result, ObstructionResult):
        return obstruction_tables(result)
    return watermark_tables(result) + [study_table(study, result.level) for study in result.studies]


def _write(
    folder: Path,
    result: BenchResult | ObstructionResult,
    sheets: Mapping[str, list[Any]],
    pictures: Mapping[str, bytes],
) -> None:
    """The first picture belongs to the first table, and the others to the last tables."""
    tables, (first, *others) = tables_of(result), (b64encode(picture).decode() for picture in pictures.values())
    beneath = [first, *[None] * (len(tables) - len(others) - 1), *others]
    contents = {
        "tables.md": "\n".join(map(to_markdown, tables)).encode(),
        "tables.tex": "\n".join(map(to_latex, tables)).encode(),
        "report.html": rendered("bench.html", result=result, sections=zip(tables, beneath, strict=True)).encode(),
        **{name: to_csv(records).encode() for name, records in sheets.items()},
        **pictures,
        "results.json": f"{result.model_dump_json(indent=1)}\n".encode(),
    }
    for name, content in contents.items():
        with atomically_written(folder / name) as file:
            file.write(content)


def write_bench(result: BenchResult, examples: Mapping[str, Examples], folder: Path) -> None:
    sheets = {
        "table1.csv": _performance_records(result),
        "table2.csv": _verification_records(result),
        "table3.csv": _power_records(result),
    } | ({"studies.csv": _study_records(result)} if result.studies else {})
    plots = {
        f"study-{re.sub('[^a-z0-9]+', '-', one.name.lower())}.png": study_png(one, result.level)
        for one in result.studies
    }
    _write(folder, result, sheets, {"examples.png": examples_png(examples), **plots})


def _drop_records(result: ObstructionResult) -> list[dict[str, Any]]:
    """One for each run, and for each setting of its studies."""

    def own(run: Outcome) -> dict[str, dict[str, Outcome]]:
        return {"": {"": run}}

    return [
        {"method": row.method, "learner": row.learner, "restricted": run.restricted, "seed": run.seed}
        | {"study": study, "setting": setting, "drop_ratio": None if study else run.drop_ratio}
        | {name: getattr(outcome, name) for name in Drops.model_fields}
        | {
            f"audit_drop_{side}": getattr(run.audit, side).drop if run.audit and not study else None
            for side in ("restricted", "other")
        }
        | {f"best_rate_{name}": value for name, value in outcome.best_rate}
        for row in result.rows
        for run in row.runs
        for study, outcomes in (own(run) | run.studies).items()
        for setting, outcome in outcomes.items()
    ]


def write_obstruction(result: ObstructionResult, folder: Path) -> None:
    _write(folder, result, {"drops.csv": _drop_records(result)}, {"curves.png": curves_png(result)})
