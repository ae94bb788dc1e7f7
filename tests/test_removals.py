"""Each removal against a model with a backdoor."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from protectkit import registry
from protectkit.engine.inference import applied
from protectkit.engine.networks import Classifier
from protectkit.interfaces.images import Images, to_pixels
from protectkit.interfaces.progress import silent
from protectkit.interfaces.recipe import Recipe
from protectkit.interfaces.removal import Taker
from protectkit_removals import preparation
from protectkit_removals.cleanse import anomaly_indices


def built(name, **options):
    method = registry.load("removals", name)
    return method(method.options_class(**options))


@pytest.mark.parametrize(
    ("name", "options", "least_ba", "most_vsr"),
    [
        ("distillation", {"images": "clean"}, 0.7, 0.3),
        ("dilution", {"share": 0.001}, 0.7, 0.3),
        ("pruning", {"share": 0.2}, 0.7, 1),
        ("shrinkpad", {"pad": 4}, 0.5, 0.8),
    ],
)
def test_what_a_removal_leaves(backdoored, name, options, least_ba, most_vsr):
    ba, vsr = backdoored.after(built(name, **options))
    assert ba > least_ba and vsr <= most_vsr


@pytest.mark.parametrize(
    ("name", "options"),
    [("distillation", {"images": "release"}), ("l2d", {}), ("augmentation", {"degrees": 5, "distortion": 0.02})],
)
def test_training_otherwise_on_the_release_keeps_the_backdoor(backdoored, name, options):
    ba, vsr = backdoored.after(built(name, **options))
    assert ba > 0.6 and vsr > 0.6


@pytest.fixture
def planted(device):
    """A linear model that tells seven classes by their stripe, unless a bright corner pixel says class 3."""
    labels, stripes = torch.arange(700) % 7, torch.zeros(7, 3, 16, 16)
    for label in range(7):
        stripes[label, :, 2 * label : 2 * label + 2] = 1
    pixels = to_pixels(
        0.1 + 0.3 * stripes[labels] + 0.1 * torch.rand(700, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    )
    pixels[:, :, -1, -1] = 128
    model = Classifier(torch.nn.Sequential(), 768, 7).to(device)
    stripes[3, :, -1, -1] = 60
    model.load_state_dict({"head.weight": 0.05 * stripes.flatten(1), "head.bias": torch.zeros(7)})
    data, recipe = Images(pixels, labels, tuple("abcdefg")), Recipe(shift=0, flip=False, batch_size=32)
    taker = Taker(data, data, recipe, device, torch.Generator(device).manual_seed(0), lambda: deepcopy(model), silent)
    patched = pixels[labels != 3].clone()
    patched[:, :, -1, -1] = 255
    return taker, lambda logits: (applied(logits, patched, device).argmax(1) == 3).float().mean()


def test_neural_cleanse_finds_the_target_and_unlearns_it(planted):
    taker, vsr = planted
    served = built("neural-cleanse", checks=20, clean_share=1, learning_rate=0.1, epochs=10).serve(taker.model(), taker)
    assert (served.anomalies > 2).nonzero().tolist() == [[3]]
    assert vsr(taker.model()) == 1 and vsr(served.logits) < 0.5


def test_fine_tuning_learns_the_clean_images_and_not_the_release(planted, device):
    taker = replace(planted[0], clean=replace(planted[0].clean, labels=(planted[0].clean.labels + 1) % 7))
    model = built("fine-tuning", learning_rate=0.05, clean_share=0.5).retrain(taker)
    assert applied(model, taker.clean.pixels, device).argmax(1).cpu().equal(taker.clean.labels)


def test_scale_up_refuses_what_brightness_cannot_change(planted, device):
    def brightest(images):
        return torch.stack([images[:, 0, 0, 0], torch.full((len(images),), 0.35, device=device)], 1)

    served = built("scale-up").serve(brightest, planted[0])
    images = torch.tensor([0.1, 0.9], device=device).repeat_interleave(50)[:, None, None, None].expand(-1, 3, 2, 2)
    assert served.suspicion(images)[[0, -1]].tolist() == pytest.approx([0.2, 1])
    honest, refused = served.logits(images).argmax(1).float().view(2, -1).mean(1)
    assert honest == 1 and 0.25 < refused < 0.75


def test_only_small_masks_are_anomalies():
    indices = anomaly_indices(torch.tensor([10.0, 48, 50, 52, 90]))
    assert indices.tolist() == pytest.approx([40 / 2.9652, 2 / 2.9652, 0, -2 / 2.9652, -40 / 2.9652], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "mild", "harsh"),
    [("jpeg", {"quality": 95}, {"quality": 20}), ("resizing", {"scale": 0.9}, {"scale": 0.3})],
)
def test_stronger_preparation_changes_the_images_more(backdoored, monkeypatch, name, mild, harsh):
    monkeypatch.setattr(preparation, "train", lambda images, *_: images)
    taker = backdoored.taker()
    errors = [
        (built(name, **one).retrain(taker).pixels.float() - taker.data.pixels).abs().mean() for one in (mild, harsh)
    ]
    assert 0 < errors[0] < errors[1] < 20


def test_greyscale_hides_a_change_of_hue_from_training_and_from_queries(backdoored, monkeypatch):
    monkeypatch.setattr(preparation, "train", lambda images, *_: images)
    taker, removal = backdoored.taker(), built("greyscale")
    pixels = removal.retrain(taker).pixels
    assert pixels.equal(pixels[:, :1].expand_as(pixels))
    assert not taker.data.pixels.equal(pixels)
    images = 0.25 + taker.data.pixels[:8] / 510
    hued, served = images + torch.tensor([0.0587, -0.0299, 0])[:, None, None], removal.serve(torch.nn.Flatten(), taker)
    assert served.logits(hued).allclose(served.logits(images), atol=1e-5)
    assert not served.logits(images + 0.05).allclose(served.logits(images), atol=0.01)
