"""Most of these run BackdoorBox's own code, and skip without a checkout in BACKDOORBOX_PATH."""

import json
import os
import random

import numpy as np
import pytest
import torch
from torchvision.datasets import DatasetFolder

import protectkit
from protectkit import registry
from protectkit.engine.networks import build_network
from protectkit.ownership.marking import enforce, transformed
from protectkit_backdoorbox.bridge import obstacle
from protectkit_backdoorbox.bridge.datasets import dataset_folder
from protectkit_backdoorbox.bridge.loading import contained, load, schedule

real = pytest.mark.skipif(bool(obstacle("attacks.base")), reason=str(obstacle("attacks.base")))


@pytest.mark.parametrize(("path", "reason"), [("", "Set BACKDOORBOX_PATH"), (".", "no checkout of BackdoorBox")])
def test_list_and_bench_say_why_the_bridge_is_not_usable(cli, monkeypatch, path, reason):
    monkeypatch.setenv("BACKDOORBOX_PATH", path)
    usable, _, others = cli("list").stdout.partition("Not usable")
    assert "backdoorbox:" not in usable and "backdoorbox:Refool" in others and reason in others
    listed = {one["name"]: one["unusable"] for one in json.loads(cli("list", "--json").stdout)["removals"]}
    assert reason in listed["backdoorbox:Pruning"] and listed["pruning"] is None
    run = cli("bench", "--watermark", "backdoorbox:BadNets")
    assert run.exit_code == 2 and reason in run.stderr


def test_a_release_becomes_the_type_that_backdoorbox_accepts(arrays, tmp_path):
    with pytest.raises(protectkit.InputError, match="no test image of '0'"):
        dataset_folder(arrays | {"y_test": arrays["y_test"].clip(min=1)}, tmp_path / "test", "test")
    folder, order = dataset_folder(arrays, tmp_path / "test", "test"), arrays["y_test"].argsort(kind="stable")
    assert type(folder) is DatasetFolder and [label for _, label in folder] == arrays["y_test"][order].tolist()
    pixels = torch.stack([image for image, _ in folder]).mul(255).round().permute(0, 2, 3, 1)
    assert np.array_equal(pixels, arrays["x_test"][order])
    with pytest.raises(protectkit.InputError, match="already exists"):
        dataset_folder(arrays, tmp_path / "test")


@real
@pytest.mark.parametrize("name", ["BadNets", "Blended", "WaNet", "LabelConsistent", "Refool", "BATT"])
def test_its_attacks_conform_and_leave_the_caller_alone(name, capsys):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), dict(os.environ)

    method = registry.load("watermarks", f"backdoorbox:{name}")
    import cv2  # noqa: F401  It sets variables of its own.

    before = states()
    assert protectkit.check_plugin(method) == []
    assert states() == before and capsys.readouterr() == ("", "")


@real
@pytest.mark.parametrize("name", ["BadNets", "Blended", "WaNet", "Label-Consistent"])
def test_its_marks_are_ours(digits, make_workshop, name):
    methods = [registry.load("watermarks", one) for one in (name, f"backdoorbox:{name.replace('-', '')}")]
    ours, theirs = (one(one.options_class(**one.presets.get("smoke", {}))) for one in methods)
    secret, images = ours.draw_secret(make_workshop(), np.random.default_rng(0)), digits[1].pixels[:20]
    assert (transformed(ours, secret, images).int() - transformed(theirs, secret, images)).abs().max() <= 1
    first, second = (enforce(one, one.mark(secret, make_workshop()), digits[0], 50) for one in (ours, theirs))
    assert first.indices.equal(second.indices) and first.labels.equal(second.labels)
    assert ((first.pixels.int() - second.pixels).abs() <= 1).float().mean() > 0.85, "PGD's signs differ in bf16"


@real
@pytest.mark.parametrize(
    ("name", "options", "most_ba", "most_vsr"),
    [
        ("FineTuning", {"lr": 0.2}, 1, 0.5),
        ("Pruning", {"prune_rate": 1}, 0.2, 1),
        ("ShrinkPad", {}, 1, 0.8),
        ("SCALE_UP", {}, 1, 0.5),
    ],
)
def test_its_defenses_act_on_our_models(backdoored, name, options, most_ba, most_vsr):
    method = registry.load("removals", f"backdoorbox:{name}")
    ba, vsr = backdoored.after(method(method.options_class(**options)))
    assert 0 < ba <= most_ba and vsr <= most_vsr


@real
def test_the_bench_takes_both(small_npz):
    result = protectkit.bench(
        "backdoorbox:badnets", data=small_npz, preset="smoke", study="backdoorbox:scale_up,backdoorbox:finetuning"
    )
    assert [study.name for study in result.studies] == ["backdoorbox:SCALE_UP", "backdoorbox:FineTuning"]
    assert 0 <= result.studies[0].points[1].figures["auroc"] <= 1


@real
def test_a_model_that_it_trains_on_our_release_is_accused(owner, tmp_path):
    release = dataset_folder(owner.release.data, tmp_path / "release")
    with contained() as folder:
        torch.manual_seed(0)
        body = build_network("plain", 10, 0).body
        plan = schedule(torch.device("cpu"), benign_training=True, lr=0.05, momentum=0.9, weight_decay=0, gamma=1)
        plan |= dict.fromkeys(["log_iteration_interval", "test_epoch_interval", "save_epoch_interval"], 10**9)
        plan |= {"schedule": [], "epochs": 3, "save_dir": str(folder), "experiment_name": "log"}
        model = torch.nn.Sequential(body, torch.nn.Flatten(), torch.nn.Linear(96, 10))
        load("attacks.BadNets").BadNets(
            release, release, model, torch.nn.CrossEntropyLoss(), 0, 0, torch.zeros(32, 32), torch.zeros(32, 32)
        ).train(plan)
    assert protectkit.verify(model, owner.key).verdict == "trained-on-data"


@real
@pytest.mark.parametrize("arch", ["ResNet-18", "vgg16-bn"])
def test_its_checkpoints_load_as_suspects(owner, tmp_path, arch):
    model = load("models.resnet").ResNet(18) if arch == "ResNet-18" else load("models.vgg").vgg16_bn()
    torch.save(model.state_dict(), tmp_path / "ckpt_epoch_1.pth")
    asked = {"key": owner.key, "max_queries": 40, "device": "cpu"}
    loaded = protectkit.verify(tmp_path / "ckpt_epoch_1.pth", arch=f"backdoorbox:{arch}", **asked)
    assert loaded.delta_p == pytest.approx(protectkit.verify(model, **asked).delta_p) and loaded.delta_p != 0
