import os
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings

import protectkit
from protectkit import registry
from protectkit.cli.main import main
from protectkit.data.builtin import digits_on_photographs
from protectkit.engine.device import choose_device
from protectkit.engine.inference import applied
from protectkit.engine.training import train
from protectkit.interfaces.progress import silent
from protectkit.interfaces.recipe import Recipe
from protectkit.interfaces.removal import Taker
from protectkit.interfaces.watermark import Workshop
from protectkit.ownership.marking import enforce
from protectkit.ownership.metrics import verification_samples
from protectkit_backdoorbox.patches import BadNets
from stand_ins import NAMES, fixed_entropy

# The networks here are too small to keep two threads busy, so the cores go to pytest's workers.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

RECIPE = Recipe(network="fast-tiny", epochs=2, batch_size=64, flip=False)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "PROTECTKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture(scope="session")
def device():
    return choose_device()


@pytest.fixture(scope="session")
def digits():
    return digits_on_photographs()


@pytest.fixture(scope="session")
def benign(digits, device):
    return train(digits[0], RECIPE, 1, device)


@pytest.fixture(scope="session")
def make_workshop(digits, device):
    surrogate = train(digits[0], RECIPE, 2, device)

    def make(data=digits[0], seed=0, count=50):
        rng = torch.Generator(device).manual_seed(seed)
        return Workshop(data, count, device, rng, RECIPE, lambda: deepcopy(surrogate), silent)

    return make


@pytest.fixture(scope="session")
def arrays(digits):
    """A small dataset, as an .npz holds it."""
    splits = {"train": digits[0][:400], "test": digits[1][:150]}
    pixels = {f"x_{name}": split.pixels.permute(0, 2, 3, 1).numpy() for name, split in splits.items()}
    return pixels | {f"y_{name}": split.labels.numpy() for name, split in splits.items()}


@pytest.fixture
def small_npz(arrays, tmp_path):
    np.savez(tmp_path / "small.npz", **arrays)
    return tmp_path / "small.npz"


@pytest.fixture
def cli():
    return lambda *words: CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.exists():
        pytest.skip("the reference data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def owner(digits, tmp_path_factory):
    """A small dataset under `badnets`, with a model that was trained on its release."""
    folder = tmp_path_factory.mktemp("owner")
    data = {"x_train": digits[0].pixels[:3000], "y_train": digits[0].labels[:3000], "classes": NAMES}
    data |= {"x_test": digits[1].pixels, "y_test": digits[1].labels}
    with fixed_entropy():
        release = protectkit.protect(data, key=folder / "key", watermark="badnets", preset="smoke", cache=folder)
    options = {"victim.epochs": 3, "victim.flip": False, "victim.shift": 0}
    victim = protectkit.train(release.data, folder / "victim", preset="smoke", options=options, device="cpu")
    return SimpleNamespace(key=folder / "key", release=release, victim=victim.model, file=folder / "victim")


@pytest.fixture(scope="session")
def dw_key(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dw")
    with fixed_entropy():
        protectkit.protect("digits", folder / "out.npz", folder / "key", watermark="dw", preset="smoke", cache=folder)
    return folder / "key"


@pytest.fixture(scope="session")
def backdoored(digits, make_workshop, device):
    """A taker whose model has `badnets` in it. `after` gives BA and VSR once a removal has been applied."""
    watermark, clean, recipe = BadNets(), digits[0][:3000], RECIPE.model_copy(update={"epochs": 3, "shift": 0})
    workshop = make_workshop(clean, count=300)
    secret = watermark.draw_secret(workshop, np.random.default_rng(0))
    release = enforce(watermark, watermark.mark(secret, workshop), clean, 300).released(clean)
    model, test = train(release, recipe, 3, device), digits[1][:500]
    samples = verification_samples(watermark, [secret], test)

    def taker():
        return Taker(
            release, clean, recipe, device, torch.Generator(device).manual_seed(0), lambda: deepcopy(model), silent
        )

    def served(removal):
        return removal.serve(removal.retrain(taker()).to(device), taker())

    def measured(one):
        plain, patched = (
            applied(one.logits, images.pixels, device).argmax(1).cpu() for images in (test, samples.images)
        )
        return (plain == test.labels).float().mean(), samples.success_rate(patched)

    assert measured(protectkit.Served(model))[1] > 0.95
    return SimpleNamespace(
        secret=secret,
        samples=samples,
        taker=taker,
        served=served,
        measured=measured,
        after=lambda one: measured(served(one)),
    )
