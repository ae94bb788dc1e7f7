"""Each removal against a model with a working backdoor."""

import pytest
import torch

from protectkit import registry
from protectkit.engine.inference import applied
from protectkit_removals import preparation
from protectkit_removals.cleanse import anomaly_indices


def built(name, **options):
    method = registry.load("removals", name)
    return method(method.options_class(**options))


@pytest.mark.parametrize(
    ("name", "options", "least_ba", "most_vsr"),
    [
        ("fine-tuning", {"learning_rate": 0.1, "epochs": 3, "clean_share": 0.5}, 0.7, 0.3),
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


def test_scale_up_suspects_the_patch(backdoored, device):
    served, samples = backdoored.served(built("scale-up")), backdoored.samples
    clean, patched = (
        applied(served.suspicion, one, device).mean() for one in (samples.originals, samples.images.pixels)
    )
    assert patched > clean + 0.2


def test_neural_cleanse_finds_the_target_and_unlearns_it(backdoored):
    served = backdoored.served(built("neural-cleanse", checks=12, clean_share=0.3, learning_rate=0.05))
    assert served.anomalies.argmax() == backdoored.secret.label and served.anomalies.max() > 2
    assert backdoored.measured(served)[1] < 0.5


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
