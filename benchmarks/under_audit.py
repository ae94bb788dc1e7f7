"""Obstruct as `obstruct` does, at 128 px, and audit in full. It leaves out the search for a learner's best rate.

python benchmarks/under_audit.py cifar100.npz resnet18.a1_in1k|ViT-B-32-quickgelu SUPERCLASS durable|lto|none

`none` audits the original against itself. That attacks one set of weights, not two, and serves to time it.
"""

import sys
import time

from running import record

from protectkit.api.shared import cache_folder
from protectkit.engine.device import choose_device
from protectkit.experiments.obstruction_bench import Trial
from protectkit.experiments.obstruction_cells import Cells, Trajectory
from protectkit.experiments.obstruction_plan import Request, Task, make_plan
from protectkit.experiments.store import Store
from protectkit.interfaces.progress import silent
from protectkit.report.audit_tables import headline

OPTIONS = {"backbone.size": 128, "audit.extent": "full", "audit.shots": "5,1,20"}


def main(data: str, backbone: str, superclass: str, obstructor: str) -> None:
    cache, task = cache_folder(None), Task(data, backbone, [superclass], None, [], None)
    store = Store(cache / "cells", choose_device())
    request = Request(task, ["lto" if obstructor == "none" else obstructor], [], "quick", OPTIONS, {}, release=True)
    plan = make_plan(request, store, cache, silent)
    cells, ((_, protocol),), start = Cells(plan, store, silent), plan.protocols, time.perf_counter()
    position, checkpoint = 0.0, cells.original
    settings = {"backbone": plan.backbone_options, "audit": plan.audit_options}
    if obstructor != "none":
        trial = Trial(Trajectory(cells, protocol, plan.obstructors[0], plan.learners))
        position = trial.stop(plan.learners, plan.numbers.budget).position
        checkpoint, settings = trial.trajectory.at(position), {obstructor: plan.obstructors[0].options} | settings
    stopped = time.perf_counter()
    findings = cells.audited(protocol, checkpoint)
    seconds = {"obstructing": stopped - start, "auditing": time.perf_counter() - stopped}
    print(position, seconds, headline(findings.tasks[0], findings.extent, findings.unseen))
    record(
        f"audit-{backbone.split('.')[0].removesuffix('-quickgelu').lower()}-{superclass}-{obstructor}",
        "0",
        options={owner: values.model_dump(mode="json") for owner, values in settings.items()},
        position=position,
        seconds=seconds,
        cells_reused=store.provenance()["cells_reused"],
        **findings.model_dump(mode="json", exclude={"tries"}),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
