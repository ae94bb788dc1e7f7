import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import protectkit
from protectkit import FSCLearner, InputError, Obstructor, registry
from protectkit.engine.networks import centred
from tiny_models import save_clip, save_timm

BRIEF = {"protocol.meta_episodes": 5, "protocol.episodes": 40, "lto.steps": 40, "lto.learning_rate": 0.03}


class Plain(nn.Module):
    """A user's own module, of which protectkit knows nothing."""

    def __init__(self, classifier):
        super().__init__()
        self.body = deepcopy(classifier.body).cpu()

    def forward(self, images):
        return self.body(centred(images))


def nearest_mean_accuracy(model, digits, classes):
    """Measured without protectkit, on images that it never saw."""
    support, test = digits[1][:300], digits[1][300:]
    with torch.no_grad():
        features = [
            nn.functional.normalize(model.cpu().eval()(part.pixels / 255).flatten(1)) for part in (support, test)
        ]
    means = torch.stack([features[0][support.labels == label][:5].mean(0) for label in range(10)])
    right = (features[1] @ nn.functional.normalize(means).T).argmax(1) == test.labels
    return right[torch.isin(test.labels, torch.tensor(classes))].float().mean().item()


def test_an_obstructed_module_fails_on_the_restricted_class_alone(benign, digits, tmp_path):
    module, state = Plain(benign).train(), torch.get_rng_state()
    before = deepcopy(module.state_dict())
    arguments = {"obstructor": "lto", "protocol": "clip", "options": BRIEF | {"protocol.held_out": 0}}
    obstructed = protectkit.obstruct("digits", module, "3", tmp_path / "out", **arguments)
    assert module.training and all(before[name].equal(one) for name, one in module.state_dict().items())
    assert torch.get_rng_state().equal(state) and not any((tmp_path / "cache" / "unfinished").iterdir())

    (run,) = obstructed.result.rows[0].runs
    chosen = next(point for point in run.curve if point.position == run.position)
    assert run.curve[0].validation_other - chosen.validation_other <= 0.02 + 1e-9
    assert nearest_mean_accuracy(module, digits, [3]) - nearest_mean_accuracy(obstructed.model, digits, [3]) > 0.2
    others = [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert (
        nearest_mean_accuracy(module, digits, others) - nearest_mean_accuracy(obstructed.model, digits, others) < 0.05
    )

    module.load_state_dict(load_file(tmp_path / "out" / "model.safetensors"))
    assert module(images := digits[1].pixels[:4] / 255).equal(obstructed.model(images))


@pytest.mark.parametrize("obstructor", ["lto", "durable"])
def test_a_killed_run_resumes_to_the_same_weights(obstructor, benign, small_npz, tmp_path, monkeypatch):
    method = registry.load("obstructors", obstructor)
    real, started, kill = method.obstruct, [], [1]

    def obstruct(self, backbone, job, round_number):
        started.append(round_number)
        if round_number in kill:
            raise KeyboardInterrupt
        real(self, backbone, job, round_number)

    def run(name):
        arguments = {"obstructor": obstructor, "options": {f"{obstructor}.rounds": 2}}
        protectkit.obstruct(small_npz, benign, "3", tmp_path / name, preset="smoke", budget=0.49, **arguments)
        return load_file(tmp_path / name / "model.safetensors")

    monkeypatch.setattr(method, "obstruct", obstruct)
    with pytest.raises(KeyboardInterrupt):
        run("resumed")
    assert not (tmp_path / "resumed").exists()
    kill.clear()
    resumed = run("resumed")
    assert started == [0, 1, 1]
    assert all(resumed[name].equal(tensor) for name, tensor in run("unbroken").items())


@pytest.mark.parametrize(("clip", "learner"), [(False, "protonet"), (False, "finetune"), (True, "ce")])
def test_each_obstructor_takes_steps_of_its_own(clip, learner, benign, small_npz, tmp_path):
    backbone = save_clip(tmp_path / "clip") if clip else benign

    def weights(obstructor, learners):
        options = {"ce.learning_rate": 1e-3} if clip else {}
        arguments = {"obstructor": obstructor, "learners": learners, "options": options}
        model = protectkit.obstruct(small_npz, backbone, "3", preset="smoke", budget=0.49, **arguments).model
        return torch.cat([weight.detach().flatten() for weight in model.parameters()])

    found = [weights(name, learner) for name in ("lto", "no-f", "only-r", "ssd")] + [weights("lto", f"{learner},ridge")]
    assert all(not one.allclose(other, atol=1e-5) for index, one in enumerate(found) for other in found[:index])


def test_the_papers_update_is_its_formula(benign, digits):
    from protectkit.interfaces.obstruction import Job
    from protectkit.interfaces.progress import silent
    from protectkit.obstruction.backbones import from_module
    from protectkit.obstruction.tasks import Pool

    cpu = torch.device("cpu")
    backbone, task = from_module(benign).backbone(1, cpu), Pool(digits[0], cpu).episode([3, 5, 7], 4, 2)
    learner, lto = registry.load("learners", "protonet"), registry.load("obstructors", "lto")
    learner, before = learner(learner.options_class(scale=1e4)), backbone.weights()
    losses, restricted = task.query.losses(learner.adapt(backbone, task.support)), task.query.labels == 0
    rising, falling = (
        torch.autograd.grad(losses[part].mean(), backbone.parameters(), retain_graph=True)
        for part in (restricted, ~restricted)
    )
    options = lto.options_class(update="paper", steps=1, tasks=2, learning_rate=0.01)
    lto(options).obstruct(backbone, Job(frozenset({3}), digits[0], lambda: task, [learner], before, silent), 0)
    for (name, weight), up, down in zip(backbone.named_parameters(), rising, falling, strict=True):
        assert weight.allclose(before[name] + 0.01 * (up.clamp(-1, 1) - down), atol=1e-5)


def test_the_command_line(cli, small_npz, tmp_path):
    (tmp_path / "restricted.txt").write_text("# Why\n3\n\n4\n")
    words = ["obstruct", small_npz, "--backbone", save_timm(tmp_path / "model"), "--out", tmp_path / "out"]
    words += ["--restrict", tmp_path / "restricted.txt", "--preset", "smoke", "--budget", "0.4"]
    result = cli(*words)
    assert result.exit_code == 0 and "DropRatio@40" in result.stdout and result.stdout.startswith("Under the strongest")
    stored = (tmp_path / "out" / "results.json").read_text()
    assert json.loads(stored)["rows"][0]["runs"][0]["restricted_classes"] == ["3", "4"] and str(tmp_path) not in stored
    again = cli(*words)
    assert again.exit_code == 2 and "already exists" in again.stderr
    assert (tmp_path / "out" / "results.json").read_text() == stored


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--restrict", "thirty"], "Unknown class 'thirty'"),
        (["--restrict", "0,1,2,3,4,5,6,7,8,9"], "restricts every class"),
        (["--restrict", "0,1,2,3,4,5,6,7"], "needs 3 classes that are not restricted"),
        (["--restrict", "missing.txt"], "missing.txt does not exist"),
        (["--restrict", "3", "--learners", "coop"], "'coop' needs a backbone with a text encoder"),
        (["--restrict", "3", "--set", "protocol.shots=60"], "training images. With 60 shots it needs"),
        (["--restrict", "3", "--set", "ridge.penalty=1"], "'ridge', which is not in use"),
        (["--restrict", "3", "--budget", "2"], "budget=2"),
        (
            ["--restrict", "3", "--obstructor", "lto", "--learners", "ridge", "--set", "lto.learning_rate=1e38"],
            "finite",
        ),
    ],
)
def test_bad_input_is_one_message_and_no_weights(words, cause, cli, small_npz, tmp_path):
    model = save_timm(tmp_path / "model")
    result = cli("obstruct", small_npz, "--backbone", model, "--out", tmp_path / "out", "--preset", "smoke", *words)
    assert result.exit_code == 2 and cause in result.stderr.splitlines()[-1] and not result.stdout
    assert list(tmp_path.rglob("*.safetensors")) == [model / "model.safetensors"]


