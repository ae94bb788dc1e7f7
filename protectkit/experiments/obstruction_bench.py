"""Obstruct up to the budget, and measure what each learner loses."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from protectkit.experiments.executors.base import Executor
from protectkit.experiments.obstruction_cells import Cells, Checkpoint, Trajectory
from protectkit.experiments.obstruction_plan import Plan
from protectkit.experiments.obstruction_results import (
    ChangedBackbone,
    Drops,
    ObstructionResult,
    Outcome,
    Point,
    Row,
    Run,
    drop_ratio,
)
from protectkit.experiments.results import DataRecord
from protectkit.experiments.store import Store
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.obstruction import FSCLearner
from protectkit.interfaces.progress import Progress
from protectkit.obstruction.choosing import Stop, best_multiple, stop_within
from protectkit.obstruction.protocols import Attempt, Protocol
from protectkit.obstruction.scores import Scores

_MULTIPLES = (2, 3, 4)


@dataclass
class Trial:
    """One trajectory, and the learners' attempts at its weights."""

    trajectory: Trajectory
    visited: set[float] = field(default_factory=set)

    @property
    def protocol(self) -> Protocol:
        return self.trajectory.protocol

    def attempt(self, learner: FSCLearner[Any]) -> Attempt:
        return Attempt(learner, self.protocol.options.shots)

    def scores(
        self, position: float, attempt: Attempt, part: str, rate: float = 1, others: list[int] | None = None
    ) -> Scores:
        attempt = replace(attempt, learner=attempt.learner.scaled(rate=rate))
        examined = self.trajectory.cells.examined(self.protocol, self.trajectory.at(position), attempt)
        return self.protocol.scores(examined, part, others)

    def stop(self, learners: Sequence[FSCLearner[Any]], budget: float) -> Stop:
        def collateral(position: float) -> float:
            self.visited.add(position)
            others = (
                [self.scores(at, self.attempt(one), "validation", others=group).other for at in (0, position)]
                for one in learners
                for group in self.protocol.budgeted
            )
            return max((before - after).mean().item() for before, after in others)

        return stop_within(budget, collateral, self.trajectory.obstructor.rounds, self.protocol.options.refinements)

    def best_rates(self, position: float, attempt: Attempt) -> list[float]:
        """For the original weights and for those at `position`."""
        return [
            best_multiple(lambda rate, at=at: self.scores(at, attempt, "validation", rate).balanced)  # type: ignore[misc]
            for at in (0, position)
        ]

    def outcome(self, position: float, attempt: Attempt, best_rates: Sequence[float]) -> Outcome:
        def drops(rates: Sequence[float]) -> Drops:
            sides = zip((0, position), rates, strict=True)
            return Drops.between(*(self.scores(at, attempt, "test", rate) for at, rate in sides))

        return Outcome(**dict(drops((1, 1))), best_rate=drops(best_rates))

    def point(self, position: float, attempt: Attempt) -> Point:
        scores = {part: self.scores(position, attempt, part) for part in ("validation", "test")}
        means = {
            f"{part}_{side}": getattr(scored, side).mean().item()
            for part, scored in scores.items()
            for side in ("restricted", "other")
        }
        return Point(position=position, **means)


def _studies(
    plan: Plan, trial: Trial, position: float, attempt: Attempt, rates: Sequence[float]
) -> dict[str, dict[str, Outcome]]:
    """A learner with other shots or more time keeps the learning rates that were best for it. Others find their own."""
    most_shots = trial.protocol.learner_pool.fewest
    variants = {
        "one-shot": {"1 shot": replace(attempt, shots=1)},
        "cross-learner": {learner.name: trial.attempt(learner) for learner in plan.learners},
        "data": {
            f"{n}x": replace(attempt, shots=n * attempt.shots) for n in _MULTIPLES if n * attempt.shots <= most_shots
        },
        "time": {f"{n}x": replace(attempt, time=n) for n in _MULTIPLES},
    }
    first = trial.trajectory.obstructor is plan.obstructors[0]
    return {
        study: {
            setting: trial.outcome(
                position, variant, trial.best_rates(position, variant) if study == "cross-learner" else rates
            )
            for setting, variant in variants[study].items()
        }
        for study in plan.studies
        if first or study == "one-shot"
    }


