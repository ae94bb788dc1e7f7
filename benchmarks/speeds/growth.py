"""Every command and its Python twin at `smoke` size, on inputs that nothing was tuned to."""

import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from running import PROTECTKIT, run

from speeds.timing import Figures, apart, cifar

_INPUTS = {"small": (2000, 2, 48), "ten times the images": (20_000, 2, 48), "1,000 classes": (30_000, 1000, 24)}
"""Training images, classes and side."""

_SMOKE = "--preset smoke --cache cache", "preset='smoke', cache='cache'"
# The backbone would otherwise enlarge every image to its own 160 px.
_SMALL = f"--set backbone.size=32 {_SMOKE[0]}", f"options={{'backbone.size': 32}}, {_SMOKE[1]}"
_TWINS = {
    "protect": (f"data.npz --out release.npz --key key {_SMOKE[0]}", f"'data.npz', 'release.npz', 'key', {_SMOKE[1]}"),
    "train": (f"release.npz --out model {_SMOKE[0]}", f"'release.npz', 'model', {_SMOKE[1]}"),
    "verify": ("--key key --model model --evidence bundle", "'model', 'key', evidence='bundle'"),
    "arbitrate": ("bundle --commitment HEX", "'bundle', 'HEX'"),
    "challenge": ("--key key --out challenge", "'key', 'challenge'"),
    "bench": (f"--watermark dw --data data.npz {_SMOKE[0]}", f"'dw', data='data.npz', {_SMOKE[1]}"),
    "obstruct": (
        f"data.npz --backbone backbone --restrict 0 --protocol clip --budget 0.4 --out obstructed {_SMALL[0]}",
        f"'data.npz', 'backbone', '0', 'obstructed', protocol='clip', budget=0.4, {_SMALL[1]}",
    ),
    "audit": (
        f"obstructed --data data.npz --original backbone {_SMOKE[0]}",
        f"'obstructed', 'data.npz', original='backbone', {_SMOKE[1]}",
    ),
}


def _prepare(path: str, folder: Path, images: int, classes: int, side: int) -> Figures:
    """Each class is the images of CIFAR-10 under a tint of its own."""
    import timm

    pixels = cifar(path).train.pixels
    count, rng = images + max(images // 5, 5 * classes), np.random.default_rng(0)
    labels, tints = np.arange(count) % classes, rng.integers(128, size=(classes, 1, 1, 3), dtype=np.uint8)
    x = torch.nn.functional.interpolate(pixels[:count], side).permute(0, 2, 3, 1).numpy() // 2 + tints[labels]
    folder.mkdir()
    np.savez(
        folder / "data.npz", x_train=x[:images], y_train=labels[:images], x_test=x[images:], y_test=labels[images:]
    )
    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model("test_resnet"), folder / "backbone")
    return {}


def _timed_commands(folder: Path, python: bool) -> Figures:
    found, commitment = {}, ""
    for verb, texts in _TWINS.items():
        text = texts[python].replace("HEX", commitment)
        script = f"import protectkit; print(getattr(protectkit.{verb}({text}), 'commitment', ''))"
        done = run(*([sys.executable, "-c", script] if python else [PROTECTKIT, verb, *text.split()]), cwd=folder)
        if verb == "protect":
            commitment = re.search(r"[Cc]ommitment\D*?([0-9a-f]{64})|^([0-9a-f]{64})$", done["output"])[1 + python]
        found[verb] = {name: done[name] for name in ("seconds", "peak_mib")}
        print(folder.name, verb, found[verb], flush=True)
    return found


def measure(path: str) -> Figures:
    found = {}
    for name, shape in _INPUTS.items():
        found[name] = dict(zip(("images", "classes", "side"), shape, strict=True))
        with TemporaryDirectory() as scratch:
            # Apart, since a command's peak memory starts at that of the process which starts it.
            apart(_prepare, path, command := Path(scratch) / "command", *shape)
            shutil.copytree(command, python := Path(scratch) / "python")
            found[name] |= {"command": _timed_commands(command, False), "python": _timed_commands(python, True)}
    return found
