"""One table, rendered for the terminal, Markdown and LaTeX. Every cell is plain text in all three."""

import re
from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "\n": " "}
    | {"±": r"$\pm$", "Δ": r"$\Delta$", "Ĥ": r"$\hat{H}$", "≤": r"$\leq$", "→": r"$\to$"}
)


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    label_columns: int = 1
    """How many columns on the left name the row. The rest hold figures."""
    quoted_rows: frozenset[int] = frozenset()
    """Rows that quote a paper."""
    notes: list[str] = field(default_factory=list)


def print_table(table: Table, console: Console) -> None:
    # A narrow terminal first wraps the header, then closes the gaps, then wraps cells. It never cuts a figure short.
    columns = list(zip(table.header, *table.rows, strict=True))
    unbroken: list[Any] = [
        columns,
        [[*name.split(), *cells] for name, *cells in columns],
        [" ".join(c).split() for c in columns],
    ]
    layouts = [[max(map(len, column), default=0) for column in pieces] for pieces in unbroken]
    fitting = ((one, gap) for one in layouts for gap in (1, 0) if sum(one) + (1 + gap) * len(one) <= console.width)
    widths, gap = next(fitting, (layouts[-1], 0))
    grid = RichTable(box=box.SIMPLE_HEAD, padding=(0, gap, 0, 0), pad_edge=False, show_edge=False)
    for column, (name, width) in enumerate(zip(table.header, widths, strict=True)):
        justify: JustifyMethod = "left" if column < table.label_columns else "right"
        grid.add_column(Text(name), justify=justify, min_width=width, max_width=width)
    for index, row in enumerate(table.rows):
        grid.add_row(*map(Text, row), style="dim italic" if index in table.quoted_rows else None)
    console.print(Text(table.title, "bold"))
    console.print(grid, crop=False)
    console.print(Text("\n".join(table.notes), "dim"), end="\n\n")


def to_markdown(table: Table) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(plain, cells))} |"

    rule = line(["---"] * table.label_columns + ["---:"] * (len(table.header) - table.label_columns))
    grid = "\n".join([line(table.header), rule, *map(line, table.rows)])
    return "\n\n".join([f"## {plain(table.title)}", grid, *map(plain, table.notes)]) + "\n"


def to_latex(table: Table) -> str:
    """Needs the packages booktabs and graphicx."""

    def line(cells: list[str]) -> str:
        return " & ".join(re.sub(r"^-(?=\d)", "$-$", cell.translate(_LATEX)) for cell in cells) + r" \\"

    alignment = "l" * table.label_columns + "r" * (len(table.header) - table.label_columns)
    caption = " ".join([f"{table.title.split(': ', 1)[-1]}.", *table.notes]).translate(_LATEX)
    lines = [
        r"\begin{table}",
        rf"\caption{{{caption}}}",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
    ]
    lines += [r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}}", r"\end{table}", ""])
