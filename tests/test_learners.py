import importlib.util
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC
from torch.nn import functional as F

import protectkit
from protectkit import FSCLearner, InputError, Shots, check_plugin, registry
from protectkit.engine.seeds import seeded_globally
from protectkit.obstruction.backbones import load_pretrained
from protectkit.obstruction.settings import BackboneOptions
from protectkit_clip.prompts import resampled_classes, resampled_templates
from protectkit_fewshot.svm import svm_weights
from tiny_models import save_clip

NAMES = ["apple", "maple_tree", "aquarium fish", "n01440764", "pickup_truck", "a {b}"]
needs_learn2learn = pytest.mark.skipif(not importlib.util.find_spec("learn2learn"), reason="learn2learn is an extra")


def built_in(kind):
    def needs(entry):
        reason = registry.unusable().get(entry.name, "")
        return [needs_learn2learn] * (entry.plugin == "learn2learn") + [pytest.mark.skip(reason)] * bool(reason)

    return [pytest.param(kind, name, marks=needs(entry), id=name) for name, entry in registry.entries(kind).items()]


@pytest.mark.parametrize(("kind", "name"), built_in("learners") + built_in("watermarks"))
def test_every_built_in_conforms(kind, name):
    assert check_plugin(registry.load(kind, name)) == []


def means(backbone, support):
    return F.normalize(support.targets.T @ backbone(support.images))


def tunes_in_secret(backbone, support):
    next(backbone.parameters()).data.mul_(2)
    return lambda images: backbone(images) @ means(backbone, support).T


@pytest.mark.parametrize(
    ("adapt", "problem"),
    [
        (lambda b, s: lambda x: b(x), "a column for each class"),
        (lambda b, s: lambda x: -b(x) @ means(b, s).T, "of an easy task right"),
        (lambda b, s: lambda x: (b(x) @ means(b, s).T).detach(), "no gradient"),
        (lambda b, s: lambda x: (b(x) - b(x).mean(0)) @ means(b, s).T, "other images in the batch"),
        (lambda b, s: lambda x: b(x) @ means(b, s).T / 0, "not finite"),
        (lambda b, s: s.images.add_(0.01).any() and (lambda x: b(x) @ means(b, s).T), "changed the support"),
        (tunes_in_secret, "declares `frozen`"),
        (lambda b, s: s.nothing, "raised AttributeError"),
    ],
)
def test_a_faulty_learner_is_told_its_fault(adapt, problem):
    faulty = type("Faulty", (FSCLearner,), {"name": "faulty", "frozen": True, "adapt": staticmethod(adapt)})
    assert problem in " ".join(check_plugin(faulty))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"transform": lambda self, secret, images: images.mul_(0.5)}, "changed its argument"),
        ({"transform": lambda self, secret, images: images * torch.rand_like(images)}, "depends on chance"),
        ({"clean_label": True}, "declares clean labels"),
        ({"verifiers": ("no-such-test",)}, "Unknown verifier"),
    ],
)
def test_a_faulty_watermark_is_told_its_fault(changes, problem):
    faulty = type("Faulty", (registry.load("watermarks", "badnets"),), changes)
    assert problem in " ".join(check_plugin(faulty))


def test_check_on_the_command_line(cli):
    protectkit.register(type("Bad", (FSCLearner,), {"name": "bad", "adapt": lambda self, backbone, _: backbone}))
    assert (cli("check", "protonet").exit_code, cli("check", "bad").exit_code, cli("check", "x").exit_code) == (0, 1, 2)


