import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

import protectkit
from protectkit import InputError
from protectkit.engine.memo import Memo, fingerprints
from protectkit.obstruction.backbones import load_pretrained
from protectkit.obstruction.settings import BackboneOptions
from tiny_models import save_clip, save_timm

SAVERS = {
    "clip-vit": save_clip,
    "clip-resnet": lambda folder: save_clip(folder, "resnet"),
    "timm-resnet": save_timm,
    "timm-vit": lambda folder: save_timm(folder, "test_vit"),
}


@torch.no_grad()
def plain_features(folder, pixels):
    """From the library alone, with its own preprocessing."""
    pictures = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in pixels]
    if (folder / "open_clip_config.json").exists():
        model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        return model.eval().encode_image(torch.stack(list(map(transform, pictures))))
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model.forward_head(model.forward_features(torch.stack(list(map(transform, pictures)))), pre_logits=True)


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("blocks", [0, 1, 2, 99])
@pytest.mark.parametrize("kind", SAVERS)
def test_a_cut_backbone_gives_the_librarys_features(kind, blocks, tmp_path, digits):
    folder, pixels = SAVERS[kind](tmp_path / "model"), digits[0].pixels[:6]
    backbone = load_pretrained(folder, BackboneOptions()).backbone(blocks, torch.device("cpu"))
    assert relative_error(backbone.train()(pixels / 255), plain_features(folder, pixels)) < 0.03


@pytest.mark.parametrize("kind", SAVERS)
def test_obstructed_weights_load_in_the_plain_library(kind, tmp_path, small_npz, digits):
    source, out, pixels = SAVERS[kind](tmp_path / "model"), tmp_path / "out", digits[0].pixels[:6]
    options = {"backbone.size": 64} if kind != "clip-resnet" else {}
    obstructed = protectkit.obstruct(small_npz, source, "3,4", out, preset="smoke", budget=0.49, options=options)
    ours = load_pretrained(obstructed.model, BackboneOptions()).backbone(0, torch.device("cpu"))
    assert relative_error(plain_features(out, pixels), ours(pixels / 255)) < 0.03
    before, after = (load_file(next(folder.glob("*.safetensors"))) for folder in (source, out))
    assert all(after[name].equal(tensor.cpu()) for name, tensor in obstructed.model.state_dict().items())
    changed = {name for name in before if not before[name].equal(after[name])}
    assert before.keys() == after.keys() and any("pos" not in name for name in changed)
    assert not any("running" in name or (kind.startswith("clip") and "visual" not in name) for name in changed)
    assert load_pretrained(out, BackboneOptions()).preprocessing.size[0] == options.get("backbone.size", 32)


def test_a_bare_checkpoint_needs_its_architecture(tmp_path):
    state = timm.create_model("test_resnet", num_classes=3).state_dict()
    save_file(state, tmp_path / "tuned.safetensors")
    with pytest.raises(InputError, match=r"backbone\.architecture"):
        load_pretrained(tmp_path / "tuned.safetensors", BackboneOptions())
    model = load_pretrained(tmp_path / "tuned.safetensors", BackboneOptions(architecture="test_resnet")).model
    assert model.fc.weight.equal(state["fc.weight"])
    with pytest.raises(InputError, match="Cannot load the backbone"):
        load_pretrained(tmp_path / "tuned.safetensors", BackboneOptions(architecture="test_vit"))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"weight": Payload(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="Cannot load"):
        load_pretrained(tmp_path / "model.pt", BackboneOptions(architecture="test_resnet"))
    assert not (tmp_path / "ran").exists()


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        load_pretrained("resent18", BackboneOptions())


@pytest.mark.parametrize("name", ["ViT-B/32", "resnet18.a1_in1k"])
def test_real_weights_know_a_flower_from_a_temple(name):
    from sklearn.datasets import load_sample_images

    try:
        pretrained = load_pretrained(name, BackboneOptions())
    except InputError as error:
        pytest.skip(str(error))
    images = torch.from_numpy(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    features = F.normalize(pretrained.backbone(2, torch.device("cpu"))(torch.cat([images, images.flip(3)])))
    if pretrained.text:
        assert "QuickGELU" in repr(pretrained.model)
    reference = pretrained.text.classifier(["temple", "flower"]) if pretrained.text else features[2:]
    assert (features[:2] @ reference.T).argmax(1).tolist() == [0, 1]


def test_the_memo_computes_only_images_that_it_does_not_know(digits):
    images, calls = digits[0].pixels[:50] / 255, []
    memo = Memo(lambda batch: calls.append(len(batch)) or batch.sum((1, 2, 3)), fingerprints(images), torch.arange(50))
    assert memo(images[[7, 3]].contiguous()).tolist() == [7, 3] and not calls
    nudged = images[:2].clone()
    nudged[1, 2, 31, 31] += 1 / 255
    for other in (images[:2].flip(3), nudged, images[:2, :, :16]):
        assert memo(other).equal(other.sum((1, 2, 3)))
