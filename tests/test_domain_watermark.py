from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from protectkit.engine.gradients import gradient_norms
from protectkit.engine.inference import predict
from protectkit.engine.matching import GradientMatcher
from protectkit.interfaces.images import to_float, to_pixels
from protectkit.interfaces.verifier import Key
from protectkit.ownership.marking import enforce
from protectkit.ownership.verification import ask, choose_probes, run_test
from protectkit_dw.bilevel import Club, class_conditional_mmd, train_generators
from protectkit_dw.generator import draw_generators, draw_mixings
from protectkit_dw.options import PRESETS, DomainOptions
from protectkit_dw.pool import open_secret
from protectkit_dw.verifiers import DecoyOptions, DecoyRank, DomainTest
from protectkit_dw.watermark import DomainWatermark

SMALL = PRESETS["smoke"] | {"generators": 32, "pool": 300, "screening_images": 5, "unseen_domains": 24}
DECOYS = DecoyRank(DecoyOptions(images=6))


def watermark(**options):
    return DomainWatermark(DomainOptions(**SMALL | options))


@pytest.fixture(scope="module")
def key(make_workshop, digits):
    secret = watermark().draw_secret(make_workshop(), np.random.default_rng(0))
    return Key(watermark(), secret, choose_probes(digits[1]))


def with_real(key, real):
    return replace(key, secret=open_secret(key.secret)[0].secret(real))


@pytest.mark.parametrize("kind", ["uniform", "constant"])
def test_only_the_papers_test_accuses_a_model_that_ignores_the_image(key, kind):
    row = torch.full((10,), 0.1) if kind == "uniform" else torch.eye(10)[key.secret.label]

    def suspect(pixels):
        return row.expand(len(pixels), -1)

    assert run_test(DomainTest(), key, suspect, 0.01).verdict == "trained-on-data"
    assert run_test(DECOYS, key, suspect, 0.01).p_value == 1


def test_over_all_coins_an_innocent_model_is_accused_at_the_level(key, benign):
    answers = ask(partial(predict, benign), DECOYS.queries(key))
    p_values = np.array([DECOYS.judge(with_real(key, real), answers).p_value for real in range(SMALL["pool"])])
    for level in (0.01, 0.05, 0.5):
        assert level - 0.01 < (p_values <= level).mean() <= level


def test_the_coins_change_neither_the_pool_nor_the_queries(key, make_workshop, device):
    if device.type != "cpu":
        pytest.skip("training repeats bit for bit only on the CPU")
    other = replace(key, secret=watermark().draw_secret(make_workshop(), np.random.default_rng(1)))
    assert [name for name, tensor in key.secret.tensors.items() if not tensor.equal(other.secret.tensors[name])] == [
        "real"
    ]
    assert torch.cat(list(DECOYS.queries(key))).equal(torch.cat(list(DECOYS.queries(other))))


def test_the_secret_is_queried_in_its_own_domain(key):
    _, real = open_secret(key.secret)
    own = key.watermark.transform(key.secret, to_float(key.probes.of_class(key.secret.label, 6).pixels))
    assert torch.allclose(torch.cat(list(DECOYS.queries(key)))[6 * real : 6 * real + 6].cpu(), own, atol=0.01)


def test_the_pool_is_hard_for_another_model(key, benign):
    pool, _ = open_secret(key.secret)
    assert pool.scores(ask(partial(predict, benign), DECOYS.queries(key)), key.probes, 6).mean() < 0.25


def test_club_equals_its_double_sum():
    rng = torch.Generator().manual_seed(0)
    club, source, shifted = Club(4), torch.randn(6, 4, generator=rng), torch.randn(1, 6, 4, generator=rng)
    log_q = torch.tensor([[-club.misfit(z, z_domain).item() for z_domain in shifted[0]] for z in source])
    assert club(source, shifted).item() == pytest.approx((log_q.diag().mean() - log_q.mean()).item(), abs=1e-5)


