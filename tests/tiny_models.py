"""Real open_clip and timm architectures, small and untrained, stored as their libraries store them."""

import json

import open_clip
import timm
from safetensors.torch import save_file

from protectkit.engine.seeds import seeded_globally

TEXT = {"width": 32, "layers": 2, "heads": 2, "context_length": 32}
VISION = {
    "vit": {"width": 32, "layers": 3, "head_width": 16, "image_size": 32, "patch_size": 8},
    "resnet": {"width": 8, "layers": [1, 1, 1, 1], "head_width": 16, "image_size": 32},
}


def save_clip(folder, vision="vit"):
    config = {"embed_dim": 32, "quick_gelu": True, "vision_cfg": VISION[vision], "text_cfg": TEXT}
    folder.mkdir()
    with seeded_globally(0):
        save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    preprocessing = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25]}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocessing}))
    return folder


def save_timm(folder, architecture="test_resnet"):
    with seeded_globally(0):
        timm.models.save_for_hf(timm.create_model(architecture, num_classes=7), folder, safe_serialization=True)
    return folder
