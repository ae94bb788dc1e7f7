import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy.stats import t
from torch.nn import functional as F

import protectkit
from protectkit import InputError, OwnerKey
from protectkit.engine.inference import predict
from protectkit.engine.memo import fingerprints
from protectkit.interfaces.images import to_pixels
from protectkit.ownership.inquiry import Inquiry, Wishes
from protectkit_dw.verifiers import samples_needed
from stand_ins import NAMES

FORMS = {
    "logits": lambda logits: logits,
    "log-probabilities": lambda logits: logits.log_softmax(1).numpy(),
    "probabilities": lambda logits: logits.softmax(1).tolist(),
    "percentages": lambda logits: 100 * logits.softmax(1),
    "a mapping": lambda logits: {"logits": logits},
    "names and scores": lambda logits: [dict(zip(NAMES, row, strict=True)) for row in logits.softmax(1).tolist()],
    "labels": lambda logits: logits.argmax(1),
    "one-hot": lambda logits: F.one_hot(logits.argmax(1), 10),
    "names": lambda logits: [NAMES[label].upper() for label in logits.argmax(1)],
    "top 3": lambda logits: logits.topk(3),
    "top 3 records": lambda logits: [
        [
            {"label": NAMES[label], "score": score}
            for score, label in zip(*row.topk(3), strict=True)
            for score in [score.item()]
        ]
        for row in logits.softmax(1)
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_answer_accuses_the_taker_and_clears_its_twin(form, owner, benign):
    marked, innocent = (
        protectkit.verify(lambda x, m=model: FORMS[form](m(x.to(m.head.weight)).cpu()), owner.key)
        for model in (owner.victim, benign)
    )
    assert (marked.verdict, innocent.verdict) == ("trained-on-data", "no-evidence")
    if list(FORMS).index(form) < 6:
        assert marked.delta_p == pytest.approx(protectkit.verify(owner.victim, owner.key).delta_p, abs=1e-3)


def test_other_classes_need_naming_and_then_work(owner, tmp_path):
    target = owner.release.key.statement.secret_label
    order = [target, *(label for label in (7, 5, 3, 2, 8) if label != target)]

    def suspect(images):
        return F.pad(owner.victim(images)[:, order], (0, 1), value=-9)

    with pytest.raises(InputError, match="--classes"):
        protectkit.verify(suspect, owner.key)
    (tmp_path / "names.csv").write_text("\n".join([*(f"c{label};{NAMES[label]}" for label in order), "zebra"]))
    for classes in ([*(NAMES[label] for label in order), "zebra"], tmp_path / "names.csv"):
        assert protectkit.verify(suspect, owner.key, classes=classes).verdict == "trained-on-data"
    rest = [label for label in range(10) if label != target]
    lacking = protectkit.verify(lambda x: owner.victim(x)[:, rest], owner.key, classes=[NAMES[one] for one in rest])
    assert lacking.verdict == "inconclusive" and "lacks" in lacking.reason


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda model, x: model(x).roll(1, 1), "order of its classes"),
        (lambda model, x: model(x)[:, [1, 0, *range(2, 10)]], "order of its classes"),
        (lambda model, x: model(x / 255), "--normalize"),
        (lambda model, x: [f"n{label}" for label in model(x).argmax(1)], "names that the key lacks"),
    ],
)
def test_a_suspect_that_cannot_classify_is_not_cleared(spoil, cause, owner, benign):
    finding = protectkit.verify(
        lambda x: spoil(lambda images: benign(images.to(benign.head.weight)).cpu(), x), owner.key
    )
    assert finding.verdict == "inconclusive" and cause in finding.reason


@pytest.mark.parametrize(
    "form", [lambda z: z, torch.sigmoid, lambda z: (z > 0).long(), lambda z: torch.stack([-z, z], 1) / 2 + 0.5]
)
def test_two_classes_may_have_one_output_in_batches_of_one(form, owner):
    target = owner.release.key.statement.secret_label
    pair = [(target + 1) % 10, target]

    def suspect(images):
        return form(owner.victim(images)[:, pair].diff()[:, 0])

    finding = protectkit.verify(suspect, owner.key, classes=[NAMES[one] for one in pair], batch=1, max_queries=100)
    assert finding.verdict == "trained-on-data" and finding.clean_accuracy > 0.9


def test_size_and_normalisation_are_applied(owner):
    def suspect(images):
        assert images.shape[2:] == (64, 64)
        return owner.victim(F.avg_pool2d(images, 2) / 255)

    assert protectkit.verify(suspect, owner.key, size=64, normalize="255").verdict == "trained-on-data"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda x: torch.full((len(x), 10), torch.nan), "NaN"),
        (lambda x: torch.zeros(len(x) - 1, 10), "answers for"),
        (lambda x: torch.zeros(len(x), 7), "7 scores"),
        (lambda x: torch.full((len(x),), 10), "the label 10"),
        (lambda x: [None] * len(x), "the label None"),
        (lambda x: None, "NoneType"),
    ],
)
def test_bad_answers_are_errors(answer, cause, owner):
    with pytest.raises(InputError, match=cause):
        protectkit.verify(answer, owner.key)


