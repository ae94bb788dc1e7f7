"""`verify`, `challenge` and `arbitrate`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from protectkit import registry
from protectkit.api.shared import Location, cache_folder, display, given, resolved
from protectkit.api.training import Trained
from protectkit.data.files import atomically_filled, atomically_written, require_unused, require_writable
from protectkit.engine.device import choose_device
from protectkit.experiments.requests import Choices
from protectkit.interfaces.errors import InputError
from protectkit.ownership.bundle import recomputed, write_bundle
from protectkit.ownership.challenge import write_challenge
from protectkit.ownership.classes import Classes, ClassMap
from protectkit.ownership.findings import Finding
from protectkit.ownership.inquiry import Inquiry, Wishes
from protectkit.ownership.journal import Journal
from protectkit.ownership.keys import OwnerKey
from protectkit.ownership.questioning import question
from protectkit.ownership.suspects.models import from_callable, from_file
from protectkit.ownership.suspects.recorded import from_record
from protectkit.ownership.suspects.respondent import Feed, Respondent, SuspectOptions
from protectkit.report.verdicts import verdict_page

KeyOrPath = OwnerKey | Location


@dataclass(frozen=True)
class _Case:
    key: str
    inquiry: Inquiry
    suspect: Respondent
    classes: ClassMap
    journal: Journal | None


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _owner(key: KeyOrPath) -> OwnerKey:
    if not isinstance(key, OwnerKey | str | PathLike):
        raise InputError(
            f"The key must be a path, or the `key` of what `protect` returned, not a {type(key).__name__}."
        )
    return key if isinstance(key, OwnerKey) else OwnerKey.load(key)


def _wishes(options: Mapping[str, Any] | None, **values: Any) -> Wishes:
    by_test = Choices.read("quick", options or {}, list(registry.entries("verifiers"))).options
    return Wishes.parse("verify", given(**values, options=by_test))


def _respondent(model: Any, options: SuspectOptions, device: str) -> Respondent:
    if isinstance(model, Trained):
        return from_callable(model.model, "a trained model", Feed(model.size), options, model.classes)
    if isinstance(model, str) and "://" in model:
        from protectkit.ownership.suspects.endpoint import from_url

        return from_url(model, options)
    if isinstance(model, str | PathLike):
        return from_file(Path(model).expanduser(), options, choose_device(device))
    if not callable(model):
        raise InputError(f"A suspect is a callable, a file or a URL, not a {type(model).__name__}.")
    return from_callable(model, getattr(model, "__name__", type(model).__name__), Feed(), options, own=True)


def _class_map(owner: OwnerKey, classes: Classes | None) -> ClassMap:
    return ClassMap.of(owner.statement.marked_classes, owner.statement.classes, classes)


def _check_outputs(report: Location | None, evidence: Location | None, tests: int) -> None:
    if report and resolved(report).suffix.lower() not in (".html", ".htm"):
        raise InputError("--report must end in .html.")
    if evidence and tests > 1:
        raise InputError("--evidence holds one key and one suspect. Test those alone.")
    if evidence and resolved(evidence).exists():
        raise InputError(f"{evidence} already exists. Give another --evidence.")
    for path in filter(None, (report, evidence)):
        require_writable(resolved(path).parent)


def _write_report(report: Location | None, findings: Sequence[Finding]) -> None:
    if report:
        with atomically_written(resolved(report)) as file:
            file.write(verdict_page(findings).encode())


def verify(
    model: Any = None,
    key: KeyOrPath | Sequence[KeyOrPath] = (),
    *,
    answers: Location | Sequence[Location] | None = None,
    classes: Classes | None = None,
    level: float | str | None = None,
    max_queries: int | None = None,
    test: str | None = None,
    options: Mapping[str, Any] | None = None,
    journal: Location | None = None,
    report: Location | None = None,
    evidence: Location | None = None,
    device: str = "auto",
    progress: bool = False,
    **suspect: Any,
) -> Any:
    """Was `model` trained on the release of `key`? Returns a `Finding`, or a list of them if a list was given.

    `model` is a callable from a float NCHW batch in [0, 1] to scores or labels, a file, or a URL. `suspect` takes
    `size`, `normalize`, `batch`, `arch`, `trust_model`, `protocol` and `timeout`, as `protectkit verify` does.
    """
    keys, models, records = _several(key), _several(model), _several(answers)
    if not keys or not (models or records):
        raise InputError("Give --key, and a suspect as --model, --url or --answers.")
    tests, settings = len(keys) * (len(models) + len(records)), SuspectOptions.parse("verify", given(**suspect))
    wishes = _wishes(options, test=test, level=level, max_queries=None)
    if max_queries is not None:
        share = _wishes(None, max_queries=max_queries).max_queries or 0
        wishes = wishes.model_copy(update={"max_queries": share // tests})
    _check_outputs(report, evidence, tests)
    owners, respondents = list(map(_owner, keys)), [_respondent(one, settings, device) for one in models]

    addresses = [one.address for one in respondents if one.address]
    if len({owner.commitment for owner in owners}) < len(owners) or len(set(addresses)) < len(addresses):
        raise InputError("A key or a URL is named twice.")

    cases: list[_Case] = []
    for typed, owner in zip(keys, owners, strict=True):
        path = None if isinstance(typed, OwnerKey) else resolved(typed)
        name = path.name if path else "a key in memory"
        folder = path.with_name(f"{name}.answers") if path else cache_folder(None) / "answers"
        for one in respondents:
            class_map = _class_map(owner, one.classes if classes is None else classes)
            inquiry, kept = Inquiry.planned(owner, class_map.shared, wishes, tests), None
            if journal or one.address:
                address = one.address or f"{one.name} {len(cases)}"
                kept = Journal(resolved(journal) if journal else folder, inquiry.digest, address)
            cases.append(_Case(name, inquiry, one, class_map, kept))
        for record in map(resolved, records):
            inquiry = Inquiry.planned(owner, (class_map := _class_map(owner, classes)).shared, wishes, tests)
            cases.append(_Case(name, inquiry, from_record(record, inquiry, class_map), class_map, None))

    findings = _run(cases, evidence, progress)
    _write_report(report, findings)
    for case in cases:
        if case.journal and (closed := case.journal.close()) and progress:
            print(f"The answers are kept in {closed}. --answers judges them again without queries.", file=sys.stderr)
    return findings if any(isinstance(one, list | tuple) for one in (model, key, answers)) or tests > 1 else findings[0]


def _run(cases: Sequence[_Case], evidence: Location | None, progress: bool) -> list[Finding]:
    if progress:
        done = sum(len(rows) for case in cases if case.journal for rows in case.journal.earlier)
        earlier = f" {done:,} were answered in an earlier run." * bool(done)
        print(f"This takes {sum(case.inquiry.count for case in cases):,} queries.{earlier}", file=sys.stderr)
    findings = []
    with display(progress) as track:
        for case in cases:
            transcript = question(case.inquiry, case.suspect, case.classes, case.journal, track)
            findings.append(case.inquiry.finding(transcript.answers, transcript.unknown, case.key, case.suspect.name))
            if evidence:
                write_bundle(resolved(evidence), case.inquiry, transcript, case.suspect.name)
    return findings


def challenge(
    key: KeyOrPath,
    out: Location,
    *,
    classes: Classes | None = None,
    max_queries: int | None = None,
    test: str | None = None,
    options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> int:
    """Write the queries as image files in the new folder `out`, with a table for the answers. Returns their number."""
    owner, wishes = _owner(key), _wishes(options, test=test, max_queries=max_queries)
    inquiry = Inquiry.planned(owner, _class_map(owner, classes).shared, wishes)
    require_unused(resolved(out))
    with display(progress) as track, atomically_filled(resolved(out)) as folder:
        write_challenge(inquiry, folder, track)
    return inquiry.count


def arbitrate(evidence: Location, commitment: str, *, report: Location | None = None) -> Finding:
    """Check a bundle of `verify` against the commitment that its owner published, and compute the verdict again."""
    _check_outputs(report, None, 1)
    finding = recomputed(resolved(evidence), commitment)
    _write_report(report, [finding])
    return finding
