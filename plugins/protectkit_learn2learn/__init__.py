"""Gradient-based meta-learners, run by learn2learn (Arnold et al., 2020)."""

from protectkit.registry import hookimpl


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {
        "learners": {
            "maml": f"{__name__}.learners:Maml",
            "anil": f"{__name__}.learners:Anil",
            "meta-sgd": f"{__name__}.learners:MetaSgd",
        }
    }
