"""A request to obstruct a backbone, or to compare obstructors, checked in full before any work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from protectkit import registry
from protectkit.data.loading import Data, load_dataset, typed_name
from protectkit.data.sources import Reading
from protectkit.data.superclasses import read_superclasses
from protectkit.experiments.auditing import Attackers, check_learner
from protectkit.experiments.models import network_in, trained
from protectkit.experiments.presets import (
    BENCH_BACKBONE,
    PRETRAINING,
    PROTOCOL,
    RELEASED_BACKBONE,
    RELEASED_PROTOCOL,
    SHORT_AUDIT,
)
from protectkit.experiments.requests import Choices, Seeds, method_names, typed_names
from protectkit.experiments.store import Store
from protectkit.interfaces.errors import InputError, require_known
from protectkit.interfaces.images import Dataset
from protectkit.interfaces.obstruction import FSCLearner, Obstructor
from protectkit.interfaces.options import Options, Share
from protectkit.interfaces.progress import Progress
from protectkit.interfaces.recipe import Recipe
from protectkit.obstruction.backbones import from_module, load_pretrained
from protectkit.obstruction.pretrained import Pretrained
from protectkit.obstruction.protocols import AllClasses, Attributes, Classical, Protocol
from protectkit.obstruction.restrictions import Restriction, joint_restriction, separate_restrictions
from protectkit.obstruction.settings import AuditOptions, BackboneOptions, ProtocolOptions
from protectkit.obstruction.split import Split, split_dataset, without

STUDIES = ("one-shot", "cross-learner", "data", "time")


class Numbers(Seeds):
    budget: Share = Field(0.02, lt=0.5)


@dataclass(frozen=True)
class Task:
    """What to protect from what, as the user typed it."""

    data: Data
    backbone: str | Path | torch.nn.Module | None
    restrict: Sequence[str]
    superclasses: str | Path | None
    attributes: Sequence[str]
    protocol: str | None


@dataclass(frozen=True)
class Request:
    task: Task
    obstructors: Sequence[str]
    learners: Sequence[str]
    preset: str
    options: Mapping[str, Any]
    numbers: Mapping[str, Any]
    studies: Sequence[str] = ()
    release: bool = False
    """If true, all that is restricted is restricted at once, for weights to publish."""


@dataclass(frozen=True)
class Plan:
    command: str
    preset: str
    data: Dataset
    split: Split
    pretrained: Pretrained
    protocols: list[tuple[Restriction, Protocol]]
    """One for each restriction and seed."""
    obstructors: list[Obstructor[Any]]
    learners: list[FSCLearner[Any]]
    studies: list[str]
    backbone_options: BackboneOptions
    protocol_options: ProtocolOptions
    audit_options: AuditOptions
    attackers: Attackers
    other_options: dict[str, Options]
    numbers: Numbers


def file_name(path: object) -> str | None:
    """Results are shared, so they name no folder of the machine that made them."""
    if isinstance(path, torch.nn.Module):
        return type(path).__name__
    return None if path is None else Path(str(path)).name if Path(str(path)[:250]).exists() else str(path)


def _command(request: Request, choices: Choices, numbers: Numbers, obstructors: Sequence[str]) -> str:
    source, data = request.task.backbone, typed_name(request.task.data)
    flags = {
        "obstructor": obstructors[0],
        "baselines": ",".join(obstructors[1:]),
        "learners": ",".join(typed_names(request.learners)),
        "data": not request.release and data,
        "backbone": file_name(source),
        "restrict": list(map(file_name, request.task.restrict)),
        "superclasses": file_name(request.task.superclasses),
        "attributes": ",".join(request.task.attributes),
        "protocol": request.task.protocol,
        "study": ",".join(typed_names(request.studies)),
    }
    return choices.command(["obstruct", str(data)] if request.release else ["bench"], flags, numbers)


def _studies(request: Request) -> list[str]:
    """All of them take minutes on the small backbone, and hours on a real one."""
    typed = typed_names(request.studies) or [
        "none" if request.release else "one-shot" if request.task.backbone else "all"
    ]
    named = {require_known("study", name, [*STUDIES, "all", "none"]) for name in typed}
    return [study for study in STUDIES if named & {study, "all"}]


def read_data(task: Task, pretrained: Pretrained | None, options: ProtocolOptions, cache: Path) -> Dataset:
    reading = Reading(
        train_images=max(options.train_images, 3 * options.shots + 10),
        test_images=options.test_images,
        attributes=tuple(typed_names(task.attributes)),
    )
    if pretrained:
        reading = replace(reading, side=pretrained.reading_side)
    data = load_dataset(task.data, cache / "datasets", reading)
    if task.attributes and not data.train.multi_label:
        raise InputError(f"{data.title} has classes, not attributes, so --attributes does not apply.")
    if task.superclasses is None:
        return data
    return replace(data, superclasses=read_superclasses(Path(task.superclasses).expanduser(), data.train.classes))


def _protocol(typed: str | None, data: Dataset, has_text: bool) -> type[Protocol]:
    fitting: list[type[Protocol]] = [Attributes] if data.train.multi_label else [Classical, AllClasses]
    by_name = {protocol.name: protocol for protocol in fitting}
    return by_name[require_known("protocol", typed, by_name)] if typed else fitting[-has_text]


def _default_learners(data: Dataset, has_text: bool) -> tuple[str, ...]:
    if data.train.multi_label:
        return ("ce",) if has_text else ("ridge",)
    return ("ce", "coop", "tip-adapter") if has_text else ("protonet", "metaoptnet")


def _pretrain(data: Dataset, split: Split, recipe: Recipe, store: Store, progress: Progress) -> Pretrained:
    """On every class, as a public backbone is, but on no image that the learner or validation will get."""
    if data.train.multi_label:
        raise InputError("Attributes need a --backbone.")
    model = trained(store, without(data.train, split.learner, split.validation), recipe, 0, progress, "the backbone")
    return from_module(network_in(model, store.device), name=f"a {recipe.network} network pretrained on it")


def make_plan(request: Request, store: Store, cache: Path, progress: Progress) -> Plan:
    obstructors = method_names("obstructors", request.obstructors)
    if request.release and len(obstructors) > 1:
        raise InputError("obstruct takes one obstructor. To compare several, use bench.")
    learners = method_names("learners", request.learners, required=False)
    owners = [*obstructors, *(learners or method_names("learners", list(registry.entries("learners"))))]
    owners += ["backbone", "protocol", "audit"] + ["pretraining"] * (request.task.backbone is None)
    choices, studies = Choices.read(request.preset, request.options, owners), _studies(request)
    numbers = Numbers.parse("obstruct" if request.release else "bench", request.numbers)
    backbone_options = choices.settle(
        "backbone", BackboneOptions, RELEASED_BACKBONE if request.release else BENCH_BACKBONE
    )
    options = choices.settle("protocol", ProtocolOptions, PROTOCOL)
    usual = {"shots": [options.shots]}
    audit = choices.settle("audit", AuditOptions, {choices.preset: {**SHORT_AUDIT[choices.preset], **usual}})
    # Finds bad values and missing packages now, rather than after a download.
    for kind, names in (("obstructors", obstructors), ("learners", learners)):
        for name in names:
            choices.build(kind, name)

    pretrained = None if request.task.backbone is None else load_pretrained(request.task.backbone, backbone_options)
    data, has_text = read_data(request.task, pretrained, options, cache), bool(pretrained and pretrained.text)
    learners = learners or _default_learners(data, has_text)[: 1 if request.release else None]
    if idle := set(choices.options) & (set(registry.entries("learners")) - set(map(str.lower, learners))):
        raise InputError(f"--set names the learner '{min(idle)}', which is not in use. Add it to --learners.")
    built = [choices.build("learners", name, data.name) for name in learners]
    for learner in built:
        check_learner(learner, data, pretrained)
    restrictions = (
        [joint_restriction(data, request.task.restrict)]
        if request.release
        else separate_restrictions(data, request.task.restrict)
    )
    protocol = _protocol(request.task.protocol, data, has_text)
    options = choices.settle(
        "protocol", ProtocolOptions, RELEASED_PROTOCOL if request.release else PROTOCOL, protocol.name
    )
    split = split_dataset(data, options)
    protocols = [
        (restriction, protocol(split, restriction.classes, options, seed, store.device))
        for seed in numbers.range
        for restriction in restrictions
    ]
    other_options: dict[str, Options] = {}
    if pretrained is None:
        other_options["pretraining"] = recipe = choices.settle("pretraining", Recipe, PRETRAINING, data.name)
        pretrained = _pretrain(data, split, recipe, store, progress)
    methods = [choices.build("obstructors", name, protocol.name) for name in obstructors]
    if backbone_options.blocks and "blocks" not in map(str.lower, choices.options.get("backbone", {})):
        needed = math.ceil(max(method.reach for method in methods) * len(pretrained.layout.blocks))
        backbone_options = backbone_options.model_copy(update={"blocks": max(backbone_options.blocks, needed)})
    return Plan(
        command=_command(request, choices, numbers, obstructors),
        preset=choices.preset,
        data=data,
        split=split,
        pretrained=pretrained,
        protocols=protocols,
        obstructors=methods,
        learners=built,
        studies=[study for study in studies if study != "one-shot" or protocol is Classical],
        backbone_options=backbone_options,
        protocol_options=options,
        audit_options=audit,
        attackers=Attackers.registered(choices, data, pretrained),
        other_options=other_options,
        numbers=numbers,
    )
