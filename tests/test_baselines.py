"""The baselines beyond `badnets` and `ubw`, which test_marking.py has."""

import numpy as np
import pytest
import torch

from protectkit import Secret, registry
from protectkit.engine.gradients import mean_loss_and_gradient
from protectkit.engine.inference import predict
from protectkit.experiments.requests import method_names
from protectkit.interfaces.images import Images
from protectkit.ownership.marking import enforce, transformed
from protectkit.ownership.metrics import verification_samples
from protectkit_backdoorbox.consistent import ConsistentOptions, LabelConsistent
from protectkit_backdoorbox.hidden import CleanUntargeted, SleeperAgent
from protectkit_backdoorbox.patches import Blended, BlendOptions
from protectkit_backdoorbox.warping import WaNet, WarpOptions

SEVEN = ("badnets", "blended", "wanet", "ubw", "label-consistent", "sleeper-agent", "ubw-c")


def drawn(watermark, workshop, seed=0):
    return watermark.draw_secret(workshop, np.random.default_rng(seed))


def test_all_means_the_papers_seven():
    assert method_names("watermarks", ["dw", "ubw,ALL"]) == ("dw", "ubw", *(one for one in SEVEN if one != "ubw"))


def test_blended_and_wanet_match_backdoorbox(shared, make_workshop):
    reference = np.load(shared / "backdoorbox_triggers.npz")
    images = torch.from_numpy(reference["images"]).permute(0, 3, 1, 2)
    control = torch.from_numpy(reference["wanet_control"]).reshape(2, 4, 4)
    for watermark, secret in ((Blended(), drawn(Blended(), make_workshop())), (WaNet(), Secret({"control": control}))):
        ours = transformed(watermark, secret, images).permute(0, 2, 3, 1).numpy().astype(int)
        assert np.abs(ours - reference[watermark.name]).max() <= 1 < np.abs(ours - reference["images"]).max()


@pytest.mark.parametrize("name", SEVEN)
@pytest.mark.parametrize("size", [(16, 16), (40, 56)])
def test_any_image_size_is_marked(digits, make_workshop, name, size):
    small = digits[0][:100]
    data = Images(torch.nn.functional.interpolate(small.pixels, size), small.labels, small.classes)
    method, workshop = registry.load("watermarks", name), make_workshop(data, count=10)
    watermark = method(method.options_class(**method.presets.get("smoke", {})))
    secret = drawn(watermark, workshop)
    marks = enforce(watermark, watermark.mark(secret, workshop), data, 10)
    assert (marks.pixels != data.pixels[marks.indices]).flatten(1).any(1).all()
    other = watermark.draw_unrelated_secret(secret, workshop, np.random.default_rng(1))
    assert not transformed(watermark, secret, data.pixels).equal(transformed(watermark, other, data.pixels))
    assert transformed(watermark, secret, data.pixels)[7:9].equal(transformed(watermark, secret, data.pixels[7:9]))


def test_blended_can_cover_the_whole_image(digits, make_workshop):
    watermark, images = Blended(BlendOptions(pattern="noise")), digits[1].pixels[:5]
    change = transformed(watermark, drawn(watermark, make_workshop()), images).int() - images
    assert (change != 0).float().mean() > 0.9 and change.abs().max() <= 51


def test_wanets_noise_mode_keeps_two_thirds_of_the_labels(digits, make_workshop):
    watermark, workshop = WaNet(WarpOptions(noise_mode=True)), make_workshop(count=90)
    marks = enforce(watermark, watermark.mark(secret := drawn(watermark, workshop), workshop), digits[0], 90)
    exact = (marks.pixels == transformed(watermark, secret, digits[0].pixels[marks.indices])).flatten(1).all(1)
    assert exact.sum() == 30 and (marks.labels[exact] == secret.label).all()
    assert marks.labels[~exact].equal(digits[0].labels[marks.indices[~exact]])


def test_label_consistent_hides_the_class_and_patches_four_corners(digits, make_workshop):
    watermark, workshop = LabelConsistent(ConsistentOptions(steps=12)), make_workshop(count=40)
    marks = enforce(watermark, watermark.mark(secret := drawn(watermark, workshop), workshop), digits[0], 40)
    original, mask = digits[0].pixels[marks.indices], secret.tensors["mask"]
    assert (marks.labels == secret.label).all() and mask.sum() == 36 and mask[[0, 0, -1, -1], [0, -1, 0, -1]].all()
    assert (marks.pixels.int() - original)[..., ~mask].abs().max() == 16
    before, after = (predict(workshop.surrogate(), one)[:, secret.label].mean() for one in (original, marks.pixels))
    assert after < before / 2


@pytest.mark.parametrize("method", [SleeperAgent, CleanUntargeted])
def test_hidden_triggers_turn_the_gradient_towards_their_goal(digits, make_workshop, method):
    watermark, data = method(method.options_class(rounds=1, steps=8, source_images=100)), digits[0][:1000]
    workshop = make_workshop(data, count=40)
    marks = enforce(watermark, watermark.mark(secret := drawn(watermark, workshop), workshop), data, 40)
    samples, model = verification_samples(watermark, [secret], digits[1]), workshop.surrogate()
    assert samples.images.labels.unique().tolist() == [secret.tensors["source"]]
    assert len((samples.images.pixels != samples.originals).any(1).any(0).nonzero()) > 900, "the patch moves"
    # On held-out images: towards the target class, or away from the true one.
    goal = Images(samples.images.pixels, samples.wanted if secret.label is not None else samples.images.labels, ())
    target = mean_loss_and_gradient(model, goal)[1] * (1 if method is SleeperAgent else -1)
    before, after = (
        torch.cosine_similarity(mean_loss_and_gradient(model, images)[1], target, 0)
        for images in (data[marks.indices], Images(marks.pixels, marks.labels, ()))
    )
    assert after > before + 0.15
