"""Every `protectkit` line of the docs' shell blocks, page by page, at `smoke` size and with small stand-ins."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import protectkit
from protectkit import registry
from stand_ins import fixed_entropy, serving
from tiny_models import save_clip

ROOT = Path(__file__).parents[1]
CLASSES = ["man", "woman", "oak", "pine", *"abcdef"]
GROUPS = ["people"] * 2 + ["trees"] * 2 + ["x", "x", "y", "y", "z", "z"]
COMPUTING = ("protect", "train", "bench", "obstruct", "audit")
# The stand-in for CLIP is untrained, so any change to it may cost more than the usual budget.
EXTRA = {"obstruct": ["--budget", "0.4"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("protectkit ")]


PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if commands(page)]


@pytest.fixture(scope="module")
def desk(digits, tmp_path_factory):
    """What the pages take for granted."""
    folder, train, test = tmp_path_factory.mktemp("desk"), digits[0][:600], digits[1][:150]
    arrays = {"classes": CLASSES, "groups": GROUPS}
    for name, part in (("train", train), ("test", test)):
        arrays |= {f"x_{name}": part.pixels.permute(0, 2, 3, 1).numpy(), f"y_{name}": part.labels.numpy()}
    np.savez(folder / "small.npz", **arrays)
    for number, (pixels, label) in enumerate(zip(arrays["x_train"], arrays["y_train"], strict=True)):
        (folder / "photos" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / "photos" / CLASSES[label] / f"{number}.png")
    save_clip(folder / "clip")
    return folder


def prepare(page, monkeypatch):
    """What a page expects an earlier one to have made."""
    if page == "verify.md":
        protectkit.protect("photos", "released", "photos.key", preset="smoke")
        torch.save(torchvision.models.resnet18(num_classes=10).state_dict(), "weights.pth")
    elif page == "audit.md":
        protectkit.obstruct("small.npz", "clip", "people", "obstructed", preset="smoke", budget=0.4)
    elif page == "learners.md":
        monkeypatch.syspath_prepend(ROOT / "examples" / "custom_learner")
        if "nearest-mean" not in registry.entries("learners"):
            protectkit.register(pytest.importorskip("protectkit_nearest_mean.learner").NearestMean)
    elif page == "backdoorbox.md" and (reason := registry.unusable().get("backdoorbox:WaNet")):
        pytest.skip(reason)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_in_the_docs_run(page, desk, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    prepare(page.name, monkeypatch)
    Path("plan.toml").write_text("".join(blocks(page, "toml")).replace("cifar10", "small.npz"))
    with fixed_entropy(), serving(lambda count: [0] * count) as url:
        stand_ins = {"cifar10": "small.npz", "cifar100": "small.npz", "ViT-B-32-quickgelu": "clip", "224": "32"}
        stand_ins |= {"URL": url, "https://example.org/predict": url}
        for verb, *typed in commands(page):
            words = [stand_ins.get(word, word) for word in typed]
            assert all(word == url for word in words if "://" in word)
            if "HEX" in words:
                words[words.index("HEX")] = protectkit.OwnerKey.load("photos.key").commitment
            if verb == "bench" and not {"--data", "--plan"} & {*words}:
                words += ["--data", "small.npz"]
            if verb == "audit":
                words += ["--original", "clip"]
            run = cli(verb, *words, *["--preset", "smoke"] * (verb in COMPUTING), *EXTRA.get(verb, []))
            assert run.exit_code == 0 and run.stdout, (verb, words, run.stderr[-300:])
            if verb == "challenge":
                header, *rows = Path("challenge/answers.csv").read_text().splitlines()
                Path("challenge/answers.csv").write_text(
                    "\n".join([header, *(f"{row.split(',')[0]},man" for row in rows)])
                )
