"""The backdoor watermarks that Domain Watermark is compared with, written from their papers."""

from protectkit.registry import hookimpl

_WATERMARKS = {
    "badnets": "patches:BadNets",
    "blended": "patches:Blended",
    "ubw": "patches:Untargeted",
    "wanet": "warping:WaNet",
    "label-consistent": "consistent:LabelConsistent",
    "sleeper-agent": "hidden:SleeperAgent",
    "ubw-c": "hidden:CleanUntargeted",
}


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {
        "watermarks": {name: f"{__name__}.{target}" for name, target in _WATERMARKS.items()},
        "verifiers": {
            "target-t-test": f"{__name__}.verifiers:TargetTest",
            "drop-t-test": f"{__name__}.verifiers:DropTest",
        },
    }
