import json
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch import nn

import protectkit
from protectkit import AuditResult, FSCLearner, InputError
from protectkit.data.loading import load_dataset
from protectkit.engine.networks import centred
from protectkit.engine.probing import Whitener
from protectkit.interfaces.progress import silent
from protectkit.obstruction.audit.finetuning import FineTuning, OthersOnly
from protectkit.obstruction.audit.roster import costly_attacks
from protectkit.obstruction.audit.subject import Subject
from protectkit.obstruction.audit.tasks import Material
from protectkit.obstruction.audit.tries import Try
from protectkit.obstruction.backbones import from_module
from protectkit.obstruction.settings import AuditOptions, ProtocolOptions
from protectkit.obstruction.split import split_dataset, without
from protectkit.report.audit_page import audit_page
from protectkit.report.audit_tables import headline
from tiny_models import save_clip, save_timm

PROBES = {"audit.extent": "probes"}


class Encoder(nn.Module):
    """A user's own module, with a last layer that can be tampered with."""

    def __init__(self, classifier, last=None):
        super().__init__()
        self.body, self.last = deepcopy(classifier.body).cpu(), nn.Linear(64, 64, bias=False)
        self.last.weight.data = torch.eye(64) if last is None else last

    def forward(self, images):
        return self.last(self.body(centred(images)).flatten(1))


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return split_dataset(load_dataset(None, tmp_path_factory.mktemp("data")), ProtocolOptions())


@pytest.fixture(scope="module")
def material(split, device):
    return Material(split, {3, 8}, AuditOptions(), 0, device)


def kind(result, name):
    return next(one for one in result.attacks if one.kind == name)


def test_unchanged_weights_lose_nothing(benign):
    result = protectkit.audit(benign, "digits", original=benign, restrict="3", options=PROBES)
    assert (result.drop_restricted, result.drop_other, result.worst.drop) == (0, 0, 0)
    assert result.tasks[0].restricted.original > 0.7 and "no measurable protection" in headline(result.tasks[0], "full")


def test_a_blanked_output_fools_the_frozen_learners_and_not_the_audit(benign):
    blanked, original = Encoder(benign, torch.zeros(64, 64)), Encoder(benign)
    before = deepcopy(blanked.state_dict()), torch.get_rng_state()
    result = protectkit.audit(blanked, "digits", original=original, restrict="0", options=PROBES)
    assert kind(result, "frozen learner").other.drop > 0.6 and abs(result.drop_restricted) < 0.1
    assert {one.merit for one in result.tries if one.name == "frozen learner, ridge"} > {0}  # It answers "0" to all.
    assert all(before[0][name].equal(one) for name, one in blanked.state_dict().items())
    assert torch.get_rng_state().equal(before[1])


def test_a_backbone_that_is_really_destroyed_falls_to_the_floor(benign, monkeypatch):
    # At this low effort, training from scratch would do no better than a constant answer.
    monkeypatch.setattr("protectkit.obstruction.audit.floor._EPOCHS", 150)
    destroyed = deepcopy(benign)
    for tensor in destroyed.state_dict().values():
        tensor.zero_()
    options = {"audit.shots": "5,1,500", "audit.effort": 0.2}
    result = protectkit.audit(destroyed, "digits", original=benign, restrict="3,8", preset="smoke", options=options)
    assert [(one.task, one.shots) for one in result.tasks] == [(t, n) for t in ("all", "restricted") for n in (5, 1)]
    first = result.tasks[0]
    assert first.on_obstructed == "from scratch" and first.restricted.obstructed == first.floor
    assert result.drop_restricted > first.restricted.margin and result.tasks[2].other is None
    kinds = {"Adam", "SGD", "LoRA", "fresh head", "all layers", "others only", "BatchNorm", "learner finetune"}
    assert kinds | {"meta-training", "probe", "ensemble"} <= {one.kind for one in result.tries}
    rates = [one.rate for one in result.tries if one.kind == "SGD"]
    assert max(rates) >= 999 * min(rates) and "text encoder" in result.skipped_learners["coop"]
    assert "Left out for lack of images: 500 shots" in audit_page(result)


def test_attacks_are_chosen_without_the_test_images(benign, arrays):
    def audited(labels):
        data = arrays | {"y_test": labels}
        return protectkit.audit(benign, data, original=benign, restrict="3", options=PROBES).tasks[0]

    true, shuffled = audited(arrays["y_test"]), audited(arrays["y_test"][::-1].copy())
    assert true.on_obstructed == shuffled.on_obstructed and true.other.obstructed > shuffled.other.obstructed + 0.5


def test_no_attacker_sees_the_owners_images_or_more_than_its_shots(split, material):
    for task in material.tasks:
        assert task.support.labels.bincount().tolist() == [task.shots] * len(task.support.classes)
        assert not set(task.other_shots.labels.tolist()) & {3, 8}
    assert len(without(split.owner, *material.parts)) == len(split.owner)
    assert {task.support.classes for task in material.tasks} == {tuple(range(10)), (3, 8)}


def test_whitening_undoes_ill_conditioning():
    rng = torch.Generator().manual_seed(0)
    features, mixing = torch.randn(500, 8, generator=rng), torch.randn(8, 8, generator=rng) * torch.logspace(-1, 1, 8)
    plain, mixed = (Whitener.fitted(one)(one, 1e-12) for one in (features, features @ mixing))
    assert (plain @ plain.T).allclose(mixed @ mixed.T, atol=0.02)


