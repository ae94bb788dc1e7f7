"""Answers that were given already: a filled-in challenge, or the journal of an earlier run."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from protectkit.data.tables import Line, folded, read_lines
from protectkit.interfaces.errors import InputError
from protectkit.ownership.challenge import query_names
from protectkit.ownership.classes import ClassMap
from protectkit.ownership.inquiry import Inquiry
from protectkit.ownership.journal import read_journal
from protectkit.ownership.suspects.respondent import Respondent

_QUERY = re.compile(r"(?:.*[/\\])?([0-9a-f]{16})(?:\.png)?", re.IGNORECASE)
_LABEL = re.compile(r"((top ?\d+|predicted) )?(label|class|prediction|pred|answer)( ?\d+| name| id)?|top ?\d+")
_SCORE = re.compile(r"(top ?\d+ )?(score|probability|prob|confidence)( ?\d+)?")
_BATCH = 1000


def _number(cell: str) -> float | None:
    """Spreadsheets write 0,25 and 25% and a long minus sign too."""
    try:
        cell = unicodedata.normalize("NFKC", cell)
        return float(cell.replace(",", ".").replace("−", "-").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return None


class _Columns:
    """What the cells of a row mean, from the headings if there are any."""

    def __init__(self, path: Path, header: list[str], first: Line, file: int, classes: ClassMap) -> None:
        self.path, self.classes = path, classes
        # pandas writes its index under an empty heading.
        filled = [column for column, cell in enumerate(header or first.cells) if cell and column != file]
        names = {column: header[column] for column in filled if header}
        self.named = {column: name for column, name in names.items() if classes.knows(name)}
        self.labels = [column for column, name in names.items() if _LABEL.fullmatch(folded(name))]
        self.scores = [column for column, name in names.items() if _SCORE.fullmatch(folded(name))]
        numeric = [
            column for column in filled if column < len(first.cells) and _number(first.cells[column]) is not None
        ]
        if len(self.named) > 1:
            self.named |= {column: names[column] for column in numeric if column not in self.labels + self.scores}
            if lacking := set(classes.shared) - {classes.column_of(name) for name in self.named.values()}:
                raise InputError(
                    f"{path} has no column for '{classes.ours[min(lacking)]}'. If the suspect lacks that class, give"
                    " its classes to `challenge` and to `verify` as --classes."
                )
        self.vector = [column for column in numeric if len(self.labels) > 1 or column not in self.labels]
        if len(self.vector) != len(classes.theirs) and (self.labels or len(numeric) < max(2, len(filled))):
            self.vector, self.labels = [], self.labels or filled

    def _cell(self, line: Line, column: int) -> str:
        if column >= len(line.cells) or not line.cells[column]:
            raise InputError(f"{self.path}, line {line.number} has no answer in column {column + 1}.")
        return line.cells[column]

    def _score(self, line: Line, column: int) -> float:
        if (value := _number(cell := self._cell(line, column))) is None:
            raise InputError(f"{self.path}, line {line.number}: '{cell}' is not a number.")
        return value

    def _label(self, line: Line, column: int) -> Any:
        cell = self._cell(line, column)
        return cell if self.classes.knows(cell) or (value := _number(cell)) is None else value

    def answer(self, line: Line) -> Any:
        if len(self.named) > 1:
            return [(name, self._score(line, column)) for column, name in self.named.items()]
        if self.vector:
            return [self._score(line, column) for column in self.vector]
        if not self.labels:
            raise InputError(f"{self.path} has no column of answers.")
        labels = [self._label(line, column) for column in self.labels]
        if len(self.scores) != len(labels):
            return labels[0] if len(labels) == 1 else [{"label": label} for label in labels]
        scores = (self._score(line, column) for column in self.scores)
        return [{"label": label, "score": score} for label, score in zip(labels, scores, strict=True)]


def _read_table(path: Path, names: Sequence[str], classes: ClassMap) -> list[Any]:
    lines = read_lines(path)
    start = next((index for index, line in enumerate(lines) if any(map(_QUERY.fullmatch, line.cells))), None)
    if start is None:
        raise InputError(f"{path} names no image of a challenge.")
    file = next(column for column, cell in enumerate(lines[start].cells) if _QUERY.fullmatch(cell))
    header = lines[start - 1].cells if start and sum(map(bool, lines[start - 1].cells)) > 1 else []
    columns, wanted = _Columns(path, header, lines[start], file, classes), set(names)
    answers: dict[str, Any] = {}
    for line in (line for line in lines[start:] if line.cells != header):
        match = _QUERY.fullmatch("".join(line.cells[file : file + 1]))
        if not match or (name := match[1].lower()) not in wanted:
            raise InputError(
                f"{path}, line {line.number} names no image of this challenge. Give the key, --classes and"
                " --max-queries that the challenge was made with."
            )
        if repr(answers.setdefault(name, answer := columns.answer(line))) != repr(answer):
            raise InputError(f"{path}, line {line.number} gives {name}.png another answer than an earlier line.")
    if missing := [name for name in names if name not in answers]:
        raise InputError(f"{path} lacks {len(missing):,} of the {len(names):,} answers, such as {min(missing)}.png.")
    return [answers[name] for name in names]


def from_record(path: Path, inquiry: Inquiry, classes: ClassMap) -> Respondent:
    if path.suffix == ".jsonl":
        rows = [row for batch in read_journal(path, inquiry.digest) for row in batch]
    else:
        rows = _read_table(path, query_names(inquiry), classes)
    return Respondent(path.name, lambda pixels, start: rows[start : start + len(pixels)], _BATCH)
