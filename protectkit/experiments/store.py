"""The cell cache: one atomically written file a computation, named by a hash of all that it depends on."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from protectkit.data.files import atomically_written, explained, require_writable
from protectkit.engine.device import describe_hardware, has_bf16

# Raise it when the core gives other results for the same settings.
_CORE_VERSION = 1


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


@dataclass(frozen=True)
class Content:
    values: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    values: dict[str, Any]
    tensors: dict[str, Tensor]
    seconds: float
    """The time it took, with the cells that it asked for meanwhile, whether or not those were cached."""
    used: dict[str, float]
    """Those cells' names and times."""
    hardware: str

    @property
    def own_seconds(self) -> float:
        return self.seconds - sum(self.used.values())

    @cached_property
    def digest(self) -> str:
        """Later cells depend on this, not on this cell's settings, so they follow if it is ever computed anew."""
        return hashlib.sha256(_canonical(self.values) + save(self.tensors)).hexdigest()


def total_seconds(*cells: Cell) -> float:
    """What computing all of `cells` from nothing takes, paying once for whatever they share."""
    shared = {name: seconds for cell in cells for name, seconds in cell.used.items()}
    return sum(cell.own_seconds for cell in cells) + sum(shared.values())


def read_cell(path: Path) -> Cell | None:
    try:
        with safe_open(path, "pt") as file:
            fields = json.loads(file.metadata()["cell"])
        return Cell(tensors=load(path.read_bytes()), **fields)
    except (FileNotFoundError, SafetensorError):
        return None


@dataclass
class _Running:
    used: dict[str, float] = field(default_factory=dict)
    waited: float = 0.0


class Store:
    def __init__(self, folder: Path, device: torch.device) -> None:
        require_writable(folder)
        self.folder, self.device = folder, device
        self.computed: set[str] = set()
        self.hardware: dict[str, str] = {}
        """For every cell that was asked for, the machine that computed it."""
        self.seconds: dict[str, float] = {}
        """The time that each of those took alone, and each cell that they used, whenever it was computed."""
        self._running = [_Running()]
        self._start = time.perf_counter()

    def absorb(self, other: "Store") -> None:
        """Count the cells that a worker's store was asked for."""
        self.computed |= other.computed
        self.hardware |= other.hardware
        self.seconds |= other.seconds

    def provenance(self) -> dict[str, Any]:
        """Where and how fast the cells so far were computed, as the fields of a result."""
        return {
            "hardware": sorted(set(self.hardware.values())),
            "versions": {package: version(package) for package in ("protectkit", "torch")},
            "seconds": time.perf_counter() - self._start,
            "cell_seconds": sum(self.seconds.values()),
            "cells_computed": len(self.computed),
            "cells_reused": len(self.hardware) - len(self.computed),
        }

    def cell(self, kind: str, settings: Mapping[str, Any], compute: Callable[[], Content]) -> Cell:
        """The stored cell for `settings`; computed first if it is missing or damaged."""
        identity = [_CORE_VERSION, self.device.type, has_bf16(self.device), settings]
        name = f"{kind}-{hashlib.sha256(_canonical(identity)).hexdigest()[:32]}"
        path, start = self.folder / f"{name}.safetensors", time.perf_counter()
        if (cell := read_cell(path)) is None:
            with self._claimed(path):
                if (cell := read_cell(path)) is None:
                    cell = self._compute(path, compute)
                    self.computed.add(name)
        self.hardware[name] = cell.hardware
        self.seconds |= cell.used | {name: cell.own_seconds}
        self._running[-1].used[name] = cell.seconds
        self._running[-1].waited += time.perf_counter() - start
        return cell

    @contextmanager
    def _claimed(self, path: Path) -> Iterator[None]:
        """Waits while another process computes the cell. The system frees the lock of one that dies."""
        with explained(self.folder):
            lock = FileLock(self.folder / ".locks" / path.stem).acquire()
        with lock:
            yield

    def _compute(self, path: Path, compute: Callable[[], Content]) -> Cell:
        start = time.perf_counter()
        self._running.append(running := _Running())
        try:
            content = compute()
        finally:
            self._running.pop()
        tensors = {
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in content.tensors.items()
        }
        seconds = time.perf_counter() - start - running.waited + sum(running.used.values())
        hardware = describe_hardware(self.device)
        fields = json.dumps({"values": content.values, "seconds": seconds, "used": running.used, "hardware": hardware})
        with atomically_written(path) as file:
            file.write(save(tensors, {"cell": fields}))
        return Cell(tensors=tensors, **json.loads(fields))
