"""`bench`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, overload

from torch import nn

from protectkit.api.shared import Location, Names, cache_folder, display, given, listed
from protectkit.data.files import require_writable
from protectkit.data.loading import Data, load_dataset
from protectkit.engine.device import choose_device
from protectkit.experiments import obstruction_plan
from protectkit.experiments.obstruction_bench import compare_obstructors
from protectkit.experiments.obstruction_results import ObstructionResult
from protectkit.experiments.plan import read_request
from protectkit.experiments.results import BenchResult
from protectkit.experiments.store import Store
from protectkit.experiments.watermark_bench import run_bench
from protectkit.interfaces.errors import InputError
from protectkit.report.files import write_bench, write_obstruction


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
    data: Data = None,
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
    names, cache = [str(watermark or obstructor or ""), *listed(baselines)], cache_folder(cache)
    store, folder = Store(cache / "cells", choose_device(device)), None if out is None else Path(out).expanduser()
    marking = given(rate=rate, level=level)
    obstructing = given(
        learners=learners, backbone=backbone, restrict=restrict, superclasses=superclasses, attributes=attributes
    ) | given(protocol=protocol, study=study, budget=budget)
    if obstructor is None:
        _refuse("watermarks", obstructing)
        request = read_request(names, data, preset, options or {}, seeds=seeds, seed=seed, **marking)
        dataset = load_dataset(data, cache / "datasets")
        if folder:
            require_writable(folder)
        with display(progress) as track:
            marked, examples = run_bench(request, dataset, store, track)
        if folder:
            write_bench(marked, examples, folder)
        return marked

    _refuse("obstructors", marking)
    numbers = given(seeds=seeds, seed=seed, budget=budget)
    task = obstruction_plan.Task(data, backbone, listed(restrict), superclasses, listed(attributes), protocol)
    comparison = obstruction_plan.Request(task, names, listed(learners), preset, options or {}, numbers, listed(study))
    with display(progress) as track:
        plan = obstruction_plan.make_plan(comparison, store, cache, track)
        if folder:
            require_writable(folder)
        result = compare_obstructors(plan, store, track)
    if folder:
        write_obstruction(result, folder)
    return result
