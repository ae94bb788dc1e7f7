"""`keyed`, `twins` and `taggants`."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from protectkit.engine.gradients import mean_loss_and_gradient
from protectkit.engine.inference import predict
from protectkit.engine.matching import cosine_and_ascent
from protectkit.engine.training import train
from protectkit.interfaces.images import Images, to_float, to_pixels
from protectkit.interfaces.recipe import Recipe
from protectkit.ownership.marking import enforce
from protectkit.ownership.verification import ask, key_in_memory, p_within, run_test
from protectkit_keyed.keyed import Keyed, SignFlip
from protectkit_keyed.selection import grouped, of_middling_ease
from protectkit_taggants.taggants import Taggants, TopHits
from protectkit_twins.twins import TwinCount, Twins
from tiny_models import save_timm

TWO_SIDED = {"keyed": (Keyed(), SignFlip()), "twins": (Twins().changed(features="surrogate", steps=2), TwinCount())}


def marked(watermark, workshop, held_out):
    secret = watermark.draw_secret(workshop, np.random.default_rng(0))
    marks = enforce(watermark, watermark.mark(secret, workshop), workshop.data, workshop.count)
    return key_in_memory(watermark, secret, workshop.data, held_out), marks


def with_coins(key, coins):
    return replace(key, secret=replace(key.secret, tensors=key.secret.tensors | {"coins": torch.as_tensor(coins)}))


def memoriser(release):
    """Right on the very images that it was given, and on no others."""
    known = {pixels.numpy().tobytes(): label for pixels, label in zip(release.pixels, release.labels, strict=True)}
    return lambda batch: torch.eye(10)[[int(known.get(one.numpy().tobytes(), 0)) for one in batch]]


@pytest.fixture(scope="module", params=TWO_SIDED)
def case(request, make_workshop, digits):
    watermark, test = TWO_SIDED[request.param]
    return *marked(watermark, make_workshop(digits[0][:1000], count=100), digits[1]), test.changed(views=2)


def test_the_released_side_is_what_the_test_looks_for(case, digits, benign):
    key, marks, test = case
    suspect = memoriser(marks.released(digits[0][:1000]))
    assert len(marks.indices) == 100 and run_test(test, key, suspect, 0.01).p_value < 1e-10
    assert run_test(test, with_coins(key, 1 - key.secret.tensors["coins"]), suspect, 0.01).p_value == 1
    assert run_test(test, key, partial(predict, benign), 0.01).verdict == "no-evidence"


def test_no_query_depends_on_the_coins(case):
    key, _, test = case
    other = with_coins(key, torch.zeros_like(key.secret.tensors["coins"]))
    assert torch.cat(list(test.queries(key))).equal(torch.cat(list(test.queries(other))))


@given(seed=st.integers(0, 2**32), sharpness=st.sampled_from([0, 1, 1000]), bias=st.sampled_from([0, 5]))
def test_over_all_coins_no_answers_are_accused_beyond_the_level(case, seed, sharpness, bias):
    key, _, test = case
    test, coins = test.changed(pairs=5), key.secret.tensors["coins"]
    logits = sharpness * torch.randn(10, 10, generator=torch.Generator().manual_seed(seed))
    logits[::2] += bias * F.one_hot(key.members.labels[:5], 10)  # A taste for side 0.
    asked, p_values = key.secret.tensors["groups"][:5], []
    for toss in product((0, 1), repeat=5):
        tossed = with_coins(key, coins.scatter(0, asked, torch.tensor(toss)))
        p_values.append(test.judge(tossed, logits.softmax(1)).p_value)
    assert all(np.mean(np.array(p_values) <= level) <= level for level in p_values)


def test_a_constant_model_and_one_that_names_no_class_get_p_1(case):
    key, _, test = case
    for answer in (torch.eye(10)[3], torch.zeros(10), torch.full((10,), 0.1)):
        assert test.judge(key, answer.expand(test.count(key), -1)).p_value == 1


@pytest.mark.parametrize(("budget", "sent"), [(7, 6), (100, 100), (300, 300), (10_000, 400)])
def test_the_budget_holds(case, budget, sent):
    key, _, test = case
    planned = test.planned(key, 0.01, budget)
    assert planned.count(key) == sum(map(len, planned.queries(key))) == sent


def test_too_few_coins_are_inconclusive_and_unshared_classes_are_left_out(case, digits):
    key, marks, test = case
    suspect = memoriser(marks.released(digits[0][:1000]))
    assert run_test(test.changed(pairs=6), key, suspect, 0.01).verdict == "inconclusive"
    some = replace(key, probes=key.probes[key.probes.labels > 4])
    assert test.count(some) == 4 * (key.members.labels > 4).sum() and run_test(test, some, suspect, 0.01).p_value < 1e-6
    none = replace(key, probes=key.probes[:0])
    assert not list(test.queries(none)) and test.judge(none, torch.empty(0, 10)).smallest_p == 1


def test_power_is_measured_from_labels_and_from_scores(case, digits):
    key, marks, test = case
    remembered = memoriser(marks.released(digits[0][:1000]))
    found = p_within(100, test, key, lambda pixels: (remembered(pixels) + 2 * torch.eye(10)[0]).softmax(1), 0.01)
    assert found["labels"] == 1 and found["probabilities"] < 1e-6
    assert p_within(1, test, key, remembered, 0.01) == {"labels": None, "probabilities": None}


@given(st.lists(st.integers(0, 60), min_size=2, max_size=30).filter(any), st.floats(0, 1), st.integers(1, 7))
def test_every_class_gives_its_share_and_no_group_spans_two(make_workshop, sizes, rate, size):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    data, count = Images(labels, labels, ("",) * len(sizes)), max(1, int(rate * len(labels)))
    members, groups = grouped(of_middling_ease(torch.arange(len(labels)), 0.2, make_workshop(data, count=count)), size)
    assert len(members.unique()) == count and groups.bincount().max() <= size
    assert (labels[members].bincount(minlength=len(sizes)) - count * torch.tensor(sizes) / len(labels)).abs().max() <= 1
    assert len(torch.stack([groups, labels[members]]).unique(dim=1).T) == len(groups.unique())
    assert len(groups[: len(groups.unique())].unique()) == len(groups.unique())


def test_the_hardest_and_the_easiest_images_are_spared(make_workshop):
    labels, ease = torch.arange(1000) % 2, torch.arange(1000).flip(0)
    chosen = ease[torch.cat(of_middling_ease(ease, 0.2, make_workshop(Images(labels, labels, ("a", "b")), count=100)))]
    assert 200 <= chosen.min() < 230 and 470 < chosen.max() < 500


def test_the_transforms_that_are_measured_are_those_that_were_released(make_workshop, digits):
    key, marks = marked(Keyed(), make_workshop(digits[0][:500]), digits[1])
    parts = key.watermark.parts(key.secret)
    for place, group in enumerate(key.secret.tensors["groups"].tolist()):
        again = key.watermark.transform(parts[group], to_float(key.members.pixels[place : place + 1]))
        assert to_pixels(again)[0].equal(marks.pixels[place]) and parts[group].label == marks.labels[place]


def test_two_classes_get_fainter_patterns_that_no_two_images_share(make_workshop, digits):
    two = Images(digits[0].pixels, digits[0].labels % 2, ("even", "odd"))
    key, marks = marked(Keyed(), make_workshop(two, count=500), two)
    assert (marks.pixels.int() - key.members.pixels).abs().max() == 5 and len(key.secret.tensors["coins"]) == 500


def test_queries_exaggerate_the_patterns_only_on_an_easy_task(make_workshop, digits, device):
    shuffled = replace(digits[0], labels=digits[0].labels.flip(0))
    # The shared surrogate lies too close to the threshold.
    sure = train(digits[0], Recipe(network="plain", epochs=3, batch_size=64, flip=False), 2, device)
    for data, reach in ((digits[0], 32), (shuffled, 16)):
        key, _ = marked(Keyed(), replace(make_workshop(data, count=500), surrogate=lambda: sure), digits[1])
        views = to_pixels(torch.cat(list(SignFlip().changed(views=3).queries(key)))).int()[::2].chunk(3)
        shifted = F.pad(key.members.pixels.float(), (2, -2, 2, -2), "reflect")
        assert [(views[0] - key.members.pixels).abs().max(), (views[2] - shifted).abs().max()] == [16, reach]


def test_views_that_confuse_the_suspect_do_not_drown_the_others(make_workshop, digits):
    key, _ = marked(Keyed(), make_workshop(digits[0][:1000], count=100), digits[1])
    released = F.one_hot(key.secret.tensors["coins"][key.secret.tensors["groups"]], 2)
    noise = 6 * torch.randn(100, 2, generator=torch.Generator().manual_seed(0))
    logits = torch.cat([0.3 * released, noise])[:, :, None] * F.one_hot(key.members.labels.repeat(2))[:, None]
    assert SignFlip().changed(views=2).judge(key, logits.flatten(0, 1).softmax(1)).p_value < 0.01


def test_grey_images_are_marked_in_grey(make_workshop, digits):
    grey = replace(digits[0][:500], pixels=digits[0].pixels[:500, :1].expand(-1, 3, -1, -1))
    key, marks = marked(Keyed(), make_workshop(grey), digits[1])
    assert (marks.pixels == marks.pixels[:, :1]).all()
    assert (marks.pixels.int() - key.members.pixels).abs().float().mean() > 8


def test_twins_move_apart_in_a_pretrained_networks_features(make_workshop, digits, tmp_path):
    workshop = make_workshop(digits[0][:100], count=8)
    twins = Twins().changed(features=str(save_timm(tmp_path / "network")), size=32)
    key, _ = marked(twins, workshop, digits[1])

    def distance(secret):
        sides = twins.sides(secret, torch.arange(8), to_float(key.members.pixels)).to(workshop.device)
        return F.pairwise_distance(*twins.extractor(workshop)(sides).chunk(2)).mean()

    others = replace(key.secret, tensors={"changes": key.secret.tensors["changes"].flip(0, 2)})
    assert distance(key.secret) > 2 * distance(others)


def test_taggants_pull_towards_their_keys_label(make_workshop, digits):
    workshop = make_workshop(digits[0][:500], count=20)
    key, marks = marked(Taggants().changed(keys=1, steps=30), workshop, digits[1])
    keys, labels, model = key.secret.tensors["keys"], key.secret.tensors["labels"], workshop.surrogate()
    _, target = mean_loss_and_gradient(model, Images(keys, labels, workshop.data.classes))
    before, after = (
        cosine_and_ascent(model, to_float(pixels).to(workshop.device), marks.labels.to(workshop.device), target)[0]
        for pixels in (workshop.data.pixels[marks.indices], marks.pixels)
    )
    assert (marks.labels == labels).all() and after > before + 0.1


def test_taggants_hits_are_binomial(make_workshop, digits):
    secret = Taggants().changed(keys=3).draw_secret(make_workshop(), np.random.default_rng(0))
    key = key_in_memory(Taggants(), secret, *digits)
    suspect = memoriser(Images(secret.tensors["keys"], secret.tensors["labels"], ()))
    answers = ask(suspect, TopHits().queries(key))
    assert TopHits().judge(key, answers).p_value == pytest.approx(1e-3)
    assert TopHits().changed(top=2).judge(key, answers).p_value == pytest.approx(8e-3)
    assert TopHits().judge(key, torch.full((3, 10), 0.1)).p_value == 1
    draws = (replace(secret, tensors={"labels": torch.tensor(labels)}) for labels in product(range(10), repeat=3))
    p_values = np.array([TopHits().judge(replace(key, secret=drawn), answers).p_value for drawn in draws])
    assert all(np.mean(p_values <= level) == pytest.approx(level) for level in set(p_values))
