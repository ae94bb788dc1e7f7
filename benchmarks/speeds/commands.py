"""What `verify`, `protect` and starting the program add to the work that cannot be avoided."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from running import PROTECTKIT

import protectkit
from protectkit.engine.training import train
from protectkit.interfaces.recipe import Recipe
from speeds.timing import DEVICE, Figures, apart, cifar, timed

_FILES = 10_000


def _trained(path: str, file: Path) -> Figures:
    """Innocent, so that it gets every query. One that cannot classify is dismissed after a few."""
    model = train(cifar(path).train[:10_000], Recipe(network=file.name, epochs=1, batch_size=100), 0, DEVICE)
    torch.save(model, file)
    return {}


def _verifying(key: Path, file: Path) -> Figures:
    model, own = torch.load(file, weights_only=False), [0.0]

    def suspect(images: torch.Tensor) -> torch.Tensor:
        start = time.perf_counter()
        scores = model(images.to(DEVICE)).cpu()
        own[0] += time.perf_counter() - start
        return scores

    verify = protectkit.verify
    with timed(figures := {}):
        finding = verify(suspect, key)
    figures |= {"verdict": finding.verdict, "queries": finding.queries, "suspect_seconds": round(own[0], 4)}
    return figures | {"suspect_share": round(own[0] / figures["seconds"], 3)}


def _protected(path: str, folder: Path, watermark: str) -> Figures:
    """With the usual pool and test, but little training."""
    options = {"surrogate.network": "fast-tiny", "surrogate.epochs": 1}
    options |= {"dw.generator_steps": 1, "dw.rounds": 0, "dw.screening_images": 1} if watermark == "dw" else {}
    protectkit.protect(path, folder / f"{watermark}.npz", folder / watermark, watermark=watermark, options=options)
    return {}


def verifying(path: str) -> Figures:
    found = {}
    with TemporaryDirectory() as folder:
        suspects = [Path(folder) / network for network in ("fast", "resnet9")]
        for file in suspects:
            apart(_trained, path, file)
        for watermark in ("keyed", "dw"):
            apart(_protected, path, Path(folder), watermark)
            found |= {f"{watermark}, {one.name}": apart(_verifying, Path(folder) / watermark, one) for one in suspects}
    return found


def _copying(folder: Path) -> Figures:
    with timed(figures := {}):
        shutil.copytree(folder / "photos", folder / "copy")
        for path in sorted((folder / "copy").rglob("*.jpg"))[::10]:
            with Image.open(path) as image:
                image.save(path, quality=90)
    return figures


def _protecting(folder: Path) -> Figures:
    """Each stage that shows a progress bar is timed."""
    from contextlib import nullcontext

    from protectkit.api import protecting

    stages: Figures = {}

    def timing(steps, description):
        with timed(stages, description):
            yield from steps

    protecting.display = lambda _: nullcontext(timing)
    with timed(figures := {}):
        protecting.protect(folder / "photos", folder / "release", folder / "key", preset="smoke")
    kept = {name: stages[name] for name in ("Reading the images", "Encoding the marks", "Writing the release")}
    return figures | kept | {"reading_and_writing_seconds": sum(kept.values())}


def protecting(path: str) -> Figures:
    data = cifar(path).train[:_FILES]
    with TemporaryDirectory() as name:
        for number, (pixels, label) in enumerate(
            zip(data.pixels.permute(0, 2, 3, 1), data.labels.tolist(), strict=True)
        ):
            (folder := Path(name) / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.numpy()).resize((224, 224)).save(folder / f"{number}.jpg", quality=90)
        copy, ours = apart(_copying, Path(name)), apart(_protecting, Path(name))
    multiple = round(ours["reading_and_writing_seconds"] / copy["seconds"], 2)
    return {"files": _FILES, "multiple": multiple, "peer": copy, "ours": ours}


def starting(_: str) -> Figures:
    def fastest(*words: str) -> float:
        runs: Figures = {}
        for number in range(15):
            with timed(runs, str(number)):
                subprocess.run(words, check=True, capture_output=True)
        return min(runs.values())

    floor = fastest(sys.executable, "-c", "import click, rich, pydantic")
    times = {word: fastest(PROTECTKIT, word) for word in ("--help", "list")}
    return {"floor_seconds": floor} | {
        word: {"seconds": one, "multiple": round(one / floor, 2)} for word, one in times.items()
    }
