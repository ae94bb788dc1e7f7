"""Timing one side of a comparison."""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from protectkit.data.loading import load_dataset
from protectkit.engine import device as devices
from protectkit.interfaces.images import Dataset

DEVICE = torch.device("cuda" if torch.cuda.device_count() else "cpu")
ON_GPU = DEVICE.type == "cuda"
Figures = dict[str, Any]


@contextmanager
def timed(figures: Figures, name: str = "seconds") -> Iterator[None]:
    torch.get_device_module(DEVICE).synchronize()
    start = time.perf_counter()
    yield
    torch.get_device_module(DEVICE).synchronize()
    figures[name] = round(time.perf_counter() - start, 4)


def _with_memory(side: Callable[..., Figures], *arguments: Any) -> Figures:
    figures = side(*arguments) | {"peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}
    return figures | ({"peak_gpu_mib": torch.cuda.max_memory_allocated() >> 20} if ON_GPU else {})


def apart(side: Callable[..., Figures], *arguments: Any) -> Figures:
    """In a new process, so that its peak memory is its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torchvision", "torch._dynamo"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_with_memory, side, *arguments).result()


def compared(peer: Figures, ours: Figures, name: str = "seconds") -> Figures:
    return {"ratio": round(peer[name] / ours[name], 2), "peer": peer, "ours": ours}


def without_bf16() -> None:
    """As on a device that lacks it."""
    devices.has_bf16 = lambda _: False


def cifar(path: str) -> Dataset:
    return load_dataset(path, Path())