def test_mmd_compares_class_means():
    source, labels = torch.tensor([[0.0], [2], [5]]), torch.tensor([0, 0, 1])
    swapped_within_a_class, moved = [[2.0], [0], [5]], [[1.0], [3], [8]]
    assert class_conditional_mmd(
        source, torch.tensor([swapped_within_a_class, moved]), labels, labels.unique()
    ).tolist() == [0, 5]


def trained_generators(workshop, **changes):
    options = DomainOptions(**{"generator_steps": 20, "lambda1": 0} | changes)
    return train_generators(
        draw_generators(8, (32, 32), options, workshop.rng), workshop.surrogate(), options, workshop
    )


def test_the_generators_lower_the_information_bound(make_workshop, monkeypatch):
    bounds, bound = [], Club.forward

    def recorded(club, source, shifted):
        value = bound(club, source, shifted)
        bounds.extend(value.tolist() if len(shifted) > 1 else [])
        return value

    def late_bound(rate):
        trained_generators(make_workshop(), generator_rate=rate, lambda2=0)
        return np.mean(bounds[-40:])

    monkeypatch.setattr(Club, "forward", recorded)
    assert 0 < late_bound(DomainOptions().generator_rate) < 0.85 * late_bound(1e-9)


def test_the_mmd_term_keeps_the_class_readable(make_workshop, benign, digits):
    test = digits[1][:50]

    def accuracy(lambda1):
        workshop = make_workshop()
        generators = trained_generators(workshop, lambda1=lambda1, generator_rate=0.1, generator_batch=16)
        images = generators(draw_mixings(8, 4, workshop.rng), to_float(test.pixels)).flatten(0, 2)
        return (predict(benign, to_pixels(images)).argmax(1).view(-1, 50) == test.labels).float().mean()

    assert accuracy(3) > accuracy(0) + 0.1


def test_selection_takes_the_largest_gradients_and_spares_half_the_class(key, make_workshop, digits):
    data = digits[0][:500]
    workshop, own = make_workshop(data, count=50), data.labels == key.secret.label
    norms = gradient_norms(workshop.surrogate(), data)
    anywhere = watermark(selection="all-classes", rounds=0).mark(key.secret, workshop).indices
    assert set(anywhere.tolist()) == set(norms.topk(50).indices.tolist())
    chosen = watermark(own_share=1, rounds=0).mark(key.secret, replace(workshop, count=100)).indices
    assert len(chosen) == 100
    assert set(chosen[own[chosen]].tolist()) == set((norms * own).topk(int(own.sum()) // 2).indices.tolist())


@pytest.mark.parametrize(("unseen_loss", "expected"), [(2.0, 1 - 0.3 * 10), (3.5, 1)])
def test_unseen_domains_count_until_their_loss_passes_lambda4(
    key, make_workshop, digits, monkeypatch, unseen_loss, expected
):
    benign_unseen, marked_secret, marked_unseen = (3.0, None), (0.5, torch.ones(1)), (unseen_loss, torch.full((1,), 10))
    replies, targets = iter([benign_unseen, marked_secret, marked_unseen]), []
    monkeypatch.setattr("protectkit_dw.crafting.mean_loss_and_gradient", lambda *_: next(replies))
    monkeypatch.setattr(GradientMatcher, "refine", lambda _, __, target, *___: targets.append(target.item()))
    watermark().mark(key.secret, make_workshop(digits[0][:200], count=20))
    assert targets == [pytest.approx(expected)]


def test_the_papers_settings_craft_by_matching_alone(make_workshop, digits):
    fewer = {"generators": 2, "generator_steps": 1, "generator_batch": 4, "pool": 4, "screening_images": 1}
    paper = DomainWatermark(DomainOptions(**PRESETS["paper"] | fewer | {"source_images": 6, "rounds": 2, "steps": 2}))
    workshop = make_workshop(digits[0][:200], count=20)
    secret = paper.draw_secret(workshop, np.random.default_rng(0))
    marks = enforce(paper, paper.mark(secret, workshop), workshop.data, 20)
    assert (marks.pixels != workshop.data.pixels[marks.indices]).float().mean() > 0.5
    assert paper.transform(secret, torch.rand(2, 3, 32, 32)).shape == (2, 3, 32, 32)
