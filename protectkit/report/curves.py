"""Restricted against other accuracy as an obstruction proceeds."""

from io import BytesIO

from protectkit.experiments.obstruction_results import ObstructionResult

_MOST_PANELS_ACROSS = 6


def curves_png(result: ObstructionResult) -> bytes:
    """A panel for each learner and each of the first restrictions, under the first seed."""
    from matplotlib.figure import Figure  # It takes half a second to import.

    learners = list(dict.fromkeys(row.learner for row in result.rows))
    names = list(dict.fromkeys(run.restricted for run in result.rows[0].runs))[:_MOST_PANELS_ACROSS]
    figure = Figure((0.6 + 3.4 * len(names), 0.6 + 2.8 * len(learners)), layout="constrained")
    panels = figure.subplots(len(learners), len(names), squeeze=False)
    for row in result.rows:
        for panel, run in zip(panels[learners.index(row.learner)], row.runs, strict=False):
            other, restricted = zip(*((100 * at.test_other, 100 * at.test_restricted) for at in run.curve), strict=True)
            (line,) = panel.plot(other, restricted, ".-", label=row.method.replace("$", r"\$"))
            panel.plot(100 * run.obstructed_other, 100 * run.obstructed_restricted, "o", color=line.get_color(), ms=9)
            panel.axvline(100 * (run.original_other - result.budget), color="grey", linestyle=":")
            # A round that overshoots would squeeze the part that matters.
            panel.set_xlim(
                100 * (run.original_other - 5 * result.budget), 100 * (run.original_other + 2 * result.budget)
            )
            panel.set_title(f"{row.learner}, {run.restricted[:30]}", parse_math=False, fontsize=10)
    measure = "AUROC" if result.protocol == "attributes" else "accuracy"
    panels[0, 0].legend(fontsize=8)
    figure.supxlabel(f"Others, test {measure} (%). Dot: the stop. Dotted: the budget.", fontsize=9)
    figure.supylabel(f"Restricted, test {measure} (%)", fontsize=9)
    encoded = BytesIO()
    figure.savefig(encoded, format="png", dpi=90)
    return encoded.getvalue()
