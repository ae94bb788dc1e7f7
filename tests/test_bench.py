import csv
import json
import shlex

import numpy as np
import pytest
import torch
from PIL import Image

import protectkit
from protectkit import BenchResult
from protectkit.experiments import cells, models
from protectkit.experiments.store import Content, Store, total_seconds
from protectkit.report.watermark_tables import watermark_tables
from protectkit_backdoorbox.patches import BadNets


def test_the_main_job(cli, tmp_path):
    """At full size, because weaker crafting often fails the exact test. It is most of the suite's time."""
    run = cli("bench", "--watermark", "dw", "--baselines", "badnets,ubw", "--out", tmp_path)
    assert run.exit_code == 0
    assert "Table 1: Watermarks on the built-in digits-on-photographs set" in run.stdout and "Table 2" in run.stdout
    assert "Training" in run.stderr and "Training" not in run.stdout

    rows = {row["method"]: row for row in json.loads((tmp_path / "results.json").read_text())["rows"]}
    assert list(rows) == ["dw", "badnets", "ubw"]
    for row in rows.values():
        assert row["p_malicious"] <= 0.01 < min(row["p_independent_model"], row["p_independent_domain"])
        assert row["ba"] > 0.95 and row["runs"][0]["marked_images"] == 600
    # ubw's victim guesses among random labels, so rounding alone moves its VSR by a tenth.
    assert min(rows["dw"]["vsr"], rows["badnets"]["vsr"]) > 0.9 and rows["ubw"]["vsr"] > 0.5
    papers_test = rows["dw"]["runs"][0]["tests"]["domain-t-test"]
    assert [test["verdict"] for test in papers_test.values()] == ["no-evidence", "no-evidence", "trained-on-data"]
    assert rows["dw"]["h_rel"] < 0 < rows["badnets"]["h_rel"]
    assert (
        float(list(csv.DictReader((tmp_path / "table1.csv").read_text().splitlines()))[1]["vsr"]) == rows["dw"]["vsr"]
    )
    assert len((tmp_path / "table2.csv").read_text().splitlines()) == 1 + 4 * 3
    assert all(f"{rows['ubw']['vsr']:.4f}" in (tmp_path / name).read_text() for name in ("tables.md", "tables.tex"))
    assert Image.open(tmp_path / "examples.png").height > 9 * 96


@pytest.fixture
def bench(small_npz):
    return lambda *names, **changes: protectkit.bench(
        *names or ["badnets"], **{"data": small_npz, "preset": "smoke"} | changes
    )


@pytest.fixture
def trained(monkeypatch):
    """The images and seed of every model that the core trains."""
    calls, train = [], models.train
    monkeypatch.setattr(
        models,
        "train",
        lambda data, recipe, seed, *rest: calls.append((data, seed)) or train(data, recipe, seed, *rest),
    )
    return calls


def test_a_repeat_computes_nothing_and_the_library_is_quiet(bench, capsys):
    state = torch.get_rng_state()
    first, repeat = bench("dw"), bench("dw")
    assert first.cells_computed > 0 and repeat.cells_computed == 0 and repeat.rows == first.rows
    assert repeat.cell_seconds == pytest.approx(first.cell_seconds)
    assert capsys.readouterr() == ("", "") and torch.get_rng_state().equal(state)


def test_a_killed_run_resumes(bench, monkeypatch, trained):
    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cells, "measure_effects", kill)
        bench()
    assert bench().cells_computed == 2 and len(trained) == 2


def test_a_damaged_cell_is_computed_again(bench, tmp_path):
    first = bench()
    (path,) = (tmp_path / "cache" / "cells").glob("effects-*")
    path.write_bytes(path.read_bytes()[:20])
    again = bench()
    assert again.cells_computed == 1 and again.rows == first.rows


@pytest.mark.parametrize(
    "change",
    [
        {"rate": 0.2},
        {"seed": 1},
        {"level": 0.999},
        {"options": {"badnets.side": 9}},
        {"options": {"victim.epochs": 2}},
        {"options": {"target-t-test.samples": 10}},
        "x_train",
        "y_train",
        "x_test",
        "y_test",
    ],
)
def test_a_warm_cache_gives_what_a_cold_one_does(bench, arrays, small_npz, tmp_path, change):
    bench(device="cpu")
    if isinstance(change, str):
        np.savez(small_npz, **arrays | {change: arrays[change][::-1]})
        change = {}
    warm, cold = (bench(**change, device="cpu", cache=cache) for cache in (None, tmp_path / "cold"))
    assert warm.cells_computed > 0 and warm.unmarked == cold.unmarked
    assert len({result.rows[0].runs[0].model_dump_json(exclude={"crafting_seconds"}) for result in (warm, cold)}) == 1


def test_a_new_version_of_a_method_is_computed_again(bench, monkeypatch):
    bench()
    monkeypatch.setattr(BadNets, "version", 2)
    assert bench().cells_computed > 0


@pytest.mark.parametrize(("declared", "recomputed"), [({}, True), ({"version": 1}, False)])
def test_a_scripts_watermark_is_cached_only_if_it_has_a_version(bench, trained, declared, recomputed):
    for _ in range(2):
        protectkit.register(type("Mine", (BadNets,), {"name": "mine", **declared}))
        result = bench("mine")
    assert (result.cells_computed > 0) == recomputed
    assert len(trained) == 2, "equal marks share their victim"