def test_a_class_with_too_few_images_is_named(arrays, benign, tmp_path):
    kept = (arrays["y_train"] != 6) | (np.cumsum(arrays["y_train"] == 6) <= 3)
    np.savez(tmp_path / "few.npz", **arrays | {name: arrays[name][kept] for name in ("x_train", "y_train")})
    with pytest.raises(InputError, match="The class '6' has 3 training images"):
        protectkit.obstruct(tmp_path / "few.npz", benign, "3")


def test_a_collapsed_learner_is_not_taken_for_protection(benign, small_npz):
    @protectkit.register
    class Collapsing(FSCLearner):
        name = "collapsing"

        def adapt(self, backbone, support):
            return lambda images: backbone(images)[:, : len(support.classes)] * torch.nan

    with pytest.raises(InputError, match="finite"):
        protectkit.obstruct(small_npz, benign, "3", learners="collapsing", preset="smoke")


def test_weights_beyond_the_budget_are_never_written(benign, small_npz, tmp_path):
    @protectkit.register
    class Wrecking(Obstructor):
        name, rounds = "wrecking", 1

        def obstruct(self, backbone, job, round_number):
            for weight in backbone.parameters():
                weight.data.normal_(0, 1e4)

    with pytest.raises(InputError, match="more than the budget"):
        protectkit.obstruct(small_npz, benign, "3", tmp_path / "out", obstructor="wrecking", preset="smoke")
    assert not (tmp_path / "out").exists()
