"""Running a bench's jobs. A job asks for cells one after another, and a cell that two jobs need is computed once."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import cloudpickle

from protectkit import registry
from protectkit.experiments.store import Store
from protectkit.interfaces.progress import Progress, silent

BenchT = TypeVar("BenchT")
T = TypeVar("T")
Opener = Callable[[Store, Progress], BenchT]
"""Makes what the jobs work on, where they run."""


@dataclass
class Executor:
    """Runs the jobs in this process, in their order."""

    store: Store
    progress: Progress

    def map(self, opener: Opener[BenchT], jobs: Sequence[Callable[[BenchT], T]], description: str) -> list[T]:
        bench = opener(self.store, self.progress)
        return [job(bench) for job in self.progress(jobs, description)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def packed(opener: Opener[Any]) -> bytes:
    """With the classes that the user's script has registered, which a worker cannot import."""
    return cloudpickle.dumps((opener, registry.registered()))


def work(package: bytes, job: Callable[[Any], T], store: Store) -> tuple[T, Store]:
    """A job, in a worker."""
    opener, registered = pickle.loads(package)
    registry.registered().update(registered)
    return job(opener(store, silent)), store
