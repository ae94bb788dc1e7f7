"""`bench --plan FILE.toml`: the command's flags as keys, and `--set` as a table."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from protectkit.data.loading import KNOWN_NAMES
from protectkit.data.tables import read_text
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.options import Options

_Names = Annotated[
    list[str], BeforeValidator(lambda value: list(map(str, value if isinstance(value, list) else [value])))
]
_Share = float | str | None
_INPUTS, _OUTPUTS = ("data", "backbone", "superclasses"), ("out", "cache")


class _Flags(Options):
    watermark: str | None = None
    obstructor: str | None = None
    baselines: _Names = []
    data: str | None = None
    preset: str | None = None
    seeds: int | None = None
    seed: int | None = None
    rate: _Share = None
    level: _Share = None
    learners: _Names = []
    backbone: str | None = None
    restrict: _Names = []
    superclasses: str | None = None
    attributes: _Names = []
    protocol: str | None = None
    study: _Names = []
    budget: _Share = None
    set: dict[str, Any] = {}
    device: str | None = None
    executor: str | None = None
    workers: int | None = None
    out: str | None = None
    cache: str | None = None


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        yield from _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def read_plan_file(path: Path) -> dict[str, Any]:
    """The arguments of `bench` that it gives. Its paths start from its own folder."""
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    if len({name.lower() for name in table}) < len(table):
        raise InputError(f"{path} has a key twice, in different letter case.")
    if tables := [name for name, value in table.items() if isinstance(value, dict) and name.lower() != "set"]:
        raise InputError(f"{path} has the table [{tables[0]}]. Options go under [set.{tables[0]}].")
    arguments = _Flags.parse("plan", table).model_dump(exclude_unset=True)

    def beside(typed: str, always: bool = False) -> str:
        found = path.parent / Path(typed).expanduser()
        # As on the command line, a folder hides a dataset's name only if it is written as a path.
        named = found.is_dir() and typed.lower() in KNOWN_NAMES
        return str(found) if always or (os.path.exists(found) and not named) else typed  # noqa: PTH110

    arguments |= {name: beside(arguments[name], name in _OUTPUTS) for name in arguments.keys() & {*_INPUTS, *_OUTPUTS}}
    arguments["restrict"] = tuple(map(beside, arguments.get("restrict", ())))
    options = dict(_flattened(arguments.pop("set", {})))
    return arguments | {"options": options}
