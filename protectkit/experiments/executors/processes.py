"""Several processes on this machine, which share the cache folder."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import loky
import torch

from protectkit.experiments.executors.base import Executor, Opener, packed, work
from protectkit.experiments.store import Store
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.progress import Progress


def _work(package: bytes, job: bytes, folder: Path, kind: str) -> tuple[Any, Store]:
    return work(package, job, Store(folder, torch.device("cuda:0" if kind == "cuda" else kind)))


class Processes(Executor):
    """Each sees one of `gpus`, in turn, and has an equal share of the cores."""

    def __init__(self, store: Store, progress: Progress, count: int, gpus: Sequence[int]) -> None:
        super().__init__(store, progress)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = [visible.split(",")[gpu] if visible else str(gpu) for gpu in gpus] or [""]
        threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count))}
        self._workers = [
            loky.ProcessPoolExecutor(1, env=threads | {"CUDA_VISIBLE_DEVICES": names[number % len(names)]})
            for number in range(count)
        ]
        self._dispatchers, self._idle = ThreadPoolExecutor(count), SimpleQueue[Any]()
        for worker in self._workers:
            self._idle.put(worker)

    def _run(self, package: bytes, job: bytes) -> Any:
        worker = self._idle.get()
        try:
            result, store = worker.submit(_work, package, job, self.store.folder, self.store.device.type).result()
        except loky.BrokenProcessPool:
            raise InputError(
                "A worker was killed, perhaps for lack of memory. Finished cells are kept; try fewer --workers."
            ) from None
        finally:
            self._idle.put(worker)
        self.store.absorb(store)
        return result

    def map[BenchT, T](
        self, opener: Opener[BenchT], jobs: Sequence[Callable[[BenchT], T]], description: str
    ) -> list[T]:
        package = packed(opener)
        futures = [self._dispatchers.submit(self._run, package, packed(job)) for job in jobs]
        return [future.result() for future in self.progress(futures, description)]

    def __exit__(self, *_: object) -> None:
        self._dispatchers.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.shutdown(kill_workers=True)
