import csv

import pytest
from PIL import Image

import protectkit
from protectkit import BenchResult, InputError, Served
from protectkit.engine.networks import build_network
from protectkit.experiments.plan import make_plan, read_request
from protectkit.experiments.plan_file import read_plan_file
from protectkit.experiments.studies.catalogue import study_names
from protectkit.experiments.studies.jobs import interleaved, trials
from protectkit.report.files import tables_of


@pytest.fixture
def bench(small_npz):
    return lambda *names, **more: protectkit.bench(*names, **{"data": small_npz, "preset": "smoke"} | more)


def test_every_study_has_its_table_and_plot(bench, tmp_path):
    few = {"study.eps": "4/255", "study.rate": 0.05, "study.lambda3": [0.9], "study.unseen_domains": 1}
    few |= {"dw.pool": 20, "fine-tuning.learning_rate": 0.01, "jpeg.quality": 50, "pruning.share": "0.5, 1"}
    result = bench("dw", study="all", options=few, out=tmp_path / "out")
    studies = {study.name: study.points for study in result.studies}
    assert list(studies) == study_names(["all"]) and len(studies) == 20
    assert BenchResult.model_validate_json((tmp_path / "out" / "results.json").read_text()) == result
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.count("<table>") == len(tables_of(result)) == 23 and page.count("<img") == 21
    assert all(Image.open(tmp_path / "out" / f"study-{name}.png").width > 400 for name in studies)
    sheet = list(csv.DictReader((tmp_path / "out" / "studies.csv").read_text().splitlines()))
    assert len(sheet) == sum(map(len, studies.values()))

    untouched, _, silenced = studies["pruning"]
    assert (untouched.figures["ba"], untouched.figures["vsr"]) == (result.rows[0].ba, result.rows[0].vsr)
    assert untouched.tests["decoy-rank"].p_value == result.rows[0].p_malicious
    assert silenced.figures["ba"] < 0.2 and silenced.tests["decoy-rank"].verdict != "trained-on-data"
    assert [point.model for point in studies["l2d"]] == ["marked"] * 2 + ["innocent"] * 2
    assert studies["domains"][0].figures["ba"] == result.unmarked.ba
    assert len({tuple(point.setting.values()) for point in studies["transfer"]}) == 4
    assert {dot.transformed for dot in studies["tsne"][0].dots} == {True, False}
    secrets = len(list((tmp_path / "cache" / "cells").glob("secret-*")))
    assert secrets == 3, "the main one, which the sweeps keep, another domain, and another surrogate's"
    assert bench("dw", study="all", options=few).cells_computed == 0


def test_the_first_workers_of_a_transfer_craft_different_marks():
    plan = make_plan(read_request(["dw"], None, "quick", {}, ["transfer"]), "digits")
    asked, networks = list(trials("transfer", plan.watermarks[0], 0, plan)), plan.study_options.networks
    order = interleaved(asked)
    assert sorted(order) == list(range(len(networks) ** 2))
    assert [asked[place].setting["surrogate"] for place in order[: len(networks)]] == list(networks)


def test_a_sweep_reaches_the_marks(bench, monkeypatch):
    from protectkit.experiments import crafting

    found, enforce = [], crafting.enforce

    def watching(watermark, proposal, data, count):
        marks = enforce(watermark, proposal, data, count)
        found.append((len(marks.indices), int((marks.pixels.int() - data.pixels[marks.indices]).abs().max())))
        return marks

    monkeypatch.setattr(crafting, "enforce", watching)
    result = bench("keyed", study="eps,rate", options={"study.eps": "4/255", "study.rate": 0.05})
    assert found == [(40, 16), (40, 4), (20, 16)]
    assert [study.points[0].setting for study in result.studies] == [{"eps": "4/255"}, {"rate": "0.05"}]


def test_a_scripts_removal_is_measured_by_the_core(bench):
    @protectkit.register
    class Guard(protectkit.Removal):
        name = "<b>guard"

        def serve(self, model, taker):
            return Served.screened(model, lambda images: images[:, :, -3:, -3:].mean((1, 2, 3)), 1, taker)

    (study,) = bench("badnets", "taggants", study="<b>guard").studies
    before, after, _, without_transform = study.points
    assert after.figures["auroc"] == 1 and after.figures["ba"] == before.figures["ba"]
    assert after.figures["vsr"] < 0.25 and list(without_transform.figures) == ["ba"]


def test_a_removal_may_not_swap_the_architecture(bench):
    protectkit.register(
        type("Swap", (protectkit.Removal,), {"name": "swap", "retrain": lambda *_: build_network("plain", 10, 0)})
    )
    with pytest.raises(InputError, match="must retrain the victim's architecture"):
        bench("badnets", study="swap")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--study prunning", "Did you mean 'pruning'?"),
        ("--study lambda3", "needs a watermark with the option 'lambda3'"),
        ("--study pruning --set pruning.share=0.5,2", "pruning.share=2"),
        ("--study pruning --set pruning.share=,", "lists no value"),
        ("--study rate --set study.rate=0.00001", "marks none"),
        ("--set pruning.share=0.5", "Unknown owner"),
        ("--workers 0", "--workers must be"),
        ("--executor dask", "Valid: local, ray"),
        ("--plan missing.toml", "Cannot read missing.toml"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, tmp_path, small_npz, words, message):
    run = cli("bench", "--watermark", "badnets", "--data", small_npz, *words.split())
    assert run.exit_code == 2 and message in run.stderr and not list(tmp_path.rglob("*.safetensors"))


PLAN = """
Watermark = "badnets"
data = "small.npz"
preset = "smoke"
seeds = 3
study = "pruning"
out = "results"
[set]
"victim.epochs" = 2
pruning.share = [0.2, "1/2"]
[set.badnets]
side = 5
"""


def test_a_plan_file_is_the_command_and_flags_come_first(cli, small_npz, tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN, "utf-8-sig", newline="\r\n")
    run = cli("bench", "--plan", tmp_path / "plan.toml", "--seeds", 1, "--set", "badnets.side=4")
    result = BenchResult.model_validate_json((tmp_path / "results" / "results.json").read_text())
    assert "Study: pruning" in run.stdout and result.seeds == [0]
    assert result.command == (
        "protectkit bench --watermark badnets --data small.npz --study pruning --preset smoke"
        " --set victim.epochs=2 --set pruning.share=0.2,1/2 --set badnets.side=4"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("watermark = dw", "not valid TOML.*line 1"),
        ('watermak = "dw"', "Did you mean 'plan.watermark'"),
        ("seeds = 1\nSeeds = 2", "twice"),
        ("[dw]\neps = 0.1", r"under \[set.dw\]"),
        ('seeds = "many"', "plan.seeds=many"),
    ],
)
def test_a_bad_plan_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_plan_file(tmp_path / "plan.toml")


def test_a_results_folder_beside_the_plan_does_not_hide_a_dataset(tmp_path):
    (tmp_path / "cifar10").mkdir()
    (tmp_path / "plan.toml").write_text('data = "cifar10"\nout = "cifar10"')
    found = read_plan_file(tmp_path / "plan.toml")
    assert (found["data"], found["out"]) == ("cifar10", str(tmp_path / "cifar10"))