def test_the_example_conforms_and_registers_in_one_call(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples" / "custom_learner")
    from protectkit_nearest_mean.learner import NearestMean

    assert check_plugin(NearestMean) == []
    protectkit.register(NearestMean)
    assert protectkit.bench(obstructor="lto", learners="nearest-mean", preset="smoke", study="none").rows[0].runs


@given(st.integers(2, 6), st.integers(1, 5), st.sampled_from([0.1, 1, 10]), st.booleans(), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_the_svm_equals_liblinear(ways, shots, length, degenerate, seed):
    features = length * torch.randn(ways * shots + 3, 12, generator=torch.Generator().manual_seed(seed))
    labels = torch.arange(len(features)) % ways
    if degenerate:
        features[0], features[-1], features[-2] = 0, features[1], features[1]
    solver = LinearSVC(
        C=0.1, multi_class="crammer_singer", fit_intercept=False, tol=1e-9, max_iter=10**6, random_state=0
    )
    expected = torch.from_numpy(solver.fit(features.double(), labels).coef_.T).float()
    weights = svm_weights(features, F.one_hot(labels).float(), 0.1)
    found = weights if ways > 2 else weights[:, 1:] - weights[:, :1]
    assert (found - expected).norm() <= 5e-3 * expected.norm()


def test_a_large_svm_is_the_same_with_and_without_a_gradient():
    labels, rng = torch.arange(500) % 10, torch.Generator().manual_seed(0)
    features = (torch.randn(10, 40, generator=rng)[labels] + 2 * torch.randn(500, 40, generator=rng)).relu()
    plain, tracked = (
        svm_weights(features.requires_grad_(flag), F.one_hot(labels).float(), 0.1) for flag in (False, True)
    )
    assert tracked.requires_grad and (plain - tracked).norm() <= 0.02 * tracked.norm()


def test_the_svm_has_the_right_gradient():
    rng = torch.Generator().manual_seed(0)
    features, direction, probe = (torch.randn(shape, generator=rng) for shape in [(12, 8), (12, 8), (8, 3)])
    targets = F.one_hot(torch.arange(12) % 3).float()

    def value(features):
        return (svm_weights(features, targets, 0.1) * probe).sum()

    (gradient,) = torch.autograd.grad(value(features.requires_grad_()), features)
    difference = (value(features + 1e-3 * direction) - value(features - 1e-3 * direction)).item() / 2e-3
    assert (gradient * direction).sum().item() == pytest.approx(difference, rel=0.02)


@pytest.mark.parametrize("value", [0.0, 1.0, 1000.0])
def test_identical_features_do_not_break_the_svm(value):
    features = torch.full((10, 4), value, requires_grad=True)
    weights = svm_weights(features, F.one_hot(torch.arange(10) % 5).float(), 0.1)
    weights.square().sum().backward()
    assert weights.abs().max() < 1e-3 and features.grad.isfinite().all()


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    return load_pretrained(save_clip(tmp_path_factory.mktemp("clip") / "model"), BackboneOptions())


@pytest.fixture(scope="module", params=["tiny", "ViT-B-32-quickgelu"])
def text(request, tiny_clip):
    try:
        return (tiny_clip if request.param == "tiny" else load_pretrained(request.param, BackboneOptions())).text
    except InputError as error:
        pytest.skip(str(error))


@torch.no_grad()
def test_our_prompts_equal_the_models_own_text_encoder(text):
    def own(prompts):
        return text.model.encode_text(text.tokenize(prompts), normalize=True)

    prompts = ["a cat", "a cat", "a cat on a mat", "", "dogs " * 90]
    assert torch.allclose(text.embed(prompts), own(prompts), atol=1e-5)
    spoken = ["apple", "maple tree", "aquarium fish", "tench", "pickup truck", "a {b}"]
    expected = own([f"a photo of a {name}." for name in spoken])
    assert torch.allclose(text.classifier(NAMES), expected, atol=1e-5)
    context = text.model.token_embedding(text.tokenize(["a photo of a"])[0, 1:5])
    for count in (1, len(NAMES)):
        assert (text.classifier_in_context(context, NAMES[:count]) * expected[:count]).sum(1).min() > 0.999


def test_class_resampling_is_unbiased(tiny_clip):
    with seeded_globally(0):
        context, probe = torch.randn(4, 32, requires_grad=True), torch.randn(len(NAMES), 32)

        def mean_gradient(share, draws):
            rows = resampled_classes(tiny_clip.text, context, NAMES, 4, share)
            return sum(torch.autograd.grad((next(rows) * probe).sum(), context)[0] for _ in range(draws)) / draws

        exact = mean_gradient(1, 1)
        assert (mean_gradient(0.5, 200) - exact).norm() < 0.2 * exact.norm() < (mean_gradient(0.5, 1) - exact).norm()


def test_a_template_lasts_four_steps(tiny_clip):
    task = Shots(torch.zeros(2, 3, 32, 32), torch.arange(2), (0, 1), ("cat", "dog"))
    with seeded_globally(0):
        rows = resampled_templates(tiny_clip.text, task, 4)
        values = [next(rows).sum().item() for _ in range(40)]
    assert len(set(values)) > 3 and all(len(set(values[start : start + 4])) == 1 for start in range(0, 40, 4))


@pytest.mark.parametrize("name", ["ce", "coop", "tip-adapter"])
def test_clip_learners_learn_and_tune_the_image_encoder(name, tiny_clip, digits):
    images = digits[0].first_of_each_class(1)[:4]
    support = Shots(images.pixels / 255, images.labels, (0, 1, 2, 3), tuple("0123"))
    backbone = tiny_clip.backbone(2, torch.device("cpu"))
    learner = registry.load("learners", name)().scaled(rate=3000, time=4)
    with backbone.restored(), seeded_globally(0):
        before = backbone(support.images)
        assert learner.adapt(backbone, support)(support.images).argmax(1).equal(support.labels)
        assert not backbone(support.images).allclose(before, atol=0.01)


def test_without_learn2learn_the_message_has_the_command_that_ci_runs(monkeypatch, cli):
    monkeypatch.setitem(sys.modules, "learn2learn", None)
    monkeypatch.delitem(sys.modules, "protectkit_learn2learn.learners", raising=False)
    monkeypatch.delattr("protectkit_learn2learn.learners", raising=False)
    result = cli("bench", "--obstructor", "lto", "--learners", "maml")
    command = result.stderr.strip().rpartition("&& ")[2]
    assert result.exit_code == 2 and command.startswith("pip install --no-deps learn2learn")
    assert command in (Path(__file__).parents[1] / ".ci" / "run").read_text()
    assert cli("list", "--options").exit_code == 0


@needs_learn2learn
def test_learn2learn_learners_and_a_users_own_run_in_both_loops():
    import learn2learn

    from protectkit_learn2learn.learners import Learn2LearnLearner

    @protectkit.register
    class Own(Learn2LearnLearner):
        name = "own"

        def wrap(self, model):
            return learn2learn.algorithms.MAML(model, lr=0.2, first_order=False)

    result = protectkit.bench(
        obstructor="lto", learners="maml,anil,meta-sgd,own", restrict="0_and_1", preset="smoke", study="none"
    )
    for row in result.rows:
        assert row.original_other > 0.5 and len(row.runs[0].curve) > 1, row.learner
