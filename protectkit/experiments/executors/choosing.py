"""`--executor` and `--workers`."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Self

import torch

from protectkit.experiments.executors.base import Executor
from protectkit.experiments.store import Store
from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.progress import Progress

_MOST_WORKERS = 256


@dataclass(frozen=True)
class Placement:
    executor: str
    workers: int | None
    device: str

    @classmethod
    def read(cls, executor: str = "local", workers: int | None = None, device: str = "auto") -> Self:
        if (executor := require_known("executor", executor, ["local", "ray"])) == "ray":
            if not find_spec("ray"):
                raise InputError("--executor ray needs Ray. Install it with: pip install ray")
            if workers is not None:
                raise InputError("--workers does not apply to --executor ray, which uses the whole cluster.")
            device = require_known("device for a cluster", device, ["auto", "cpu", "cuda"])
        if workers is not None and not 1 <= workers <= _MOST_WORKERS:
            raise InputError(f"--workers must be from 1 to {_MOST_WORKERS}.")
        return cls(executor, workers, device.strip().lower())

    @property
    def own_device(self) -> str:
        """The machine that asks a cluster for GPUs need not have one."""
        return "auto" if (self.executor, self.device) == ("ray", "cuda") else self.device

    def start(self, store: Store, progress: Progress) -> Executor:
        if self.executor == "ray":
            from protectkit.experiments.executors.cluster import Cluster

            return Cluster(store, progress, self.device)
        gpus = list(range(torch.cuda.device_count())) if store.device.type == "cuda" else []
        gpus = [store.device.index] if ":" in self.device else gpus
        if (count := self.workers or len(gpus)) <= 1:
            return Executor(store, progress)
        from protectkit.experiments.executors.processes import Processes

        return Processes(store, progress, count, gpus)
