"""The one progress display: nested bars on standard error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from protectkit.interfaces.progress import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.MofNCompleteColumn()
    times = bars.TimeElapsedColumn(), bars.TextColumn("left"), bars.TimeRemainingColumn()
    display = bars.Progress(
        *columns,
        *times,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=2,
        speed_estimate_period=24 * 3600,
    )

    def track[T](steps: Sequence[T], description: str) -> Iterator[T]:
        task = display.add_task("  " * len(display.tasks) + description, total=len(steps))
        display.advance(task, 0)  # The first sample of the estimate.
        if not console.is_terminal:
            console.out(description, highlight=False)
        try:
            for step in steps:
                yield step
                display.advance(task)
        finally:
            display.remove_task(task)

    with display:
        yield track
