"""Domain Watermark: Guo et al., NeurIPS 2023."""

from protectkit.registry import hookimpl


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {
        "watermarks": {"dw": f"{__name__}.watermark:DomainWatermark"},
        "verifiers": {
            "decoy-rank": f"{__name__}.verifiers:DecoyRank",
            "domain-t-test": f"{__name__}.verifiers:DomainTest",
        },
        "removals": {"l2d": f"{__name__}.l2d:Diversify"},
    }