def test_another_victim_reuses_the_marks(bench, tmp_path):
    results = bench("dw"), bench("dw", options={"victim.network": "resnet9"})
    assert len(list((tmp_path / "cache" / "cells").glob("marks-*"))) == 1
    assert results[0].rows[0].ba != results[1].rows[0].ba


def test_victims_see_the_release_with_seeds_of_their_own(bench, trained, arrays):
    bench("dw", "badnets")
    changed = [
        int((data.pixels.permute(0, 2, 3, 1).numpy() != arrays["x_train"]).any((1, 2, 3)).sum()) for data, _ in trained
    ]
    assert changed == [0, 0, 40, 40], "the benign model, the surrogate and two victims"
    assert len({seed for _, seed in trained}) == 4


def test_crafting_never_sees_the_test_images(bench, arrays, small_npz, tmp_path):
    bench("dw")
    np.savez(small_npz, **arrays | {"x_test": 255 - arrays["x_test"]})
    bench("dw")
    kinds = [path.name.split("-")[0] for path in (tmp_path / "cache" / "cells").iterdir()]
    assert [kinds.count(kind) for kind in ("secret", "marks", "effects")] == [1, 1, 2]


def test_seeds_give_mean_spread_and_the_worst_p(bench):
    result = bench(seeds=3, options={"target-t-test.margin": 0})
    (row,) = result.rows
    scores, tests = [run.ba for run in row.runs], [run.tests["target-t-test"] for run in row.runs]
    assert (row.ba, row.spread["ba"]) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert row.p_malicious == max(test["malicious"].p_value for test in tests)
    assert row.p_independent_model == min(test["independent_model"].p_value for test in tests)
    assert watermark_tables(result)[0].rows[1][1] == f"{row.ba:.4f} ±{row.spread['ba']:.4f}"


def test_the_recorded_command_repeats_the_run(bench, cli, tmp_path, monkeypatch):
    result = bench(
        "BadNets", ["ubw,", " badnets"], rate="1/5", seed=4, options={"Victim.Batch-Size": 50, "victim.drops": [1, 2]}
    )
    assert str(tmp_path) not in result.model_dump_json()
    monkeypatch.chdir(tmp_path)
    cli(*shlex.split(result.command)[1:], "--out", "again")
    again = BenchResult.model_validate_json((tmp_path / "again" / "results.json").read_text())
    assert again.cells_computed == 0 and again.rows == result.rows and len(again.rows) == 2


def test_shared_work_is_timed_once_even_when_cached(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr("protectkit.experiments.store.time.perf_counter", lambda: clock[0])
    store = Store(tmp_path, torch.device("cpu"))

    def spend(seconds, needs_surrogate=True):
        if needs_surrogate:
            store.cell("surrogate", {}, lambda: spend(100, needs_surrogate=False))
        clock[0] += seconds
        return Content()

    secret, marks = store.cell("secret", {}, lambda: spend(1)), store.cell("marks", {}, lambda: spend(10))
    assert (secret.seconds, marks.seconds, total_seconds(secret, marks)) == (101, 110, 111)
    assert sum(store.seconds.values()) == 111


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--baselines badnet", "Did you mean 'badnets'?"),
        ("--preset quik", "Did you mean 'quick'?"),
        ("--data cifar-10", "Did you mean 'cifar10'?"),
        ("--data missing.npz", "missing.npz does not exist"),
        ("--data .", "a folder of images for each class"),
        ("--set dw.lamda3=1", "Did you mean 'dw.lambda3'?"),
        ("--set victm.epochs=1", "Did you mean 'victim'?"),
        ("--set victim.network=resnet-18", "Did you mean 'resnet18'?"),
        ("--set dw.eps=16", "dw.eps=16: Input should be less than or equal to 1"),
        ("--set dw.eps=1/0", "such as 16/255"),
        ("--set dw.kernels=2,3", "four odd sizes"),
        ("--set dw.rounds=0 --set dw.warm_start=no", "no pixel would change"),
        ("--set dw.eps", "has no value"),
        ("--set eps=0.1", "owner.eps"),
        ("--seeds 0", "greater than or equal to 1"),
        ("--rate 0.00001", "marks none of 6000"),
        ("--level 1", "less than 1"),
        ("--device cuda:99", "no device 'cuda:99'"),
        ("--out a-file/out", "Cannot write to a-file/out"),
    ],
)
def test_bad_input_is_one_message_before_any_work(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a-file").touch()
    run = cli("bench", "--watermark", "dw", *words.split())
    assert run.exit_code == 2 and message in run.stderr and run.stderr.count("\n") == 1 and not run.stdout
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_class_without_test_images_is_named(bench, arrays, small_npz):
    np.savez(
        small_npz, **arrays | {"y_test": arrays["y_test"].clip(max=8), "classes": np.array([*"abcdefghi", "last"])}
    )
    with pytest.raises(protectkit.InputError, match="'last' has 0 test images"):
        bench()
