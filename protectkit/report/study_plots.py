"""A study's plot: its figures along its settings, a matrix for `transfer`, and dots for `tsne`."""

import math
from io import BytesIO
from typing import Any

from protectkit.experiments.studies.records import Study
from protectkit.report.study_tables import FIGURES, Group, figures_in, groups_of

_PANEL_INCHES = 2.7


def _text(words: str) -> str:
    return words.replace("$", r"\$")


def _panels(figure: Any, rows: int, columns: int) -> Any:
    figure.set_size_inches(_PANEL_INCHES * columns + 1.2, _PANEL_INCHES * rows)
    return figure.subplots(rows, columns, squeeze=False)


def _by_method(groups: list[Group]) -> dict[str, list[Group]]:
    return {one.first.method: [same for same in groups if same.first.method == one.first.method] for one in groups}


def _lines(figure: Any, study: Study, level: float) -> None:
    names, methods = figures_in(study), _by_method(groups_of(study))
    *panels, evidence = _panels(figure, 1, len(names) + 1)[0]
    for number, (method, groups) in enumerate(methods.items()):
        for model, style in (("marked", "o-"), ("innocent", "x:")):
            if own := [group for group in groups if group.first.model == model]:
                places = [_text(" ".join(group.first.setting.values()) or model) for group in own]
                look = {"color": f"C{number}", "markersize": 4}
                for panel, name in zip(panels, names, strict=True):
                    panel.plot(places, [group.figure(name)[0] for group in own], style, **look)
                label = _text(method if model == "marked" else f"{method}, innocent")
                powers = [-math.log10(max(group.p_value(), 1e-300)) for group in own]
                evidence.plot(places, powers, style, label=label, **look)
    for panel, name in zip(panels, names, strict=True):
        panel.set(title=FIGURES[name], ylim=None if name == "anomaly" else (-0.03, 1.03))
    evidence.axhline(-math.log10(level), color="grey", linestyle="--")
    evidence.set_yscale("symlog", linthresh=3)
    evidence.set(title="-log10 p. Above the dashes: accused", ylim=(0, 300))
    evidence.title.set_fontsize(9)
    figure.supxlabel(_text(" ".join(study.points[0].setting)), fontsize=10)
    figure.legend(loc="outside right upper", fontsize=8)


def _matrices(figure: Any, study: Study) -> None:
    methods, names = _by_method(groups_of(study)), figures_in(study)
    for panels, (method, groups) in zip(_panels(figure, len(methods), len(names)), methods.items(), strict=True):
        surrogates, victims = (
            list(dict.fromkeys(one.first.setting[axis] for one in groups)) for axis in ("surrogate", "victim")
        )
        for panel, name in zip(panels, names, strict=True):
            values = [math.nan if (mean := group.figure(name)[0]) is None else mean for group in groups]
            panel.imshow(
                [values[at : at + len(victims)] for at in range(0, len(values), len(victims))], "Blues", vmin=0, vmax=2
            )
            for index, value in enumerate(values):
                panel.text(index % len(victims), index // len(victims), f"{value:.2f}", ha="center", va="center")
            panel.set_xticks(range(len(victims)), victims, rotation=30, fontsize=8)
            panel.set_yticks(range(len(surrogates)), surrogates, fontsize=8)
            panel.set(title=_text(f"{method}: {FIGURES[name]}"), xlabel="Victim", ylabel="Surrogate")


def _dots(figure: Any, study: Study) -> None:
    methods = _by_method(groups_of(study))
    for panels, groups in zip(_panels(figure, len(methods), 2), methods.values(), strict=True):
        for panel, point in zip(panels, (group.first for group in groups), strict=True):
            for moved, look in (
                (False, {"s": 5}),
                (True, {"s": 16, "marker": "^", "edgecolors": "black", "linewidths": 0.5}),
            ):
                dots = [dot for dot in point.dots if dot.transformed == moved]
                panel.scatter(
                    [dot.x for dot in dots], [dot.y for dot in dots], c=[f"C{dot.label}" for dot in dots], **look
                )
            panel.set(title=_text(f"{point.method}, {point.model} model"), xticks=[], yticks=[])
    figure.supxlabel("A colour for each true class. Triangles are verification samples.", fontsize=9)


def study_png(study: Study, level: float) -> bytes:
    from matplotlib.figure import Figure  # It takes half a second to import.

    figure = Figure(layout="constrained")
    if draw := {"transfer": _matrices, "tsne": _dots}.get(study.name):
        draw(figure, study)
    else:
        _lines(figure, study, level)
    figure.savefig(encoded := BytesIO(), format="png", dpi=90)
    return encoded.getvalue()
