"""Learning to Obstruct and its baselines: Zheng, Yang and Yeh, ECCV 2024."""

from protectkit.registry import hookimpl


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {
        "obstructors": {
            "lto": f"{__name__}.ascent:LearningToObstruct",
            "no-f": f"{__name__}.ascent:NoF",
            "only-r": f"{__name__}.ascent:OnlyR",
            "ssd": f"{__name__}.dampening:SelectiveSynapticDampening",
        }
    }
