"""Running a bench's jobs. A job asks for cells one after another, and a cell that two jobs need is computed once."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle

from protectkit import registry
from protectkit.experiments.store import Store
from protectkit.interfaces.progress import Progress, silent

type Opener[BenchT] = Callable[[Store, Progress], BenchT]
"""Makes what the jobs work on, where they run."""


@dataclass
class Executor:
    """Runs the jobs in this process, in their order."""

    store: Store
    progress: Progress

    def map[BenchT, T](
        self, opener: Opener[BenchT], jobs: Sequence[Callable[[BenchT], T]], description: str
    ) -> list[T]:
        bench = opener(self.store, self.progress)
        return [job(bench) for job in self.progress(jobs, description)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def packed(function: Callable[..., Any]) -> bytes:
    """An opener or a job, with the classes that the user's script has registered, which a worker cannot import.

    Ray's own pickler would make second copies of those, which the registry does not know.
    """
    return cloudpickle.dumps((function, registry.registered()))


def _unpacked(package: bytes) -> Any:
    function, registered = pickle.loads(package)
    registry.registered().update(registered)
    return function


def work(opener: bytes, job: bytes, store: Store) -> tuple[Any, Store]:
    """A job, in a worker."""
    return _unpacked(job)(_unpacked(opener)(store, silent)), store
