"""The one place that chooses a device and a precision."""

import platform
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import torch

from protectkit.interfaces.errors import InputError, require_known


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["cuda"] * bool(present) + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name.lower().startswith(("cuda", "mps")) and name.lower() not in present:
        raise InputError(f"This machine has no device '{name}'. It has: {', '.join(present)}.")
    name = require_known("device", name, ["auto", *present])
    return torch.device(present[0] if name == "auto" else name)


@cache
def has_bf16(device: torch.device) -> bool:
    """Only native bf16 counts: emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def fast_precision(device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device))


def device_of(model: torch.nn.Module) -> torch.device:
    return next(model.parameters()).device


def precision(device: torch.device) -> str:
    return "bf16" if has_bf16(device) else "fp32"


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {precision(device)}"
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), None)
    return f"{processor or platform.machine()} ({device.type}), {torch.get_num_threads()} threads, {precision(device)}"
