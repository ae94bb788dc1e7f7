"""A Ray cluster. Its nodes share no files: every cell goes to the cache of the machine that asked, once it is done."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import torch
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayTaskError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from protectkit.data.files import atomically_written
from protectkit.engine.device import choose_device
from protectkit.experiments.executors.base import Executor, Opener, packed, work
from protectkit.experiments.store import Store, read_cell
from protectkit.interfaces.errors import InputError, one_line
from protectkit.interfaces.progress import Progress

_ATTEMPTS, _MOST_THREADS, _PAUSE_SECONDS = 4, 8, 0.2


class _Keeper:
    """Lives beside the cache. It hands out finished cells, and lets one job at a time compute each other one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._claims: dict[str, int] = {}

    def claim(self, name: str, job: int) -> bytes | bool:
        """The cell's file; or else whether `job` is the one to compute it."""
        if read_cell(self._folder / name):
            return (self._folder / name).read_bytes()
        return self._claims.setdefault(name, job) == job

    def keep(self, name: str, content: bytes) -> None:
        with atomically_written(self._folder / name) as file:
            file.write(content)
        self._claims.pop(name, None)

    def release(self, job: int) -> None:
        self._claims = {name: holder for name, holder in self._claims.items() if holder != job}


class _WorkerStore(Store):
    def __init__(self, folder: Path, device: torch.device, keeper: Any, job: int) -> None:
        super().__init__(folder, device)
        self._keeper, self._job = keeper, job

    @contextmanager
    def _claimed(self, path: Path) -> Iterator[None]:
        while not (answer := ray.get(self._keeper.claim.remote(path.name, self._job))):
            time.sleep(_PAUSE_SECONDS)
        if answer is not True:
            with atomically_written(path) as file:
                file.write(answer)
        yield
        if answer is True:
            ray.get(self._keeper.keep.remote(path.name, path.read_bytes()))


def _work(package: bytes, job: bytes, keeper: Any, number: int, kind: str, threads: int) -> tuple[Any, Store]:
    torch.set_num_threads(threads)
    with TemporaryDirectory() as folder:
        return work(package, job, _WorkerStore(Path(folder), choose_device(kind), keeper, number))


class Cluster(Executor):
    """The cluster that the script has joined, or that of `RAY_ADDRESS` or `ray start`, or else a new one here."""

    def __init__(self, store: Store, progress: Progress, device: str) -> None:
        super().__init__(store, progress)
        self._joined_here = not ray.is_initialized()
        if self._joined_here:
            os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
            try:
                ray.init(include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
            except ConnectionError as error:
                raise InputError(f"Cannot join the Ray cluster: {one_line(error)}") from None
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        with_gpus = [node for node in nodes if node.get("GPU") and device != "cpu"]
        if not nodes or (device == "cuda" and not with_gpus):
            self.__exit__()
            raise InputError(f"The Ray cluster has no {'GPU' if nodes else 'CPU'} to work with.")
        cores = [node["CPU"] / node["GPU"] for node in with_gpus] or [node["CPU"] for node in nodes]
        self._kind, self._cores = "cuda" if with_gpus else "cpu", min(_MOST_THREADS, *cores)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._keeper: Any = (
            ray.remote(_Keeper).options(num_cpus=0, scheduling_strategy=here).remote(store.folder.resolve())
        )

    def map[BenchT, T](
        self, opener: Opener[BenchT], jobs: Sequence[Callable[[BenchT], T]], description: str
    ) -> list[T]:
        package, threads = ray.put(packed(opener)), max(1, int(self._cores))
        # Ray's own retry could queue behind the jobs that wait for the dead one's claims.
        needs = {"num_cpus": min(threads, self._cores), "num_gpus": int(self._kind == "cuda"), "max_retries": 0}
        task: Any = ray.remote(_work).options(**needs)
        running: dict[Any, int] = {}
        attempts: Counter[int] = Counter()
        results: dict[int, T] = {}

        def start(number: int) -> None:
            attempts[number] += 1
            running[task.remote(package, packed(jobs[number]), self._keeper, number, self._kind, threads)] = number

        def collect() -> bool:
            (done,), _ = ray.wait(list(running))
            number = running.pop(done)
            try:
                results[number], store = ray.get(done)
            except (WorkerCrashedError, NodeDiedError, OutOfMemoryError) as error:
                if attempts[number] == _ATTEMPTS:
                    raise InputError(f"Workers died {_ATTEMPTS} times on one job: {one_line(error)}") from None
                ray.get(self._keeper.release.remote(number))
                start(number)
                return False
            except RayTaskError as error:
                cause: BaseException = error
                while isinstance(cause, RayTaskError):
                    cause = cause.cause
                raise cause from error
            self.store.absorb(store)
            return True

        try:
            for number in range(len(jobs)):
                start(number)
            for _ in self.progress(jobs, description):
                while not collect():
                    pass
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)
        return [results[number] for number in range(len(jobs))]

    def __exit__(self, *_: object) -> None:
        if self._joined_here:
            ray.shutdown()
