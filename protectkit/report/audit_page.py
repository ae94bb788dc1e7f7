"""An audit as one web page, with its curves."""

from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any

from protectkit.experiments.audit_results import Attempted, AuditResult
from protectkit.obstruction.audit.tasks import ALL, AMONG, REHEARSAL
from protectkit.report.audit_tables import audit_tables, headline
from protectkit.report.pages import rendered

_STYLES = {"original": ":", "obstructed": "-"}


def _by_kind(panel: Any, tries: list[Attempted], position: Callable[[Attempted], float | None]) -> None:
    placed = [(at, one) for one in tries if (at := position(one))]
    for number, kind in enumerate(dict.fromkeys(one.kind for _, one in placed)):
        for weights, style in _STYLES.items():
            best: dict[float, float] = {}
            for at, one in sorted(placed, key=lambda pair: (pair[0], pair[1].merit)):
                if (one.kind, one.weights) == (kind, weights):
                    best[at] = 100 * one.validation_restricted
            marker = "." if number < 10 else "s"  # There are only ten colours.
            label = kind.replace("$", r"\$") if weights == "obstructed" else None
            panel.plot(list(best), list(best.values()), f"{marker}{style}", color=f"C{number}", label=label)
    panel.set_ylabel("Restricted, validation (%)")


def _by_shots(panel: Any, result: AuditResult) -> None:
    for number, (name, label) in enumerate({ALL: "all classes", AMONG: "restricted alone"}.items()):
        tasks = sorted((one for one in result.tasks if one.task == name), key=lambda one: one.shots)
        shots, colour = [one.shots for one in tasks], f"C{number}"
        for weights, style in _STYLES.items():
            scores = [100 * getattr(one.restricted, weights) for one in tasks]
            panel.plot(shots, scores, f".{style}", color=colour, label=label if tasks and style == "-" else None)
        panel.plot(shots, [100 * one.floor if one.floor is not None else None for one in tasks], "x", color=colour)
    panel.set(xlabel="Shots. A cross is the floor", ylabel="Restricted, test (%)")
    panel.set_xticks(sorted({one.shots for one in result.tasks}))
    panel.legend(fontsize=8)


def curves_png(result: AuditResult) -> bytes:
    from matplotlib.figure import Figure  # It takes half a second to import.

    figure = Figure((8, 7), layout="constrained")
    panels = figure.subplot_mosaic([["shots", "layers"], ["rates", "rates"]])
    _by_shots(panels["shots"], result)
    first = [one for one in result.tries if (one.task, one.shots) == (ALL, result.tasks[0].shots)]
    _by_kind(panels["layers"], first, lambda one: one.layer)
    panels["layers"].set_xlabel("The layer that a probe reads")
    _by_kind(panels["rates"], [one for one in result.tries if one.task == REHEARSAL], lambda one: one.rate)
    panels["rates"].set(xlabel="Learning rate, in a brief rehearsal on fewer classes", xscale="log")
    if panels["rates"].lines:
        panels["rates"].legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle("Dotted: the original weights. Solid: the obstructed ones.", fontsize=10)
    figure.savefig(encoded := BytesIO(), format="png", dpi=130)
    return encoded.getvalue()


def audit_page(result: AuditResult) -> str:
    summary, curves = headline(result.tasks[0], result.extent, result.unseen), b64encode(curves_png(result)).decode()
    return rendered("audit.html", result=result, headline=summary, tables=audit_tables(result), curves=curves)
