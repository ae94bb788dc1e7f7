"""Classical few-shot learners."""

from protectkit.registry import hookimpl


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {
        "learners": {
            "protonet": f"{__name__}.heads:ProtoNet",
            "metaoptnet": f"{__name__}.heads:MetaOptNet",
            "ridge": f"{__name__}.heads:Ridge",
            "linear-probe": f"{__name__}.transfer:LinearProbe",
            "finetune": f"{__name__}.transfer:FineTune",
        }
    }
