"""Importing BackdoorBox piece by piece, and keeping its side effects from our caller."""

import hashlib
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from protectkit.interfaces.errors import InputError, one_line
from protectkit_backdoorbox.bridge import PREFIX, checkout, obstacle, source_of


def load(module: str) -> Any:
    """A module such as `attacks.BadNets`. Its packages stay empty: they import every method, and some no longer run."""
    if reason := obstacle(module):
        raise InputError(reason)
    # Its own name, `core`, may be taken.
    root = f"_backdoorbox_{hashlib.sha256(bytes(checkout())).hexdigest()[:8]}"
    for part in ("", "attacks", "defenses", "models"):
        package = ModuleType(f"{root}.{part}".rstrip("."))
        package.__path__ = [str(checkout() / "core" / part)]
        sys.modules.setdefault(package.__name__, package)
    try:
        return import_module(f"{root}.{module}")
    except ImportError as error:
        raise InputError(f"BackdoorBox's {module} cannot be imported: {one_line(error)}") from error


class SourceVersion:
    """A method's `version` that follows its file in the checkout, so that an edit there meets no stale cell."""

    def __init__(self, package: str) -> None:
        self.package = package

    def __get__(self, _: object, method: Any) -> int:
        source = source_of(f"{self.package}.{method.name.removeprefix(PREFIX)}").read_bytes()
        return int.from_bytes(hashlib.sha256(source).digest()[:6])


@contextmanager
def contained() -> Iterator[Path]:
    """Yields a scratch folder. BackdoorBox seeds every global generator, sets variables and prints; this undoes it."""
    states = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with (
            TemporaryDirectory() as folder,
            torch.random.fork_rng(gpus, device_type="cuda"),
            patch.dict(os.environ),
            patch.object(np.lib, "pad", np.pad, create=True),  # Refool uses a name that numpy 2 dropped.
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
        ):
            yield Path(folder)
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def reachable(device: torch.device) -> torch.device:
    """BackdoorBox knows the CPU and the first GPU."""
    return device if device.type == "cuda" and not device.index else torch.device("cpu")


def schedule(device: torch.device, **more: Any) -> dict[str, Any]:
    kind = "GPU" if reachable(device).type == "cuda" else "CPU"
    return {"device": kind, "GPU_num": 1, "batch_size": 128, "num_workers": 0} | more


class CudaMeans(TorchFunctionMode):
    """Some defenses call `.cuda()` whatever the schedule says. Within this, that moves a tensor to `device`."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return args[0].to(self.device) if func is torch.Tensor.cuda else func(*args, **kwargs or {})
