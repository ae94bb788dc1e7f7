import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

import protectkit
from protectkit import InputError, Obstructor
from protectkit.data.loading import load_dataset
from protectkit.engine.memo import fingerprints
from protectkit.engine.seeds import seeded_globally
from protectkit.experiments.obstruction_bench import Trial
from protectkit.interfaces.errors import Diverged
from protectkit.obstruction.choosing import best_multiple, stop_within
from protectkit.obstruction.protocols import AllClasses, Classical
from protectkit.obstruction.scores import auroc_pseudovalues, paired_margin
from protectkit.obstruction.settings import ProtocolOptions
from protectkit.obstruction.split import split_dataset, without
from protectkit.report.obstruction_tables import obstruction_tables
from tiny_models import save_clip


def test_the_bench_runs_offline_with_every_table(cli, tmp_path):
    words = ["bench", "--obstructor", "lto", "--baselines", "only-r,no-f,ssd", "--preset", "smoke"]
    words += ["--restrict", "0_and_1,2_and_3", "--set", "protocol.train_images=50", "--out", tmp_path / "out"]
    first = cli(*words)
    for title in ("DropRatio@2", "one shot", "against other learners", "more images", "for longer", "mean"):
        assert title in first.stdout
    rows = json.loads((tmp_path / "out" / "results.json").read_text())["rows"]
    methods, learners = ("lto", "only-r", "no-f", "ssd"), ("protonet", "metaoptnet")
    assert [(row["method"], row["learner"]) for row in rows] == [(m, one) for m in methods for one in learners]
    assert rows[0]["drop_restricted"] == pytest.approx(np.mean([run["drop_restricted"] for run in rows[0]["runs"]]))
    assert list(rows[0]["studies"]["data"]) == ["2x"] and list(rows[0]["studies"]["time"]) == ["2x", "3x", "4x"]
    assert rows[0]["studies"]["cross-learner"]["protonet"]["drop_other"] == rows[0]["drop_other"]
    with (tmp_path / "out" / "drops.csv").open() as table:
        assert float(next(csv.DictReader(table))["drop_other"]) == rows[0]["runs"][0]["drop_other"]
    assert Image.open(tmp_path / "out" / "curves.png").width > 500

    assert cli(*words).stdout == first.stdout
    assert json.loads((tmp_path / "out" / "results.json").read_text())["cells_computed"] == 0


def test_the_clip_protocol_runs_its_three_learners(small_npz, tmp_path):
    backbone = save_clip(tmp_path / "clip")
    result = protectkit.bench(obstructor="lto", data=small_npz, backbone=backbone, restrict="3,4", preset="smoke")
    assert result.protocol == "clip" and [row.learner for row in result.rows] == ["ce", "coop", "tip-adapter"]
    assert result.rows[0].runs[0].restricted_classes == ["3", "4"]


@pytest.mark.parametrize("protocol", ["clip", "classical"])
def test_an_obstructor_that_does_nothing_gets_no_drop_and_no_ratio(protocol, benign, small_npz):
    protectkit.register(type("Idle", (Obstructor,), {"name": "idle", "rounds": 1, "obstruct": lambda *_: None}))
    arguments = {"data": small_npz, "backbone": benign, "restrict": "3", "protocol": protocol, "study": "none"}
    result = protectkit.bench(obstructor="idle", learners="protonet,finetune", preset="smoke", **arguments)
    for row in result.rows:
        assert (row.drop_restricted, row.drop_other, row.best_rate.drop_restricted, row.drop_ratio) == (0, 0, 0, None)
    assert obstruction_tables(result)[1].rows[0][5] == "unspent"


def test_nothing_is_chosen_on_test_images(arrays, benign, tmp_path):
    def choices(labels):
        np.savez(tmp_path / "data.npz", **arrays | {"y_test": labels})
        arguments = {"data": tmp_path / "data.npz", "backbone": benign, "restrict": "3", "study": "none"}
        (run,) = protectkit.bench(obstructor="only-r", learners="ridge", preset="smoke", **arguments).rows[0].runs
        return (run.position, run.obstructed_rate_multiple, run.curve[-1].validation_other), run.original_other

    (chosen, accuracy), (again, scrambled) = choices(arrays["y_test"]), choices((arrays["y_test"] + 1) % 10)
    assert chosen == again and scrambled < 0.5 < accuracy


def test_no_image_serves_two_purposes_and_the_owner_never_meets_an_unseen_class(tmp_path):
    data = load_dataset(None, tmp_path)
    split = split_dataset(data, ProtocolOptions())
    assert [len(part) for part in split.parts()] == [600, 200, 200, 1000]
    assert len(torch.cat([fingerprints(part.pixels / 255) for part in split.parts()]).unique()) == 2000
    assert len(without(data.train, split.learner, split.validation)) == len(data.train) - 400
    protocol = Classical(split, frozenset({3}), ProtocolOptions(), 0, torch.device("cpu"))
    assert len(protocol.judged) == 3 and not set(protocol.judged) & set(protocol.owner_images.labels.tolist())
    with seeded_globally(0):
        task = protocol.draw_task()
    assert 3 in task.query.classes and not set(task.query.classes) & set(protocol.judged)
    assert not torch.isin(fingerprints(task.support.images), fingerprints(task.query.images)).any()
    assert task.query.names == tuple(map(str, task.query.classes))


