"""Few-shot learners for CLIP, at the settings of Learning to Obstruct's authors."""

from protectkit.registry import hookimpl


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {
        "learners": {
            "ce": f"{__name__}.learners:CrossEntropy",
            "coop": f"{__name__}.learners:CoOp",
            "tip-adapter": f"{__name__}.learners:TipAdapter",
        }
    }
