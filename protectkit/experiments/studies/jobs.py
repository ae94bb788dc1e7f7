"""Each study as jobs: one for every row of its table under every seed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from protectkit.experiments.cells import Cells
from protectkit.experiments.plan import Plan
from protectkit.experiments.studies.catalogue import SWEEPS, shown
from protectkit.experiments.studies.measuring import Case
from protectkit.experiments.studies.records import Point
from protectkit.interfaces.removal import Removal
from protectkit.interfaces.watermark import Watermark


@dataclass(frozen=True)
class Trial:
    """The main table's run of a watermark, but for the fields that are given."""

    study: str
    watermark: Watermark[Any]
    seed: int
    setting: dict[str, str] = field(default_factory=dict)
    plan: Plan | None = None
    secret_of: Watermark[Any] | None = None
    """If given, the secret is the one that this has in the main table."""
    draw: int = 0
    innocent: bool = False
    removal: Removal[Any] | None = None

    def __call__(self, usual: Cells) -> Point:
        usual = replace(usual, seed=self.seed)
        cells, watermark = replace(usual, plan=self.plan or usual.plan, draw=self.draw), self.watermark
        secret = usual.crafting.secret(self.secret_of) if self.secret_of else cells.crafting.secret(watermark)
        case = Case(cells, watermark, secret, None if self.innocent else cells.crafting.marks(watermark, secret))
        elsewhere = self.study in ("domains", "several-domains", "lambda3", "unseen-domains")
        found = case.pictured() if self.study == "tsne" else case.assessed(self.removal, elsewhere)
        model = "innocent" if self.innocent else "marked"
        return Point.model_validate(
            found | {"method": watermark.name, "seed": self.seed, "model": model, "setting": self.setting}
        )


def _swept(base: Trial, plan: Plan) -> Iterator[Trial]:
    option, watermark = SWEEPS[base.study], base.watermark
    kept = replace(base, secret_of=watermark if option in watermark.keeps_secret_under else None)
    for value in getattr(plan.study_options, option):
        trial = replace(kept, setting={option: f"{255 * value:g}/255" if option == "eps" else shown(value)})
        if option == "rate":
            yield replace(trial, plan=replace(plan, rate=value))
        else:
            options = watermark.options.parse(watermark.name, dict(watermark.options) | {option: value})
            yield replace(trial, watermark=type(watermark)(options))


def _transferred(base: Trial, plan: Plan) -> Iterator[Trial]:
    networks = plan.study_options.networks
    recipes = (plan.surrogate.model_copy(update={"network": network}) for network in networks)
    # A watermark may insist on a surrogate of its own.
    for used, surrogate in {base.watermark.surrogate_recipe(recipe).network: recipe for recipe in recipes}.items():
        for network in networks:
            changed = replace(plan, surrogate=surrogate, victim=plan.victim.model_copy(update={"network": network}))
            yield replace(base, plan=changed, setting={"surrogate": used, "victim": network})


def trials(study: str, watermark: Watermark[Any], seed: int, plan: Plan) -> Iterator[Trial]:
    base = Trial(study, watermark, seed)
    if study in SWEEPS:
        yield from _swept(base, plan)
    elif study == "transfer":
        yield from _transferred(base, plan)
    elif study == "several-domains":
        for draw in range(plan.study_options.secrets):
            for innocent in (True, False):
                yield replace(base, draw=draw, innocent=innocent, setting={"secret": str(draw + 1)})
    elif study in plan.removals:
        strengths = plan.removals[study]
        for innocent in (False, True)[: 1 + strengths[0].removal.tries_innocent]:
            yield replace(base, innocent=innocent, setting=dict.fromkeys(strengths[0].setting or ["removal"], "none"))
            for one in strengths:
                yield replace(base, innocent=innocent, removal=one.removal, setting=one.setting or {"removal": study})
    else:
        yield from (replace(base, innocent=True), base)


def interleaved(asked: Sequence[Trial]) -> list[int]:
    """The places in `asked`, with each surrogate and secret taking turns. Workers that need the same marks wait."""
    turns = defaultdict[tuple[Any, ...], Iterator[int]](count)
    turn = [next(turns[one.watermark.name, one.seed, one.draw, one.setting.get("surrogate")]) for one in asked]
    return sorted(range(len(asked)), key=turn.__getitem__)
