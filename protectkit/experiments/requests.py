"""What every request has: names of methods, `--set`, a preset, and the command line that repeats it."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from protectkit import registry
from protectkit.experiments.presets import PRESETS, Presets, preset_values
from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.options import Options

_BASELINES = {
    "watermarks": ("badnets", "blended", "wanet", "ubw", "label-consistent", "sleeper-agent", "ubw-c"),
    "obstructors": ("only-r", "no-f", "ssd"),
}


class Seeds(Options):
    seeds: int = Field(1, ge=1, le=1000)
    seed: int = Field(0, ge=0)

    @property
    def range(self) -> range:
        return range(self.seed, self.seed + self.seeds)


def typed_names(texts: str | Sequence[str]) -> list[str]:
    """Each text may be several names with commas between them."""
    return [name for text in ([texts] if isinstance(texts, str) else texts) for name in text.replace(",", " ").split()]


def method_names(kind: str, texts: str | Sequence[str], required: bool = True) -> tuple[str, ...]:
    """The names as they are registered, each once. After the first, `all` stands for the baselines of the paper."""
    known, typed = [entry.name for entry in registry.entries(kind).values()], typed_names(texts)
    typed[1:] = [
        one for name in typed[1:] for one in (_BASELINES.get(kind) if name.lower() == "all" else None) or [name]
    ]
    names = tuple(dict.fromkeys(require_known(kind[:-1], name, known) for name in typed))
    if required and not names:
        raise InputError(f"Name {'an' if kind[0] == 'o' else 'a'} {kind[:-1]}. Valid: {', '.join(known)}.")
    return names


@dataclass(frozen=True)
class Choices:
    """A preset, and the options that the user set on top of it, by owner."""

    preset: str
    options: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, preset: str, options: Mapping[str, Any], owners: Sequence[str]) -> "Choices":
        grouped: dict[str, dict[str, Any]] = {}
        for path, value in options.items():
            owner, _, option = path.strip().rpartition(".")
            if not owner:
                raise InputError(
                    f"Write the option '{path}' as owner.{option}, where owner is one of: {', '.join(owners)}."
                )
            grouped.setdefault(require_known("owner of options", owner, owners), {})[option] = value
        return cls(require_known("preset", preset, PRESETS), grouped)

    def settle[OptionsT: Options](
        self, owner: str, options_class: type[OptionsT], presets: Presets, dataset: str = ""
    ) -> OptionsT:
        return options_class.parse(owner, preset_values(presets, self.preset, dataset) | self.options.get(owner, {}))

    def build(self, kind: str, name: str, dataset: str = "") -> Any:
        method = registry.load(kind, name)
        return method(self.settle(name, method.options_class, method.presets, dataset))

    def command(self, verb: Sequence[str], flags: Mapping[str, Any], numbers: Options) -> str:
        """A flag without a value is left out, and one with a list is repeated."""
        given = {
            name: value for name, value in {**flags, "preset": self.preset != "quick" and self.preset}.items() if value
        }
        words = list(verb)
        for name, value in (given | numbers.model_dump(exclude_defaults=True)).items():
            words += [
                word for one in (value if isinstance(value, list) else [value]) for word in (f"--{name}", str(one))
            ]
        for owner, values in self.options.items():
            for name, value in values.items():
                typed = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
                words += ["--set", f"{owner}.{name}={typed}"]
        return shlex.join(["protectkit", *words])
