"""A baseline's BA and VSR with other options than the main table's, without a benign model or the other scenarios.

python benchmarks/baseline_settings.py cifar10.npz NAME WATERMARK OWNER.OPTION=VALUE ...
"""

import sys

from running import record

from protectkit.api.shared import cache_folder
from protectkit.data.loading import load_dataset
from protectkit.engine.device import choose_device
from protectkit.experiments.cells import Cells
from protectkit.experiments.plan import make_plan, read_request
from protectkit.experiments.store import Store
from protectkit.experiments.studies.jobs import Trial
from protectkit.interfaces.progress import silent


def main(path: str, name: str, watermark: str, *assignments: str) -> None:
    cache = cache_folder(None)
    data, options = load_dataset(path, cache), dict(one.split("=") for one in assignments)
    plan = make_plan(read_request([watermark], path, "quick", options, ()), data.name)
    point = Trial(name, plan.watermarks[0], 0)(Cells(plan, data, 0, Store(cache / "cells", choose_device()), silent))
    print(name, point.figures)
    record(f"baseline-{name}", "0", victim=plan.victim.model_dump(), **point.model_dump(include={"figures", "tests"}))


if __name__ == "__main__":
    main(*sys.argv[1:])
