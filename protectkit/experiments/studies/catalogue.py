"""Which studies there are, and what a request for them comes to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from protectkit import registry
from protectkit.experiments.requests import Choices, typed_names
from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.options import several
from protectkit.interfaces.removal import Removal
from protectkit.interfaces.watermark import Watermark

SWEEPS = {"eps": "eps", "rate": "rate", "lambda3": "lambda3", "unseen-domains": "unseen_domains"}
"""With the option that each changes."""
_OF_A_TRANSFORM = ("domains", "tsne")
_STUDIES = (*SWEEPS, "several-domains", "transfer", *_OF_A_TRANSFORM)


def removal_names() -> list[str]:
    return [entry.name for entry in registry.entries("removals").values()]


def study_names(typed: Sequence[str]) -> list[str]:
    """A group leaves out the removals that come through a bridge, which run another project's code."""
    own = [name for name in removal_names() if ":" not in name]
    groups = {"all": [*_STUDIES, *own], "removals": own, "none": []}
    named = (require_known("study", name, [*_STUDIES, *removal_names(), *groups]) for name in typed_names(typed))
    return list(dict.fromkeys(study for name in named for study in groups.get(name, [name])))


def applies(study: str, watermark: Watermark[Any]) -> bool:
    if study in _OF_A_TRANSFORM:
        return watermark.goal is not None
    return SWEEPS.get(study, "rate") in ("rate", *type(watermark.options).model_fields)


def require_applicable(typed: Sequence[str], watermarks: Sequence[Watermark[Any]]) -> None:
    for study in (name.lower() for name in typed_names(typed)):
        if not any(applies(study, watermark) for watermark in watermarks):
            need = "a transform" if study in _OF_A_TRANSFORM else f"the option '{SWEEPS[study]}'"
            raise InputError(f"The study '{study}' needs a watermark with {need}, and none of those named has it.")


@dataclass(frozen=True)
class Strength:
    """A removal with one value of the option that it sweeps."""

    removal: Removal[Any]
    setting: dict[str, str]


def shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def strengths(name: str, choices: Choices, dataset: str) -> list[Strength]:
    method: Any = registry.load("removals", name)
    if method.sweep is None:
        return [Strength(choices.build("removals", name, dataset), {})]
    option, values = method.sweep
    typed = {key.replace("-", "_").lower(): value for key, value in choices.options.get(name, {}).items()}
    if not (values := several(typed.get(option, values))):
        raise InputError(f"{name}.{option} lists no value.")
    built = (
        Choices(choices.preset, {name: typed | {option: value}}).build("removals", name, dataset) for value in values
    )
    return [Strength(one, {option: shown(getattr(one.options, option))}) for one in built]
