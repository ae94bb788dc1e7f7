"""What a taker does to shed or find a mark, written from the papers."""

from protectkit.registry import hookimpl

_CLASSES = {
    "fine-tuning": "repairs:FineTuning",
    "pruning": "repairs:Pruning",
    "distillation": "repairs:Distillation",
    "shrinkpad": "screens:ShrinkPad",
    "scale-up": "screens:ScaleUp",
    "neural-cleanse": "cleanse:NeuralCleanse",
    "augmentation": "augmentation:StrongAugmentation",
    "jpeg": "preparation:Jpeg",
    "resizing": "preparation:Resizing",
    "greyscale": "preparation:Greyscale",
    "dilution": "preparation:Dilution",
}


@hookimpl
def protectkit_methods() -> dict[str, dict[str, str]]:
    return {"removals": {name: f"{__name__}.{target}" for name, target in _CLASSES.items()}}
