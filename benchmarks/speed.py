"""protectkit against its peers. Both sides of a work are timed in the same run, each in a process of its own.

BACKDOORBOX_PATH=CHECKOUT python benchmarks/speed.py cifar10.npz [WORK ...]

Each work writes results/speed-WORK-DEVICE-PRECISION.json, such as speed-training-cpu-bf16.json.
"""

import json
import sys
from pathlib import Path

from running import record
from speeds import commands, engine, few_shot, growth
from speeds.timing import DEVICE

from protectkit.engine.device import precision

WORKS = {
    "training": engine.training,
    "training-fp32": engine.training_in_fp32,
    "accuracy-for-time": engine.accuracy_for_time,
    "matching": engine.matching,
    "stamping": engine.stamping,
    "few-shot": few_shot.compare,
    "verify": commands.verifying,
    "protect": commands.protecting,
    "start-up": commands.starting,
    "growth": growth.measure,
}


def main(data: str, *names: str) -> None:
    for name in names or WORKS:
        found = WORKS[name](str(Path(data).resolve()))
        print(name, json.dumps(found), flush=True)
        record(f"speed-{name}-{DEVICE.type}-{precision(DEVICE)}", "0", arguments=[data, name], **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
