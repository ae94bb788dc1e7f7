"""The Domain Watermark paper's two tables, and ours of the tests' power, from a bench result."""

from statistics import median_high

from protectkit.experiments.paper import PAPER
from protectkit.experiments.results import BUDGETS, SCENARIOS, BenchResult, Row, mean_and_spread, worst_p
from protectkit.report.table import Table

_COLUMNS = {
    "ba": ("BA", ".4f"),
    "vsr": ("VSR", ".4f"),
    "h": ("H", ".2f"),
    "h_rel": ("Ĥ", ".2f"),
    "h_rel_all_classes": ("Ĥ all classes", ".2f"),
    "redirect": ("Redirect", ".2f"),
    "psnr": ("PSNR dB", ".1f"),
    "crafting_seconds": ("Crafting s", ".1f"),
}
_SCENARIO_NAMES = ("Indep-D", "Indep-M", "Malicious")
_ANSWERS = {"labels": "Labels", "probabilities": "Scores"}
_PAPER_LABEL = "(paper)"


def figure_text(mean: float | None, spread: float | None, style: str) -> str:
    if mean is None:
        return "-"
    return f"{mean:z{style}}" if spread is None else f"{mean:z{style}} ±{spread:{style}}"


def p_text(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 else f"{value:.0e}" if value >= 1e-300 else "<1e-300"


def _table(title: str, header: list[str], rows: list[list[str]], label_columns: int, notes: list[str]) -> Table:
    quoted = frozenset(index for index, row in enumerate(rows) if row[0] == _PAPER_LABEL)
    padded = [row + [""] * (len(header) - len(row)) for row in rows]
    return Table(title, header, padded, label_columns, quoted, notes)


def _performance(result: BenchResult, setting: str) -> Table:
    paper = PAPER.get(result.data.name)
    styles = [style for _, style in _COLUMNS.values()]
    rows = [["unmarked", figure_text(result.unmarked.ba, result.unmarked.spread, styles[0])]]
    if paper:
        rows.append([_PAPER_LABEL, figure_text(paper.unmarked_ba, None, styles[0])])
    for row in result.rows:
        figures = (figure_text(getattr(row, name), row.spread[name], style) for name, (_, style) in _COLUMNS.items())
        rows.append([row.method, *figures])
        if paper and row.method in paper.performance:
            rows.append([_PAPER_LABEL, *map(format, paper.performance[row.method], styles)])
    notes = [
        "Ĥ covers the verification samples only. Ĥ all classes and Redirect apply the secret transform to every class:"
        " above 0, the mark makes the model worse there, or steers it to one class."
    ]
    notes += ["Mean ± standard deviation over seeds."] * (len(result.seeds) > 1)
    notes += ["The paper used rate 0.1, larger networks and 150 epochs."] * bool(paper)
    header = ["Method", *(name for name, _ in _COLUMNS.values())]
    return _table(f"Table 1: Watermarks on {setting}", header, rows, 1, notes)


def _verification_row(row: Row, verifier: str) -> list[str]:
    tests = [run.tests[verifier] for run in row.runs]
    cells = [row.method, f"{verifier} ({tests[0]['malicious'].guarantee})"]
    right = 0
    for scenario in SCENARIOS:
        delta_p = mean_and_spread([test[scenario].delta_p for test in tests])
        cells += [figure_text(*delta_p, ".2f"), p_text(worst_p(row.runs, verifier, scenario))]
        expected = "trained-on-data" if scenario == "malicious" else "no-evidence"
        right += sum(test[scenario].verdict == expected for test in tests)
    return [*cells, f"{right}/{len(tests) * len(SCENARIOS)}"]


def _verification(result: BenchResult, setting: str) -> Table:
    paper = PAPER.get(result.data.name)
    rows = []
    for row in result.rows:
        for verifier in row.runs[0].tests:
            rows.append(_verification_row(row, verifier))
            if paper and verifier in paper.verification:
                figures = paper.verification[verifier].values()
                rows.append(
                    [_PAPER_LABEL, "", *(cell for delta_p, p in figures for cell in (f"{delta_p:.2f}", p_text(p)))]
                )
    header = ["Method", "Test", *(cell for name in _SCENARIO_NAMES for cell in (f"{name} ΔP", "p")), "Right"]
    notes = [
        "Independent-D: the marked model, another secret. Independent-M: the benign model, the real secret."
        " Malicious: the marked model, the real secret.",
        f"p ≤ {result.level:g} accuses, which is right only under Malicious. A method's first test gives its verdict."
        " Only an exact test bounds false accusations.",
    ]
    notes += ["p is the worst over seeds; ΔP is mean ± standard deviation."] * (len(result.seeds) > 1)
    return _table(f"Table 2: Verification on {setting}", header, rows, 2, notes)


def median_p(row: Row, answers: str, budget: int) -> float | None:
    """Of two in the middle, the weaker."""
    values = [getattr(power, answers) for run in row.runs for power in run.power if power.queries == budget]
    return None if None in values or not values else median_high(values)


def _power(result: BenchResult, setting: str) -> Table:
    columns = [(answers, budget) for answers in _ANSWERS for budget in BUDGETS]
    found = [[median_p(row, *column) for column in columns] for row in result.rows]
    rows = [
        [row.method, *("-" if p is None else p_text(p) for p in ps)] for row, ps in zip(result.rows, found, strict=True)
    ]
    header = ["Method", *(f"{_ANSWERS[answers]} {budget:,}" for answers, budget in columns)]
    notes = [
        "The first test's p for the marked model, from its labels alone or from its class probabilities, within that"
        " many queries. A dash: the test needs more."
    ]
    notes += ["The median over seeds."] * (len(result.seeds) > 1)
    return Table(f"Table 3: Power on {setting}", header, rows, notes=notes)


def watermark_tables(result: BenchResult) -> list[Table]:
    seeds = f"seed {result.seeds[0]}" if len(result.seeds) == 1 else f"seeds {result.seeds[0]} to {result.seeds[-1]}"
    victim = result.options["victim"]["network"]
    setting = f"{result.data.title} (preset {result.preset}, victim {victim}, rate {result.rate:g}, {seeds})"
    tables = [_performance, _verification, *([_power] if result.rows[0].runs[0].power else [])]
    return [table(result, setting) for table in tables]
