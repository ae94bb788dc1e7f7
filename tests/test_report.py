import csv
import re
from io import StringIO
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from rich.console import Console

from protectkit import BenchResult, ObstructionResult
from protectkit.report.files import tables_of, to_csv
from protectkit.report.progress import progress_bars
from protectkit.report.table import Table, print_table, to_latex, to_markdown
from protectkit.report.watermark_tables import watermark_tables

RESULTS = Path(__file__).parents[1] / "benchmarks" / "results"
AWKWARD = Table("[bold]a_b", ["name", "x"], [["[red]50% | <b> & \\input", "-0.123456"]])


def printed(table, width):
    console = Console(file=StringIO(), width=width)
    print_table(table, console)
    return console.file.getvalue()


def test_text_stays_text():
    assert "[bold]a_b" in printed(AWKWARD, 80) and "[red]50%" in printed(AWKWARD, 80)
    assert r"| \[red\]50% \| \<b\> \& \\input | -0.123456 |" in to_markdown(AWKWARD)
    assert r"50\% \textbar{} \textless{}b\textgreater{} \& \textbackslash{}input & $-$0.123456 \\" in to_latex(AWKWARD)
    rows = list(csv.reader(StringIO(to_csv([{"class": "=SUM(A1,A2)", "h_rel": -0.5}]))))
    assert rows == [["class", "h_rel"], ["'=SUM(A1,A2)", "-0.5"]]


def test_a_narrow_terminal_cuts_no_figure():
    assert "-0.123456" in printed(AWKWARD, 10)


def test_progress_shows_the_time_left_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress_bars() as track:
        assert [(a, b) for a in track("xy", "[outer]") for b in track([1], "inner")] == [("x", 1), ("y", 1)]
    shown = capsys.readouterr()
    assert not shown.out and re.search(r"\[outer\].*1/2.*left.*\d:\d\d:\d\d", shown.err)


def stored(folder):
    return TypeAdapter(BenchResult | ObstructionResult).validate_json((folder / "results.json").read_text("utf-8"))


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in RESULTS.glob("*/results.json")), ids=lambda path: path.name
)
def test_committed_results_open_whole_and_give_their_tables(folder):
    assert stored(folder).model_dump_json(indent=1, exclude_unset=True) + "\n" == (folder / "results.json").read_text(
        "utf-8"
    )
    assert "\n".join(map(to_markdown, tables_of(stored(folder)))) == (folder / "tables.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["cifar10", "digits-3-seeds"])
def test_the_tables_fit_80_columns(name):
    lines = [line for table in watermark_tables(stored(RESULTS / name)) for line in printed(table, 80).splitlines()]
    assert max(map(len, lines)) <= 80


def test_the_papers_figures_stand_beside_ours_on_its_datasets_only():
    performance, verification = watermark_tables(stored(RESULTS / "cifar10"))
    assert [row[0] for row in performance.rows[:4]] == ["unmarked", "(paper)", "dw", "(paper)"]
    assert performance.rows[3][1:5] == ["0.9086", "0.9045", "0.10", "-0.77"] and "1e-54" in verification.rows[2]
    assert not any(table.quoted_rows for table in watermark_tables(stored(RESULTS / "digits")))