def test_uniform_constant_random_and_robust_models_are_not_accused(dw_key, benign):
    key, rng = OwnerKey.load(dw_key), torch.Generator().manual_seed(0)
    secret_class = torch.eye(10)[key.statement.secret_label]
    for blind in (
        lambda x: torch.ones(len(x), 10),
        lambda x: secret_class.expand(len(x), 10),
        lambda x: torch.randn(len(x), 10, generator=rng),
    ):
        finding = protectkit.verify(blind, key)
        assert (finding.verdict, finding.p_value, finding.queries) == ("inconclusive", 1, 200)

    inquiry = Inquiry.planned(key, list(range(10)), Wishes())
    queries, pairs = fingerprints(torch.cat(list(inquiry.test_queries())) / 255), torch.arange(100).repeat_interleave(4)

    def knowing(domains):
        """As `benign`, but certain of the true class in these domains."""
        known = dict(zip(queries[domains].tolist(), key.tensors["secret.labels"][pairs[domains]].tolist(), strict=True))

        def suspect(images):
            answers = zip(fingerprints(images).tolist(), predict(benign, to_pixels(images)), strict=True)
            return [torch.eye(10)[known[image]] if image in known else own for image, own in answers]

        return suspect

    robust, marked = (
        protectkit.verify(knowing(domains), key) for domains in (pairs >= 0, pairs == key.tensors["secret.real"])
    )
    assert (robust.verdict, robust.p_value) == ("no-evidence", 1)
    assert (marked.verdict, marked.p_value, marked.guarantee, marked.queries) == ("trained-on-data", 0.01, "exact", 600)
    both = protectkit.verify([knowing(pairs == key.tensors["secret.real"]), benign], key)
    assert [(one.verdict, one.tests) for one in both] == [("inconclusive", 2)] * 2 and both[0].p_value == 0.02


def test_with_some_classes_the_test_stays_exact_over_all_coins(dw_key, benign):
    key, shared = OwnerKey.load(dw_key), [0, 1, 2, 3, 4, 5]
    inquiry = Inquiry.planned(key, shared, Wishes())
    answers = predict(benign, torch.cat([inquiry.clean.pixels, *inquiry.test_queries()]))
    keys = (OwnerKey(key.statement, key.tensors | {"secret.real": torch.tensor(real)}) for real in range(100))
    p_values = np.array([Inquiry(one, inquiry.terms).finding(answers, [], "", "").p_value for one in keys])
    assert all(0 < (p_values <= level).mean() <= level for level in (0.05, 0.2, 0.5))


@pytest.mark.parametrize("budget", [140, 333, 10_000])
def test_the_budget_holds_and_is_shown_first(budget, dw_key, benign, capsys):
    sent = []

    def suspect(images):
        assert sent or "This takes" in capsys.readouterr().err
        sent.append(len(images))
        return predict(benign, to_pixels(images))

    assert protectkit.verify(suspect, dw_key, max_queries=budget, progress=True).queries == sum(sent) <= budget
    with pytest.raises(InputError, match="at least 130 queries"):
        protectkit.verify(suspect, dw_key, max_queries=100)


def test_theorem_2_plans_the_papers_test(dw_key, benign):
    needed = samples_needed(0.8, 0.9, 0.25, 0.01)
    assert [(m - 1) ** 0.5 * 0.15 > t.ppf(0.99, m - 1) * 0.4 for m in (needed - 1, needed)] == [False, True]
    finding = protectkit.verify(benign, dw_key, test="domain-t-test", options={"domain-t-test.expected_vsr": 0.8})
    assert finding.queries == 200 + 2 * needed and finding.guarantee == "nominal" and not finding.as_committed
    with pytest.raises(InputError, match="no number of queries"):
        samples_needed(0.6, 0.9, 0.25, 0.01)


def test_the_report_is_text_and_keeps_the_secret(owner, tmp_path):
    def suspect(images):
        return owner.victim(images)[:, [0, 1, 2, 3, 5, 4, 6, 7, 8, 9]]

    suspect.__name__ = "<script>alert(1)</script>"
    protectkit.verify([suspect, owner.victim], owner.key, report=tmp_path / "report.html")
    page, statement = (tmp_path / "report.html").read_text(), owner.release.key.statement
    assert "<script" not in page and "&lt;script&gt;" in page and "<b>five" not in page and "<svg" in page
    assert (
        owner.release.commitment in page and statement.salt not in page and "http" not in page.replace("http-equiv", "")
    )


def test_an_arbiter_recomputes_the_verdict_for_the_committed_key_alone(owner, dw_key, cli, tmp_path):
    finding = protectkit.verify(owner.victim, owner.key, evidence=tmp_path / "bundle", max_queries=200)
    found = cli("arbitrate", tmp_path / "bundle", "--commitment", owner.release.commitment.upper(), "--json")
    assert json.loads(found.stdout) == finding.model_dump() | {"key": "bundle"} and not finding.as_committed
    other = cli("arbitrate", tmp_path / "bundle", "--commitment", OwnerKey.load(dw_key).commitment)
    assert other.exit_code == 2 and "not the one that was committed to" in other.stderr
    assert (tmp_path / "bundle").stat().st_mode & 0o777 == 0o600


def test_the_callers_module_is_left_as_it_was(owner):
    model = deepcopy(owner.victim).train()
    assert protectkit.verify(model, owner.key).verdict == "trained-on-data"
    assert model.training and all(
        one.equal(owner.victim.state_dict()[name]) for name, one in model.state_dict().items()
    )
