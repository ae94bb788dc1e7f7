"""What the scripts here share: running a command as a user would, and recording where."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

PROTECTKIT = str(Path(sys.executable).with_name("protectkit"))


def run(*words: object, cwd: Path) -> dict[str, Any]:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, words)), cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed.")
    command = shlex.join(Path(word).name if word.startswith("/") else word for word in map(str, words))
    seconds, memory = round(time.perf_counter() - start, 1), usage.ru_maxrss // 1024
    return {"command": command, "seconds": seconds, "peak_mib": memory, "output": output}


def record(name: str, seeds: str, arguments: Sequence[str] = (), **results: Any) -> None:
    from protectkit.engine.device import choose_device, describe_hardware

    words = (Path(one).name for one in arguments or sys.argv[1:])
    command = shlex.join(["python", f"benchmarks/{Path(sys.argv[0]).name}", *words])
    versions = {package: version(package) for package in ("protectkit", "torch")}
    header = {"command": command, "seeds": seeds, "hardware": describe_hardware(choose_device()), "versions": versions}
    (Path(__file__).parent / "results" / f"{name}.json").write_text(json.dumps(header | results, indent=1) + "\n")
