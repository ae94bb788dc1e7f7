"""LTO's outer steps and a few-shot evaluation, against the same algorithm in eager fp32 with no outputs kept."""

from pathlib import Path
from tempfile import TemporaryDirectory

from protectkit.experiments import obstruction_cells
from protectkit.experiments.obstruction_bench import Trial
from protectkit.experiments.obstruction_cells import Cells, Trajectory
from protectkit.experiments.obstruction_plan import Request, Task, make_plan
from protectkit.experiments.store import Store
from protectkit.interfaces.progress import silent
from protectkit.obstruction.protocols import Protocol
from speeds.timing import DEVICE, Figures, apart, compared, timed, without_bf16

_LEARNERS = {"resnet18.a1_in1k": "protonet", "ViT-B-32-quickgelu": "ce"}
_OPTIONS = {"lto.rounds": 1, "lto.steps": 10, "protocol.train_images": 40, "protocol.test_images": 30}
_OPTIONS |= {"protocol.episodes": 20, "protocol.meta_episodes": 10}


def _side(path: str, backbone: str, plain: bool) -> Figures:
    if plain:
        without_bf16()
        obstruction_cells.MOST_KEPT_BYTES = 0
        Protocol._frozen = lambda _, backbone, parts: backbone
    with TemporaryDirectory() as folder:
        store, task = Store(Path(folder), DEVICE), Task(path, backbone, ["cat"], None, [], None)
        plan = make_plan(
            Request(task, ["lto"], [_LEARNERS[backbone]], "quick", _OPTIONS, {}), store, store.folder, silent
        )
        cells, figures = Cells(plan, store, silent), {}
        trial = Trial(Trajectory(cells, plan.protocols[0][1], plan.obstructors[0], plan.learners))
        with timed(figures, "once_seconds"):
            cells._fast_backbone  # noqa: B018
        with timed(figures, "steps_seconds"):
            trial.trajectory.at(1)
        with timed(figures, "evaluation_seconds"):
            before = trial.scores(0, trial.attempt(plan.learners[0]), "test")
        after = trial.scores(1, trial.attempt(plan.learners[0]), "test")
    sides = {"original": before, "obstructed": after}
    return figures | {name: [one.restricted.mean().item(), one.other.mean().item()] for name, one in sides.items()}


def compare(path: str) -> Figures:
    """`once_seconds` runs the frozen blocks over all images, once for any number of steps and evaluations."""
    found: Figures = {"options": _OPTIONS}
    for backbone in _LEARNERS:
        plain, ours = (apart(_side, path, backbone, plain) for plain in (True, False))
        ratios = {work: compared(plain, ours, f"{work}_seconds")["ratio"] for work in ("steps", "evaluation")}
        found[backbone] = {"ratios": ratios, "peer": plain, "ours": ours}
    return found
