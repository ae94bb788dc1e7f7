"""Mark, train, test and measure: every watermark of a plan under every seed."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from protectkit.experiments.cells import Cells
from protectkit.experiments.crafting import secret_in
from protectkit.experiments.executors.base import Executor
from protectkit.experiments.plan import Plan, Request, make_plan
from protectkit.experiments.results import (
    SCENARIOS,
    BenchResult,
    DataRecord,
    Run,
    Scenario,
    Unmarked,
    mean_and_spread,
    summarise,
)
from protectkit.experiments.store import Cell, total_seconds
from protectkit.experiments.studies.catalogue import applies
from protectkit.experiments.studies.jobs import Trial, interleaved, trials
from protectkit.experiments.studies.records import Point, Study
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Dataset, to_float, to_pixels
from protectkit.interfaces.verifier import Verdict
from protectkit.interfaces.watermark import Watermark
from protectkit.ownership.marking import Marks, marked_count
from protectkit.ownership.metrics import psnr, verification_mask
from protectkit.ownership.verification import choose_probes

_EXAMPLES = 8


@dataclass(frozen=True)
class Examples:
    """A few uint8 images of one watermark: training images before and after marking, and queries."""

    original: Tensor
    marked: Tensor
    query: Tensor


def _some_queries(cells: Cells, watermark: Watermark[Any], secret: Cell) -> Tensor:
    if watermark.goal is None:
        queries = cells.plan.verifiers[watermark.verifiers[0]].queries(cells.key(watermark, secret))
        return to_pixels(next(queries)[:_EXAMPLES])
    part, test = watermark.parts(secret_in(secret))[0], cells.data.test
    clean = test.pixels[verification_mask(watermark.goal, part, test.labels).nonzero()[:_EXAMPLES, 0]]
    return to_pixels(watermark.transform(part, to_float(clean)))


def _run(seed: int, watermark: Watermark[Any], cells: Cells) -> tuple[Run, Examples]:
    cells, train = replace(cells, seed=seed), cells.data.train
    secret_cell = cells.crafting.secret(watermark)
    marks_cell = cells.crafting.marks(watermark, secret_cell)
    victim, benign = cells.victim(watermark, marks_cell), cells.benign()
    unrelated = cells.crafting.secret(watermark, unrelated_to=secret_cell)
    cases = dict(zip(SCENARIOS, [(unrelated, victim), (secret_cell, benign), (secret_cell, victim)], strict=True))
    tests: dict[str, dict[Scenario, Verdict]] = {name: {} for name in watermark.verifiers}
    for name, scenario in cells.progress(list(product(tests, cases)), "Verifying"):
        tests[name][scenario] = cells.verdict(cells.plan.verifiers[name], watermark, *cases[scenario])

    secret, marks = secret_in(secret_cell), Marks(**marks_cell.tensors)
    original = train.pixels[marks.indices]
    run = Run(
        **cells.effects(watermark, secret_cell, victim, benign),
        psnr=psnr(original, marks.pixels),
        crafting_seconds=total_seconds(secret_cell, marks_cell),
        seed=cells.seed,
        secret_class=None if secret.label is None else train.classes[secret.label],
        marked_images=len(original),
        tests=tests,
        power=cells.power(watermark, secret_cell, victim),
    )
    shown = torch.linspace(0, len(original) - 1, min(_EXAMPLES, len(original))).long()
    return run, Examples(original[shown], marks.pixels[shown], _some_queries(cells, watermark, secret_cell))


def _check(plan: Plan, data: Dataset) -> None:
    if data.train.multi_label:
        raise InputError(f"{data.title} has attributes. Watermarks need one class for each image.")
    marked_count(plan.rate, len(data.train))
    choose_probes(data.test)
    for watermark in plan.watermarks:
        watermark.check(data.train)


def _unmarked(seed: int, cells: Cells) -> float:
    cells = replace(cells, seed=seed)
    return cells.accuracy(cells.benign())


def _trials(plan: Plan, data: Dataset) -> list[Trial]:
    """Those of every study, checked."""
    found = [
        trial
        for study, watermark, seed in product(plan.studies, plan.watermarks, plan.seeds)
        if applies(study, watermark)
        for trial in trials(study, watermark, seed, plan)
    ]
    for trial in found:
        marked_count((trial.plan or plan).rate, len(data.train))
        trial.watermark.check(data.train)
        if trial.removal:
            trial.removal.check(data.train)
    return found


def _studies(plan: Plan, asked: list[Trial], points: list[Point]) -> list[Study]:
    by_study: dict[str, list[Point]] = {}
    for trial, point in zip(asked, points, strict=True):
        by_study.setdefault(trial.study, []).append(point)
    return [
        Study(name=name, points=found, skipped=[one.name for one in plan.watermarks if not applies(name, one)])
        for name, found in by_study.items()
    ]


def run_bench(request: Request, data: Dataset, executor: Executor) -> tuple[BenchResult, dict[str, Examples]]:
    plan = make_plan(request, data.name)
    _check(plan, data)
    asked, pairs = _trials(plan, data), list(product(plan.seeds, plan.watermarks))
    jobs: list[Any] = [*(partial(_unmarked, seed) for seed in plan.seeds), *(partial(_run, *pair) for pair in pairs)]
    opener = partial(Cells, plan, data, 0)
    found = executor.map(opener, jobs, "Watermarks")
    order = interleaved(asked)
    done = executor.map(opener, [asked[place] for place in order], "Studies") if asked else []
    points = [point for _, point in sorted(zip(order, done, strict=True))]

    unmarked = found[: len(plan.seeds)]
    runs: dict[str, list[Run]] = {}
    examples: dict[str, Examples] = {}
    for (_, watermark), (run, shown) in zip(pairs, found[len(plan.seeds) :], strict=True):
        runs.setdefault(watermark.name, []).append(run)
        examples.setdefault(watermark.name, shown)
    options = {method.name: method.options for method in [*plan.watermarks, *plan.verifiers.values()]}
    options |= {"victim": plan.victim, "surrogate": plan.surrogate} | ({"study": plan.study_options} if asked else {})
    options |= {name: strengths[0].removal.options for name, strengths in plan.removals.items()}
    result = BenchResult(
        command=request.command(),
        data=DataRecord.of(data),
        preset=request.choices.preset,
        seeds=list(plan.seeds),
        rate=plan.rate,
        level=plan.level,
        options={owner: values.model_dump(mode="json") for owner, values in options.items()},
        **executor.store.provenance(),
        unmarked=Unmarked(ba=fmean(unmarked), spread=mean_and_spread(unmarked)[1], ba_by_seed=unmarked),
        rows=[summarise(name, method_runs) for name, method_runs in runs.items()],
        studies=_studies(plan, asked, points),
    )
    return result, examples
