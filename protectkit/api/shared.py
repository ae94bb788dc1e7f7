"""What the verbs do alike with their arguments."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from protectkit.interfaces.progress import Progress, silent
from protectkit.report.progress import progress_bars

Location = str | Path
Names = str | Sequence[str]


def listed(names: Names | Path) -> list[str]:
    return [str(names)] if isinstance(names, str | Path) else list(map(str, names))


def cache_folder(cache: Location | None) -> Path:
    return Path(cache or os.environ.get("PROTECTKIT_CACHE") or user_cache_path("protectkit")).expanduser()


def display(shown: bool) -> AbstractContextManager[Progress]:
    return progress_bars() if shown else nullcontext(silent)


def given(**values: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if value is not None and not (isinstance(value, tuple) and not value)
    }


def resolved(location: Location) -> Path:
    return Path(location).expanduser().resolve()
