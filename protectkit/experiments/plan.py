"""A request for the watermark bench, checked in full before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from protectkit import registry
from protectkit.data.loading import Data, typed_name
from protectkit.experiments.presets import STUDY, SURROGATE, VICTIM
from protectkit.experiments.requests import Choices, Seeds, method_names, typed_names
from protectkit.experiments.studies.catalogue import Strength, removal_names, require_applicable, strengths, study_names
from protectkit.interfaces.options import Share
from protectkit.interfaces.recipe import Recipe
from protectkit.interfaces.verifier import Verifier
from protectkit.interfaces.watermark import Watermark
from protectkit.ownership.settings import StudyOptions


class Numbers(Seeds):
    rate: Share = 0.1
    level: Share = Field(0.01, lt=1)


@dataclass(frozen=True)
class Request:
    """What the user asked for, with every name spelt as it is registered."""

    watermarks: tuple[str, ...]
    data: str | None
    numbers: Numbers
    choices: Choices
    studies: tuple[str, ...]
    """As typed: a group passes over what does not apply, where a name is refused."""

    def command(self) -> str:
        """The command line that repeats this request. A data file goes by its name alone."""
        first, *baselines = self.watermarks
        flags = {"watermark": first, "baselines": ",".join(baselines), "data": self.data}
        flags["study"] = ",".join(self.studies)
        return self.choices.command(["bench"], flags, self.numbers)


@dataclass(frozen=True)
class Plan:
    """A request with every option settled."""

    watermarks: list[Watermark[Any]]
    verifiers: dict[str, Verifier[Any]]
    victim: Recipe
    surrogate: Recipe
    seeds: range
    rate: float
    level: float
    studies: list[str]
    study_options: StudyOptions
    removals: dict[str, list[Strength]]


def _verifier_names(watermarks: Sequence[str]) -> list[str]:
    classes: list[Any] = [registry.load("watermarks", name) for name in watermarks]
    return list(dict.fromkeys(name for watermark in classes for name in watermark.verifiers))


def read_request(
    watermarks: Sequence[str],
    data: Data,
    preset: str,
    options: Mapping[str, Any],
    studies: Sequence[str],
    **numbers: Any,
) -> Request:
    names = method_names("watermarks", watermarks)
    chosen = study_names(studies)
    owners = [*names, *_verifier_names(names), "victim", "surrogate", *["study"] * bool(chosen)]
    choices = Choices.read(preset, options, owners + [name for name in chosen if name in removal_names()])
    request = Request(names, typed_name(data), Numbers.parse("bench", numbers), choices, tuple(typed_names(studies)))
    # Finds bad values now, rather than after a download.
    require_applicable(studies, make_plan(request, dataset="").watermarks)
    return request


def make_plan(request: Request, dataset: str) -> Plan:
    choices, numbers, studies = request.choices, request.numbers, study_names(request.studies)
    return Plan(
        watermarks=[choices.build("watermarks", name, dataset) for name in request.watermarks],
        verifiers={name: choices.build("verifiers", name, dataset) for name in _verifier_names(request.watermarks)},
        victim=choices.settle("victim", Recipe, VICTIM, dataset),
        surrogate=choices.settle("surrogate", Recipe, SURROGATE, dataset),
        seeds=numbers.range,
        rate=numbers.rate,
        level=numbers.level,
        studies=studies,
        study_options=choices.settle("study", StudyOptions, STUDY),
        removals={name: strengths(name, choices, dataset) for name in studies if name in removal_names()},
    )
