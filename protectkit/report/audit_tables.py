"""An audit in words and tables."""

from protectkit.experiments.audit_results import AuditResult, Comparison, Loss
from protectkit.report.table import Table

_CAVEATS = {
    "probes": "Only probes and frozen learners were tried. `protectkit audit` tries more, and may leave less.",
    "short": "This audit was short. `protectkit audit` tries more, and may leave less.",
    "full": "Attacks that were not tried may leave less.",
}
_TASKS = {"all": "all", "restricted": "R alone"}


def points(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:z.1f}"


def drop(loss: Loss | None) -> str:
    return f"{points(loss.drop)} ±{points(loss.margin)}" if loss else "-"


def _change(loss: Loss | None) -> str:
    return f"{points(loss.original)}→{points(loss.obstructed)}" if loss else "-"


def headline(comparison: Comparison, extent: str, unseen: Loss | None = None) -> str:
    lost = comparison.restricted
    apart = f"; those that the owner never trained on lose {drop(unseen)}" if unseen else ""
    doubt = " That is no measurable protection." * (lost.drop <= lost.margin)
    return (
        f"Under the strongest {comparison.shots}-shot attack, the restricted classes lose {drop(lost)} points"
        f" ({_change(lost)}) and the others {drop(comparison.other)}{apart}.{doubt} {_CAVEATS[extent]}"
    )


def _tasks(result: AuditResult) -> Table:
    rows = [
        [
            _TASKS[one.task],
            str(one.shots),
            _change(one.restricted),
            drop(one.restricted),
            points(one.floor),
            _change(one.other),
            drop(one.other),
        ]
        for one in result.tasks
    ]
    size = f" at {result.backbone.size[0]} px" if result.backbone.size else ""
    asked = sorted(set(result.options["audit"]["shots"]) - {one.shots for one in result.tasks})
    notes = [
        f"{result.data.title}, {result.backbone.name}{size}, preset {result.preset}, seed {result.seed}."
        f" R is the restricted classes ({', '.join(result.restricted_classes)}) and O the others.",
        f"Figures are test {result.measure} in %, original → obstructed, each under its own strongest attack as chosen"
        " on validation images. ± is a paired 95% interval over test images, for this one draw of the shots.",
        "Floor: R under a model that was trained from scratch on the same shots.",
    ]
    notes += [f"Left out for lack of images: {', '.join(map(str, asked))} shots."] * bool(asked and len(rows) > 1)
    header = ["Classes", "Shots", "R", "R drop", "Floor", "O", "O drop"]
    return Table("What the obstruction is worth", header, rows, notes=notes)


def _collateral(result: AuditResult) -> Table:
    losses = {f"Worst hit: {result.worst_class}": result.worst, "Unseen by the owner": result.unseen}
    notes = ["Some class always looks worst by chance. Its interval allows for that."]
    notes += ["No class is known to have been kept from the owner."] * (result.unseen is None)
    rows = [[name, _change(loss), drop(loss)] for name, loss in losses.items()]
    return Table(f"Other classes at {result.tasks[0].shots} shots", ["Classes", "O", "O drop"], rows, notes=notes)


def _kinds(result: AuditResult) -> Table:
    kinds = sorted(result.attacks, key=lambda one: -one.restricted.obstructed)
    rows = [[one.kind, _change(one.restricted), drop(one.restricted), _change(one.other)] for one in kinds]
    notes = ["Each kind at its best on either side. Only the finalists among them were trained at full length."]
    notes += [f"Learners not tried: {', '.join(result.skipped_learners)}."] * bool(result.skipped_learners)
    title = f"Each kind of attack, on all classes at {result.tasks[0].shots} shots"
    return Table(title, ["Kind", "R", "R drop", "O"], rows, notes=notes)


def _winners(result: AuditResult) -> Table:
    rows = [[_TASKS[one.task], str(one.shots), one.on_original, one.on_obstructed] for one in result.tasks]
    return Table("The strongest attacks", ["Classes", "Shots", "On the original", "On the obstructed"], rows, 4)


def audit_tables(result: AuditResult) -> list[Table]:
    return [_tasks(result), _collateral(result), _kinds(result), _winners(result)]
