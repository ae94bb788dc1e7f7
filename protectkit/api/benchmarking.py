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
from protectkit.experiments.executors.choosing import Placement
from protectkit.experiments.obstruction_bench import compare_obstructors
from protectkit.experiments.obstruction_results import ObstructionResult
from protectkit.experiments.plan import read_request
from protectkit.experiments.plan_file import read_plan_file
from protectkit.experiments.results import BenchResult
from protectkit.experiments.store import Store
from protectkit.experiments.watermark_bench import run_bench
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.progress import Progress
from protectkit.report.files import write_bench, write_obstruction

_MARKING = ("rate", "level")
_OBSTRUCTING = ("learners", "backbone", "restrict", "superclasses", "attributes", "protocol", "budget")
_PLACING = ("executor", "workers", "device")


def _refuse(kind: str, arguments: Mapping[str, Any]) -> None:
    if arguments:
        raise InputError(f"--{next(iter(arguments))} does not apply to {kind}.")


def _watermarks(
    names: list[str], placement: Placement, store: Store, track: Progress, cache: Path, folder: Path | None, **rest: Any
) -> BenchResult:
    _refuse("watermarks", {name: rest[name] for name in _OBSTRUCTING if name in rest})
    data, studies = rest.pop("data", None), listed(rest.pop("study", ()))
    request = read_request(names, data, rest.pop("preset", "quick"), rest.pop("options"), studies, **rest)
    dataset = load_dataset(data, cache / "datasets")
    if folder:
        require_writable(folder)
    with placement.start(store, track) as executor:
        result, examples = run_bench(request, dataset, executor)
    if folder:
        write_bench(result, examples, folder)
    return result


def _obstructors(
    names: list[str], placement: Placement, store: Store, track: Progress, cache: Path, folder: Path | None, **rest: Any
) -> ObstructionResult:
    _refuse("obstructors", {name: rest[name] for name in _MARKING if name in rest})
    restrict, attributes, learners, studies = (
        listed(rest.pop(name, ())) for name in ("restrict", "attributes", "learners", "study")
    )
    data, backbone, superclasses, protocol = (
        rest.pop(name, None) for name in ("data", "backbone", "superclasses", "protocol")
    )
    task = obstruction_plan.Task(data, backbone, restrict, superclasses, attributes, protocol)
    preset, options = rest.pop("preset", "quick"), rest.pop("options")
    request = obstruction_plan.Request(task, names, learners, preset, options, rest, studies)
    plan = obstruction_plan.make_plan(request, store, cache, track)
    if folder:
        require_writable(folder)
    with placement.start(store, track) as executor:
        result = compare_obstructors(plan, executor)
    if folder:
        write_obstruction(result, folder)
    return result


@overload
def bench(watermark: str, baselines: Names = (), **arguments: Any) -> BenchResult: ...
@overload
def bench(*, obstructor: str, **arguments: Any) -> ObstructionResult: ...
@overload
def bench(*, plan: Location, **arguments: Any) -> BenchResult | ObstructionResult: ...
def bench(  # type: ignore[misc]
    watermark: str | None = None,
    baselines: Names = (),
    *,
    obstructor: str | None = None,
    plan: Location | None = None,
    data: Data = None,
    preset: str | None = None,
    seeds: int | None = None,
    seed: int | None = None,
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
    device: str | None = None,
    executor: str | None = None,
    workers: int | None = None,
    out: Location | None = None,
    cache: Location | None = None,
    progress: bool = False,
) -> BenchResult | ObstructionResult:
    """Compare watermarks or obstructors, as `protectkit bench` does. `options` is its `--set`: `{"dw.eps": "8/255"}`.

    What is not given comes from the `plan` file, or is the command's default.
    Raises `InputError` on bad input, before any training where that is possible.
    """
    typed = {name: value for name, value in locals().items() if name not in ("plan", "progress")}
    filed = read_plan_file(Path(plan).expanduser()) if plan else {}
    arguments = given(**filed) | given(**typed)
    arguments["options"] = {**filed.get("options", {}), **(options or {})}
    watermark, obstructor, out = (arguments.pop(name, None) for name in ("watermark", "obstructor", "out"))
    if (watermark is None) == (obstructor is None):
        raise InputError("Give either --watermark or --obstructor; `protectkit list` shows the names.")
    names = [str(watermark or obstructor or ""), *listed(arguments.pop("baselines", ()))]
    placement = Placement.read(**{name: arguments.pop(name) for name in arguments.keys() & _PLACING})
    cache, folder = cache_folder(arguments.pop("cache", None)), None if out is None else Path(out).expanduser()
    store = Store(cache / "cells", choose_device(placement.own_device))
    with display(progress) as track:
        compare = _watermarks if obstructor is None else _obstructors
        return compare(names, placement, store, track, cache, folder, **arguments)
