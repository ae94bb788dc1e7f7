"""Naming classes: one by one, by superclass, or in a file."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path

from protectkit.data.tables import Line, folded, read_lines, read_text
from protectkit.interfaces.errors import InputError

Superclasses = Mapping[str, tuple[str, ...]]

_HEADING = re.compile(
    r"((super|restricted|fine|coarse|their|our|my|your|suspect|model|dataset) ?)?"
    r"(class|label|name|group|categor|attribute|wnid|synset)(e?s|y|ies)?( (name|id)s?)?|restricted|theirs|ours|suspect"
)
_LISTED = 30


class Names:
    """Finds a name whatever its letter case, and with spaces for underscores."""

    def __init__(self, kind: str, names: Iterable[str]) -> None:
        self.kind, self.names = kind, list(names)
        self._spellings = {folded(name): name for name in self.names} | {name: name for name in self.names}

    def get(self, typed: str) -> str | None:
        return self._spellings.get(typed) or self._spellings.get(folded(typed))

    def require(self, typed: str, place: str = "") -> str:
        if found := self.get(typed):
            return found
        nearest = get_close_matches(folded(typed), self._spellings, n=1, cutoff=0.5)
        hint = f" Did you mean '{self._spellings[nearest[0]]}'?" if nearest else ""
        valid = ", ".join(self.names[:_LISTED]) + ", ..." * (len(self.names) > _LISTED)
        raise InputError(f"{place}Unknown {self.kind} '{typed}'.{hint} Valid: {valid}.")


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    """From (class, superclass) pairs."""
    spellings: dict[str, str] = {}
    members: dict[str, dict[str, None]] = {}
    for name, superclass in pairs:
        members.setdefault(spellings.setdefault(folded(superclass), superclass), {})[name] = None
    return {superclass: tuple(names) for superclass, names in members.items()}


def _headings(line: Line) -> set[int]:
    return {column for column, cell in enumerate(line.cells) if _HEADING.fullmatch(folded(cell))}


def below_header(path: Path, known: Names, least: int = 1) -> list[Line]:
    """The rows under the header, with their filled cells. Without a header, a title could be a misspelt class.

    A column such as `notes`, with no usual heading and no known name, is left out if `least` others remain.
    """
    lines = read_lines(path)
    top = list(takewhile(lambda line: not any(map(known.get, line.cells)), lines))
    header = max(filter(_headings, reversed(top)), key=lambda line: len(_headings(line)), default=None)
    kept = set(range(max((len(line.cells) for line in lines), default=0)))
    if header:
        lines = [line for line in lines if line.number > header.number and line.cells != header.cells]
        meant = _headings(header)
        meant |= {column for line in lines for column, cell in enumerate(line.cells) if known.get(cell)}
        kept = meant if len(meant) >= least else kept
    filled = (Line(one.number, [cell for at, cell in enumerate(one.cells) if cell and at in kept]) for one in lines)
    return [line for line in filled if line.cells]


def read_names(path: Path, known: Names) -> list[str]:
    lines = below_header(path, known)
    if not lines:
        raise InputError(f"{path} names no class.")
    return [known.require(cell, f"{path}, line {line.number}: ") for line in lines for cell in line.cells]


def _pairs_in_json(path: Path, known: Names) -> list[tuple[str, str]]:
    try:
        stored = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    if not isinstance(stored, dict) or not all(isinstance(members, list) for members in stored.values()):
        raise InputError(f'{path} must map each superclass to a list of classes, as in {{"pets": ["cat", "dog"]}}.')
    return [(known.require(str(name), f"{path}: "), group) for group, members in stored.items() for name in members]


def _pairs_in_table(path: Path, known: Names) -> list[tuple[str, str]]:
    lines = below_header(path, known, least=2)
    for line in lines:
        if len(line.cells) != 2:
            raise InputError(f"{path}, line {line.number}: expected a class and its superclass, not {line.cells}.")
    column = max((0, 1), key=lambda column: len({known.get(line.cells[column]) for line in lines} - {None}))
    return [
        (known.require(line.cells[column], f"{path}, line {line.number}: "), line.cells[1 - column]) for line in lines
    ]


def read_superclasses(path: Path, classes: Sequence[str]) -> Superclasses:
    pairs = (_pairs_in_json if path.suffix.lower() == ".json" else _pairs_in_table)(path, Names("class", classes))
    if not pairs:
        raise InputError(f"{path} names no superclass.")
    return grouped(pairs)
