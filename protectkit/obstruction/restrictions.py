"""What `--restrict` means."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from protectkit.data.superclasses import Names, read_names
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import Dataset

_DEFAULT_COUNT = 3


@dataclass(frozen=True)
class Restriction:
    name: str
    classes: frozenset[int]


def _restriction(data: Dataset, name: str, members: Sequence[str]) -> Restriction:
    """A member is a superclass or a class."""
    names = {one for member in members for one in data.superclasses.get(member, (member,))}
    if len(names) == len(data.train.classes):
        raise InputError(f"'{name}' restricts every class of {data.title}. Obstruction needs others to preserve.")
    return Restriction(name, frozenset(map(data.train.classes.index, names)))


def _read(data: Dataset, typed: str) -> tuple[str | None, list[str]]:
    """The name of the file, if `typed` is one, and the classes and superclasses that it names."""
    kind = "attribute" if data.train.multi_label else "class or superclass" if data.superclasses else "class"
    known, path = Names(kind, [*data.superclasses, *data.train.classes]), Path(typed[:4000]).expanduser()
    if whole := known.get(typed):
        return None, [whole]
    if len(path.name.encode()) < 256 and path.is_file():
        return path.stem, read_names(path, known)
    if path.suffix.lower() in (".txt", ".csv", ".tsv"):
        raise InputError(f"The file of restricted classes {typed} does not exist.")
    names = [known.require(name.strip()) for name in typed.split(",") if name.strip()]
    if not names:
        raise InputError("Name the classes to restrict.")
    return None, names


def joint_restriction(data: Dataset, typed: Sequence[str]) -> Restriction:
    """Everything that is named, at once."""
    members = list(dict.fromkeys(name for text in typed or [""] for name in _read(data, text)[1]))
    return _restriction(data, ", ".join(members), members)


def separate_restrictions(data: Dataset, typed: Sequence[str]) -> list[Restriction]:
    """One for each superclass, attribute or file; classes named together are one. By default, the first three."""
    apart = list(data.train.classes if data.train.multi_label else data.superclasses)
    if not typed and not apart:
        raise InputError(f"{data.title} has no superclasses. Give --restrict, or a file as --superclasses.")
    found = []
    for text in typed or apart[:_DEFAULT_COUNT]:
        file, names = _read(data, text)
        together = names if file else [name for name in names if name not in apart]
        found += [_restriction(data, name, [name]) for name in names if name not in together]
        found += [_restriction(data, file or ", ".join(together), together)] if together else []
    return list({restriction.classes: restriction for restriction in found}.values())