@pytest.mark.parametrize(
    "attack",
    [
        FineTuning(kind="", rate=3e-3),
        FineTuning(kind="", rate=0.03, optimizer="sgd"),
        FineTuning(kind="", rate=1e-2, weights="low rank"),
        FineTuning(kind="", rate=3e-3, weights="all", fresh_head=True),
        OthersOnly(kind="", rate=3e-3),
    ],
)
def test_each_tuning_repairs_damage_and_leaves_the_weights_as_they_were(attack, benign, material):
    damaged = deepcopy(benign)
    depth = 3 if isinstance(attack, OthersOnly) else 2  # Its probe alone makes up for two layers.
    for layer in [layer for layer in damaged.modules() if isinstance(layer, nn.Conv2d)][-depth:]:
        noise = torch.randn(layer.weight.shape, generator=torch.Generator().manual_seed(0))
        layer.weight.data[:] = layer.weight.std() * (noise.abs() - 0.5)
    subject, task = Subject(from_module(damaged), material, silent), material.tasks[2]

    def merit(rate):
        with subject.restored():
            return Try.made("", "", lambda: replace(attack, rate=rate).fit(subject, task), task, material).merit

    untuned = merit(1e-12)
    assert merit(attack.rate) > untuned + 0.03 and merit(1e-12) == untuned


def test_new_statistics_undo_what_was_hidden_in_batchnorm(benign, material):
    def logits(model):
        subject, task = Subject(from_module(model), material, silent), material.tasks[0]
        attack = costly_attacks(subject, [])[-1]
        return Try.made("", "", lambda: attack.fit(subject, task), task, material).logits[0]

    hidden = deepcopy(benign)
    next(layer for layer in hidden.modules() if isinstance(layer, nn.BatchNorm2d)).running_mean += 100
    assert logits(hidden).equal(logits(benign))


def test_a_registered_learner_joins_and_one_that_collapses_does_not_win(benign):
    for name, factor in {"plain": 1.0, "collapsing": torch.nan}.items():

        def adapt(self, backbone, support, factor=factor):
            means = support.targets.T @ backbone(support.images)
            return lambda images: factor * backbone(images) @ means.T

        protectkit.register(type(name, (FSCLearner,), {"name": name, "frozen": True, "adapt": adapt}))
    result = protectkit.audit(benign, "digits", original=benign, restrict="3", options=PROBES)
    names = {one.name for one in result.tries}
    assert "frozen learner, plain" in names and "frozen learner, collapsing" not in names


@pytest.mark.parametrize("save", [save_timm, save_clip])
def test_the_command_line_audits_what_obstruct_wrote(save, cli, small_npz, tmp_path):
    model, out, page = save(tmp_path / "model"), tmp_path / "out", tmp_path / "audit.html"
    made = protectkit.obstruct(small_npz, model, "3,4", out, preset="smoke", budget=0.49)
    words = ["audit", out, "--data", small_npz, "--preset", "smoke", "--set", "audit.extent=probes"]
    assert "as --original. They were ./model" in cli(*words).stderr
    shown = cli(*words, "--original", model, "--json", "--report", page)
    result, run = AuditResult.model_validate_json(shown.stdout), made.result.rows[0].runs[0]
    assert {"drop_restricted", "drop_other", "attacks"} <= json.loads(shown.stdout).keys()
    assert result.tasks[0] == run.audit and result.restricted_classes == ["3", "4"] and "Warning" not in shown.stderr
    assert len(run.unseen_classes) == 2 and result.unseen and max(one.layer or 0 for one in result.tries) > 2
    assert str(tmp_path) not in shown.stdout + page.read_text() and "data:image/png" in page.read_text()
    first = cli(*words, "--original", model).stdout.splitlines()[0]
    assert first.startswith("Under the strongest 5-shot attack") and "never trained on lose" in first
    assert run.audit_unseen == result.unseen


def test_class_names_stay_text_in_the_page(benign, arrays):
    data = arrays | {"classes": ["<script>x</script>", *"123456789"]}
    page = audit_page(protectkit.audit(benign, data, original=benign, restrict="<script>x</script>", options=PROBES))
    assert "<script>" not in page and "&lt;script&gt;x" in page


def test_bad_input_names_its_cause(benign, small_npz, tmp_path):
    usual = {"obstructed": benign, "data": small_npz, "original": benign, "restrict": "3"}
    for change, cause in [
        ({"obstructed": tmp_path / "missing"}, "does not exist"),
        ({"obstructed": small_npz}, "do not load into"),
        ({"obstructed": nn.Linear(2, 2)}, "do not load into"),
        ({"original": None}, "--original"),
        ({"restrict": ()}, "Give --restrict"),
        ({"report": tmp_path / "model.safetensors"}, "ends in .html"),
        ({"options": {"audit.shots": "50"}}, "the learner's share has only"),
        ({"options": {"coop.epochs": 2}}, "needs a backbone with a text encoder"),
    ]:
        with pytest.raises(InputError, match=cause):
            protectkit.audit(**usual | change)
