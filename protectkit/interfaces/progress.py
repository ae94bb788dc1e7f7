"""How long work tells its caller where it is."""

from collections.abc import Iterator, Sequence
from typing import Protocol


class Progress(Protocol):
    """Yields `steps` one by one, showing how many are left. Calls may nest."""

    def __call__[T](self, steps: Sequence[T], description: str) -> Iterator[T]: ...


def silent[T](steps: Sequence[T], description: str) -> Iterator[T]:
    return iter(steps)