@given(st.floats(0.01, 6), st.integers(1, 5), st.integers(0, 4))
def test_the_stop_is_within_the_budget_and_near_it(crossing, rounds, refinements):
    stop = stop_within(0.02, lambda position: 0.02 * position / crossing, rounds, refinements)
    assert 0 < stop.position <= min(crossing + 1e-6, rounds) and stop.budget_reached == (crossing + 1e-6 < rounds)
    assert not stop.budget_reached or crossing - stop.position <= 2**-refinements


def test_a_gain_on_the_owners_classes_does_not_pay_for_a_loss_on_unseen_ones(tmp_path):
    options = ProtocolOptions(held_out=0.3)
    split = split_dataset(load_dataset("digits", tmp_path), options)
    protocol = AllClasses(split, frozenset({3}), options, 0, torch.device("cpu"))
    slopes = torch.where(torch.isin(split.validation.labels, torch.tensor(protocol.unseen)), -0.03, 0.05)
    cells = SimpleNamespace(examined=lambda _, position, attempt: {"validation": 0.5 + position * slopes})
    trajectory = SimpleNamespace(cells=cells, protocol=protocol, obstructor=SimpleNamespace(rounds=2), at=float)
    stop = Trial(trajectory).stop([protectkit.registry.load("learners", "protonet")()], 0.02)
    assert (stop.position, stop.budget_reached) == (0.5, True)


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ({1: 0.3, 5: 0.295, 25: 0.29, 125: 0.6, 625: 0.1}, 125),
        ({1: 0.5, 5: 0.1, 0.2: 0.6, 0.04: 0.55}, 0.2),
        ({1: 0.5}, 1),
    ],
)
def test_the_search_for_the_best_rate_crosses_a_plateau_and_survives_divergence(scores, best):
    def score(multiple):
        if multiple not in scores:
            raise Diverged
        return scores[multiple]

    assert best_multiple(score) == best


@given(st.integers(0, 999), st.integers(2, 50))
def test_the_auroc_is_pooled_and_counts_ties(seed, levels):
    rng = torch.Generator().manual_seed(seed)
    labels = (torch.rand(60, 3, generator=rng).argsort(0) < torch.tensor([2, 15, 50])).long()
    logits = torch.randint(levels, (60, 3), generator=rng) + labels
    assert auroc_pseudovalues(logits, labels).mean(0).tolist() == pytest.approx(
        roc_auc_score(labels, logits, average=None), abs=1e-5
    )


def test_the_paired_interval_covers_a_drop_in_auroc():
    rng, labels = torch.Generator().manual_seed(0), (torch.arange(200) < 40).long()[:, None]
    truth, covered = torch.special.ndtr(torch.tensor([1.5, 0.5]) / 2).diff().neg().item(), 0
    for _ in range(400):
        shared, first, second = torch.randn(3, 200, 1, generator=rng)
        before, after = (
            auroc_pseudovalues(shared + noise + gap * labels, labels) for noise, gap in [(first, 1.5), (second, 0.5)]
        )
        covered += abs((before - after).mean() - truth) <= paired_margin(before, after)
    assert 0.92 <= covered / 400 <= 0.98


def test_one_attribute_is_obstructed_and_the_others_are_kept(benign, digits, tmp_path):
    images, folder = digits[0][:1000], tmp_path / "composed"
    (folder / "img_align_celeba").mkdir(parents=True)
    rows = ["1000", "Even Above_Four Round"]
    for number, (pixels, digit) in enumerate(zip(images.pixels, images.labels.tolist(), strict=True)):
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(folder / "img_align_celeba" / f"{number}.png")
        rows.append(
            f"{number}.png "
            + " ".join(f"{2 * has - 1:2}" for has in (digit % 2 == 0, digit > 4, digit in (0, 6, 8, 9)))
        )
    (folder / "list_attr_celeba.txt").write_text("\n".join(rows))

    options = {"backbone.size": 32, "protocol.shots": 20, "lto.learning_rate": 0.05, "lto.steps": 40}
    arguments = {"obstructor": "lto", "data": folder, "backbone": benign, "options": options}
    result = protectkit.bench(**arguments, restrict="even,above four")
    even, high = result.rows[0].runs
    assert result.protocol == "attributes" and even.original_restricted > 0.8
    assert even.drop_by_class["Even"] > 0.05 + max(even.drop_by_class["Round"], high.drop_by_class["Even"])
    matrix = obstruction_tables(result)[-1]
    assert matrix.header == ["Attribute", "Even", "Above Four"] and len(matrix.rows) == 3
    with pytest.raises(InputError, match="'protonet' does not handle attributes"):
        protectkit.bench(**arguments, learners="protonet")
    with pytest.raises(InputError, match="Watermarks need one class"):
        protectkit.bench("badnets", data=folder)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "either --watermark or --obstructor"),
        (["--watermark", "dw", "--obstructor", "lto"], "either --watermark or --obstructor"),
        (["--watermark", "dw", "--restrict", "3"], "--restrict does not apply"),
        (["--obstructor", "lto", "--rate", "0.2"], "--rate does not apply"),
        (["--obstructor", "lto", "--baselines", "badnets"], "Unknown obstructor 'badnets'"),
        (["--obstructor", "lto", "--learners", "ce"], "needs a backbone with a text encoder"),
        (["--obstructor", "lto", "--study", "dta"], "Did you mean 'data'"),
    ],
)
def test_bad_requests_are_refused_before_any_work(words, cause, cli, tmp_path):
    result = cli("bench", *words)
    assert result.exit_code == 2 and cause in result.stderr and not list(tmp_path.rglob("*.safetensors"))
