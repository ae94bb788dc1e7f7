"""The figures of Guo et al., "Domain Watermark", NeurIPS 2023: tables 1, 2, 4, 5 and 6."""

from dataclasses import dataclass

from protectkit.experiments.results import SCENARIOS, Scenario


@dataclass(frozen=True)
class PaperFigures:
    unmarked_ba: float
    performance: dict[str, tuple[float, float, float, float]]
    """By watermark: BA, VSR, H and Ĥ."""
    verification: dict[str, dict[Scenario, tuple[float, float]]]
    """By verifier: ΔP and p."""


def _domain_test(*figures: tuple[float, float]) -> dict[str, dict[Scenario, tuple[float, float]]]:
    return {"domain-t-test": dict(zip(SCENARIOS, figures, strict=True))}


PAPER = {
    "cifar10": PaperFigures(
        0.9189,
        {
            "dw": (0.9086, 0.9045, 0.10, -0.77),
            "badnets": (0.9154, 1, 1, 0.91),
            "blended": (0.9160, 0.9996, 1, 0.92),
            "wanet": (0.9061, 0.973, 0.97, 0.87),
            "ubw": (0.9147, 0.8452, 0.85, 0.76),
            "label-consistent": (0.9164, 0.9998, 1, 0.91),
            "sleeper-agent": (0.9073, 0.9324, 0.93, 0.84),
            "ubw-c": (0.8632, 0.8906, 0.89, 0.80),
        },
        _domain_test((0.79, 1), (0.80, 1), (0.04, 1e-54)),
    ),
    "tiny-imagenet": PaperFigures(
        0.6013,
        {
            "dw": (0.5910, 0.5806, 0.42, -0.52),
            "badnets": (0.6002, 1, 1, 0.60),
            "blended": (0.5986, 0.9997, 1, 0.60),
            "wanet": (0.5729, 0.9614, 0.96, 0.51),
            "ubw": (0.5614, 0.8409, 0.84, 0.44),
            "label-consistent": (0.5692, 0.4176, 0.61, 0.21),
            "sleeper-agent": (0.5682, 0.8744, 0.87, 0.47),
            "ubw-c": (0.5179, 0.8120, 0.81, 0.41),
        },
        _domain_test((0.50, 0.90), (0.67, 1), (0.10, 1e-6)),
    ),
    "stl10": PaperFigures(
        0.8561,
        {
            "dw": (0.8458, 0.8200, 0.18, -0.73),
            "badnets": (0.8561, 1, 1, 0.86),
            "blended": (0.8521, 0.9932, 1, 0.84),
            "wanet": (0.8317, 0.9610, 0.96, 0.79),
            "ubw": (0.8422, 0.8027, 0.80, 0.64),
            "label-consistent": (0.8407, 0.9348, 0.93, 0.77),
            "sleeper-agent": (0.8372, 0.8977, 0.90, 0.73),
            "ubw-c": (0.7932, 0.8200, 0.82, 0.61),
        },
        _domain_test((0.68, 0.95), (0.78, 0.98), (0.04, 1e-46)),
    ),
}
