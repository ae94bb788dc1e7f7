"""BackdoorBox's own attacks, defenses and networks, run from the user's checkout. None of its code is here."""

import os
from importlib.util import find_spec
from pathlib import Path

from protectkit.registry import hookimpl

PREFIX = "backdoorbox:"
_ATTACKS = ("BadNets", "Blended", "WaNet", "LabelConsistent", "Refool", "BATT")
_DEFENSES = ("ShrinkPad", "FineTuning", "Pruning", "SCALE_UP")
# Every one of its modules imports these, through `core.utils`.
_PACKAGES = {"cv2": "opencv-python-headless", "tqdm": "tqdm"}


def checkout() -> Path:
    return Path(os.environ.get("BACKDOORBOX_PATH", "")).expanduser().resolve()


def source_of(module: str) -> Path:
    return checkout().joinpath("core", *module.split(".")).with_suffix(".py")


def obstacle(module: str) -> str | None:
    """Why a module such as `attacks.BadNets` cannot be loaded."""
    if not os.environ.get("BACKDOORBOX_PATH"):
        return "Set BACKDOORBOX_PATH to a checkout of github.com/THUYimingLi/BackdoorBox."
    if not source_of("attacks.base").is_file():
        return f"BACKDOORBOX_PATH is {checkout()}, which is no checkout of BackdoorBox: it lacks core/attacks/base.py."
    if not source_of(module).is_file():
        return f"This checkout of BackdoorBox has no {source_of(module).name}. Update it."
    if missing := [package for name, package in _PACKAGES.items() if not find_spec(name)]:
        return f"BackdoorBox needs more packages: pip install {' '.join(missing)}"
    return None


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {
        "watermarks": {PREFIX + name: f"{__name__}.attacks:{name}" for name in _ATTACKS},
        "removals": {PREFIX + name: f"{__name__}.defenses:{name.replace('SCALE_UP', 'ScaleUp')}" for name in _DEFENSES},
    }


@hookimpl
def protectkit_unusable() -> dict[str, str]:
    modules = {name: f"attacks.{name}" for name in _ATTACKS} | {name: f"defenses.{name}" for name in _DEFENSES}
    return {PREFIX + name: reason for name, module in modules.items() if (reason := obstacle(module))}


@hookimpl
def protectkit_architectures() -> dict[str, str]:
    return {"backdoorbox": f"{__name__}.networks:build"}
