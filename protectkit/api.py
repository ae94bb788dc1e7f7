"""The verbs: each joins the work below to its reports."""

import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from platformdirs import user_cache_path
from torch import nn

from protectkit.data.files import atomically_filled, require_unused, require_writable
from protectkit.data.loading import load_dataset
from protectkit.engine.device import choose_device
from protectkit.experiments import obstruction_plan
from protectkit.experiments.obstruction_bench import compare_obstructors, obstruct_for_release
from protectkit.experiments.obstruction_results import ObstructionResult
from protectkit.experiments.plan import read_request
from protectkit.experiments.results import BenchResult
from protectkit.experiments.store import Store
from protectkit.experiments.watermark_bench import run_bench
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.progress import Progress, silent
from protectkit.report.files import write_bench, write_obstruction
from protectkit.report.progress import progress_bars

Location = str | Path
Names = str | Sequence[str]


def _listed(names: Names | Path) -> list[str]:
    return [str(names)] if isinstance(names, str | Path) else list(map(str, names))


def _cache_folder(cache: Location | None) -> Path:
    return Path(cache or os.environ.get("PROTECTKIT_CACHE") or user_cache_path("protectkit")).expanduser()


def _display(shown: bool) -> AbstractContextManager[Progress]:
    return progress_bars() if shown else nullcontext(silent)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != ()}


def _refuse(kind: str, arguments: Mapping[str, Any]) -> None:
    if arguments:
        raise InputError(f"--{next(iter(arguments))} does not apply to {kind}.")


@overload
def bench(watermark: str, baselines: Names = (), **arguments: Any) -> BenchResult: ...
@overload
def bench(*, obstructor: str, **arguments: Any) -> ObstructionResult: ...
def bench(  # type: ignore[misc]
    watermark: str | None = None,
    baselines: Names = (),
    *,
    obstructor: str | None = None,
    data: Location | None = None,
    preset: str = "quick",
    seeds: int = 1,
    seed: int = 0,
    rate: float | str | None = None,
    level: float | str | None = None,
    learners: Names = (),
    backbone: Location | nn.Module | None = None,
    restrict: Names | Path = (),
    superclasses: Location | None = None,
    attributes: Names = (),
    protocol: str | None = None,
    study: Names = (),
    budget: float | str | None = None,
    options: Mapping[str, Any] | None = None,
    device: str = "auto",
    out: Location | None = None,
    cache: Location | None = None,
    progress: bool = False,
) -> BenchResult | ObstructionResult:
    """Compare watermarks or obstructors, as `protectkit bench` does. `options` is its `--set`: `{"dw.eps": "8/255"}`.

    Raises `InputError` on bad input, before any training where that is possible.
    """
    if (watermark is None) == (obstructor is None):
        raise InputError("Give either --watermark or --obstructor; `protectkit list` shows the names.")
    names, cache = [str(watermark or obstructor or ""), *_listed(baselines)], _cache_folder(cache)
    store, folder = Store(cache / "cells", choose_device(device)), None if out is None else Path(out).expanduser()
    marking = _given(rate=rate, level=level)
    obstructing = _given(
        learners=learners, backbone=backbone, restrict=restrict, superclasses=superclasses, attributes=attributes
    ) | _given(protocol=protocol, study=study, budget=budget)
    if obstructor is None:
        _refuse("watermarks", obstructing)
        request = read_request(names, data, preset, options or {}, seeds=seeds, seed=seed, **marking)
        dataset = load_dataset(data, cache / "datasets")
        if folder:
            require_writable(folder)
        with _display(progress) as track:
            marked, examples = run_bench(request, dataset, store, track)
        if folder:
            write_bench(marked, examples, folder)
        return marked

    _refuse("obstructors", marking)
    numbers = _given(seeds=seeds, seed=seed, budget=budget)
    task = obstruction_plan.Task(data, backbone, _listed(restrict), superclasses, _listed(attributes), protocol)
    comparison = obstruction_plan.Request(
        task, names, _listed(learners), preset, options or {}, numbers, _listed(study)
    )
    with _display(progress) as track:
        plan = obstruction_plan.make_plan(comparison, store, cache, track)
        if folder:
            require_writable(folder)
        result = compare_obstructors(plan, store, track)
    if folder:
        write_obstruction(result, folder)
    return result


@dataclass(frozen=True)
class Obstructed:
    model: nn.Module
    """A copy of the whole model that was given, with the obstructed weights."""
    result: ObstructionResult


def obstruct(
    data: Location,
    backbone: Location | nn.Module,
    restrict: Names | Path,
    out: Location | None = None,
    *,
    obstructor: str = "lto",
    learners: Names = (),
    superclasses: Location | None = None,
    attributes: Names = (),
    protocol: str | None = None,
    budget: float | str | None = None,
    preset: str = "quick",
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    device: str = "auto",
    cache: Location | None = None,
    progress: bool = False,
) -> Obstructed:
    """Obstruct few-shot learning of the classes `restrict`, as `protectkit obstruct` does.

    `out` appears only when it is complete. After a kill, the same call goes on from the last finished round.
    """
    cache, folder = _cache_folder(cache), None if out is None else Path(out).expanduser().resolve()
    if folder:
        require_unused(folder)
    task = obstruction_plan.Task(data, backbone, _listed(restrict), superclasses, _listed(attributes), protocol)
    numbers = _given(seed=seed, budget=budget)
    request = obstruction_plan.Request(
        task, [obstructor], _listed(learners), preset, options or {}, numbers, release=True
    )
    # Gigabytes of features and of half-obstructed weights, which nobody needs once the result exists.
    work = cache / "unfinished" / hashlib.sha256(repr((folder, request)).encode()).hexdigest()[:32]
    store = Store(work, choose_device(device))
    try:
        with _display(progress) as track:
            plan = obstruction_plan.make_plan(request, store, cache, track)
            result = obstruct_for_release(plan, store, track)
    except InputError:
        shutil.rmtree(work, ignore_errors=True)
        raise
    if folder:
        with atomically_filled(folder) as unfinished:
            plan.pretrained.write(unfinished)
            write_obstruction(result, unfinished)
    shutil.rmtree(work, ignore_errors=True)
    return Obstructed(plan.pretrained.model.requires_grad_(), result)
