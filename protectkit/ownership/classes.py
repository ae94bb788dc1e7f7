"""Which of the suspect's classes is which of the owner's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from protectkit.data.superclasses import Names, below_header
from protectkit.data.tables import read_text
from protectkit.interfaces.errors import InputError

Classes = str | PathLike[str] | Sequence[str] | Mapping[Any, Any]
"""The suspect's classes in the order of its outputs, or its names to the owner's, or a file of either."""


def _from_file(path: Path, ours: Names) -> Sequence[str] | Mapping[Any, Any]:
    if path.suffix.lower() == ".json":
        try:
            stored = json.loads(read_text(path))
        except ValueError as error:
            raise InputError(f"{path} is not JSON: {error}.") from None
        if not isinstance(stored, list | dict):
            raise InputError(f"{path} must hold a list of the suspect's classes, or a mapping.")
        return stored.get("id2label", stored) if isinstance(stored, dict) else stored
    rows = [line.cells for line in below_header(path, ours)]
    if len(rows) == 1:
        return rows[0]
    # ImageNet's lists give several names for one class.
    pairs = [(row[0], row[1] if len(row) == 2 else row[0]) for row in rows]
    if len(dict(pairs)) < len(pairs):
        return [name for _, name in pairs]
    return dict(pairs)


def _numbered(values: Sequence[Any]) -> bool:
    return sorted(map(str, values)) == sorted(map(str, range(len(values))))


@dataclass(frozen=True)
class ClassMap:
    ours: tuple[str, ...]
    """The classes of the key's probes."""
    theirs: tuple[str, ...]
    """The suspect's own names, in the order of its outputs."""
    meanings: tuple[str, ...]
    """The owner's name for each of those."""

    @classmethod
    def of(cls, ours: Sequence[str], dataset_classes: Sequence[str], given: Classes | None) -> Self:
        """Unless others are given, the suspect has the dataset's classes in the dataset's order."""
        known = Names("class", dataset_classes)
        named: Any = dataset_classes if given is None else given
        if isinstance(named, str | PathLike):
            is_list = "," in str(named) and not Path(str(named)[:250]).is_file()
            named = str(named).split(",") if is_list else _from_file(Path(named).expanduser(), known)
        if isinstance(named, Mapping) and _numbered(list(named)):
            named = [named[number] for number in sorted(named, key=int)]
        elif isinstance(named, Mapping) and _numbered(list(named.values())) and all(map(known.get, map(str, named))):
            named = sorted(named, key=lambda name: int(named[name]))  # torchvision's class_to_idx.
        theirs = tuple(str(name).strip() for name in named)
        meanings = tuple(map(str, named.values())) if isinstance(named, Mapping) else theirs
        meanings = tuple(known.get(one) or known.get(own) or one for own, one in zip(theirs, meanings, strict=True))
        found = cls(tuple(ours), theirs, meanings)
        if len(found.shared) < 2:
            raise InputError(
                f"The suspect shares {len(found.shared)} classes with the key, and needs two. The key has"
                f" {', '.join(ours[:5])}, ..., and the suspect {', '.join(theirs[:5])}, .... If they go by other names,"
                " give --classes a table with the suspect's name and yours in each row."
            )
        return found

    @cached_property
    def columns(self) -> np.ndarray:
        """For each output of the suspect, the index of our class, or one past the last for none."""
        numbers = {name: number for number, name in enumerate(self.ours)}
        return np.array([numbers.get(meaning, len(numbers)) for meaning in self.meanings], np.int64)

    @property
    def shared(self) -> list[int]:
        return sorted(set(self.columns.tolist()) - {len(self.ours)})

    @cached_property
    def _by_name(self) -> tuple[Names, dict[str, int]]:
        pairs = [*zip(self.meanings, self.columns, strict=True), *zip(self.theirs, self.columns, strict=True)]
        return Names("class", dict(pairs)), dict(pairs)

    def knows(self, name: str) -> bool:
        return self._by_name[0].get(name) is not None

    def column_of(self, label: Any) -> int:
        """A number is a place in the suspect's order. A name that is not known is none of ours."""
        if isinstance(label, str):
            names, columns = self._by_name
            if found := names.get(label):
                return columns[found]
            if not label.strip():
                raise InputError("The suspect gave an empty label.")
            # Hugging Face calls a class without a name LABEL_3.
            if not (label := label.strip().removeprefix("LABEL_")).isdecimal():
                return len(self.ours)
            label = int(label)
        if not isinstance(label, int | float) or label % 1 != 0 or not 0 <= label < len(self.theirs):
            raise InputError(
                f"The suspect gave the label {str(label)[:40]}, where a name or a number from 0 to"
                f" {len(self.theirs) - 1} was expected. If it has other classes, name them with --classes."
            )
        return int(self.columns[int(label)])