def _run(plan: Plan, trial: Trial, restricted: str, stop: Stop, learner: FSCLearner[Any]) -> Run:
    attempt, position, names = trial.attempt(learner), stop.position, plan.data.train.classes
    rates = trial.best_rates(position, attempt)
    outcome = trial.outcome(position, attempt, rates)
    before, after = (trial.scores(at, attempt, "test").of_class for at in (0, position))
    labels = sorted(trial.protocol.restricted + trial.protocol.judged)
    findings = trial.trajectory.cells.audited(trial.protocol, trial.trajectory.at(position))
    return Run(
        **dict(outcome),
        restricted=restricted,
        restricted_classes=[names[label] for label in trial.protocol.restricted],
        seed=trial.protocol.seed,
        position=position,
        budget_reached=stop.budget_reached,
        drop_ratio=drop_ratio(outcome, stop.budget_reached),
        original_rate_multiple=rates[0],
        obstructed_rate_multiple=rates[1],
        drop_by_class={names[label]: before(label) - after(label) for label in labels},
        curve=[trial.point(at, attempt) for at in sorted({0, *trial.visited})],
        studies=_studies(plan, trial, position, attempt, rates),
        unseen_classes=[names[label] for label in trial.protocol.unseen],
        audit=findings.tasks[0],
        audit_unseen=findings.unseen,
    )


def _result(plan: Plan, store: Store, runs: dict[tuple[str, str], list[Run]]) -> ObstructionResult:
    pretrained, blocks = plan.pretrained, len(plan.pretrained.layout.blocks)
    options = {method.name: method.options for method in [*plan.obstructors, *plan.learners]}
    options |= {"backbone": plan.backbone_options, "protocol": plan.protocol_options, "audit": plan.audit_options}
    options |= plan.other_options
    return ObstructionResult(
        command=plan.command,
        data=DataRecord.of(plan.data),
        backbone=ChangedBackbone.of(
            pretrained,
            changed_blocks=blocks - pretrained.frozen_blocks(plan.backbone_options.blocks),
            blocks=blocks,
        ),
        protocol=plan.protocols[0][1].name,
        preset=plan.preset,
        seeds=list(plan.numbers.range),
        budget=plan.numbers.budget,
        options={owner: values.model_dump(mode="json") for owner, values in options.items()},
        **store.provenance(),
        rows=[Row.of(method, learner, found) for (method, learner), found in runs.items()],
    )


def _opened(plan: Plan, store: Store, progress: Progress) -> Cells:
    """A worker's device may not be the one that the plan was made for."""
    protocols = [(restriction, protocol.on(store.device)) for restriction, protocol in plan.protocols]
    return Cells(replace(plan, protocols=protocols), store, progress)


def _compared(obstructor: int, restricted: int, learner: int, cells: Cells) -> Run:
    plan = cells.plan
    (restriction, protocol), learners = plan.protocols[restricted], [plan.learners[learner]]
    trial = Trial(Trajectory(cells, protocol, plan.obstructors[obstructor], learners))
    return _run(plan, trial, restriction.name, trial.stop(learners, plan.numbers.budget), learners[0])


def compare_obstructors(plan: Plan, executor: Executor) -> ObstructionResult:
    """Each learner meets an obstruction that was made, and stopped, for it alone."""
    places = list(product(range(len(plan.obstructors)), range(len(plan.protocols)), range(len(plan.learners))))
    found = executor.map(partial(_opened, plan), [partial(_compared, *place) for place in places], "Obstructions")
    runs: dict[tuple[str, str], list[Run]] = {}
    for (obstructor, _, learner), run in zip(places, found, strict=True):
        runs.setdefault((plan.obstructors[obstructor].name, plan.learners[learner].name), []).append(run)
    return _result(plan, executor.store, runs)


def obstruct_for_release(plan: Plan, store: Store, progress: Progress) -> ObstructionResult:
    """One obstruction against all the learners, within the budget for each. It is left in `plan.pretrained`."""
    (obstructor,), ((restriction, protocol),) = plan.obstructors, plan.protocols
    cells = Cells(plan, store, progress)
    trial = Trial(Trajectory(cells, protocol, obstructor, plan.learners))
    stop = trial.stop(plan.learners, plan.numbers.budget)
    if not stop.position:
        raise InputError(
            f"Even a small part of one round of '{obstructor.name}' costs the other classes more than the budget of"
            f" {plan.numbers.budget:g}. Raise --budget, or make its steps smaller with --set."
        )
    runs = {(obstructor.name, one.name): [_run(plan, trial, restriction.name, stop, one)] for one in plan.learners}
    chosen: Checkpoint = trial.trajectory.at(stop.position)
    cells.backbone.load(chosen.weights())
    return _result(plan, store, runs)
