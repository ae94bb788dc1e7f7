import csv
import json

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

import protectkit
from protectkit.engine.inference import predict
from protectkit.ownership.suspects.models import from_file
from protectkit.ownership.suspects.respondent import SuspectOptions
from stand_ins import NAMES


def test_model_files(owner, cli, tmp_path):
    example = (torch.rand(7, 3, 32, 32),)
    torch.export.save(torch.export.export(owner.victim, example), tmp_path / "model.pt2")
    pooled = torch.nn.Sequential(owner.victim.body[:-1], torch.nn.MaxPool2d(4))

    class Portable(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = pooled, owner.victim.head

        def forward(self, images):
            return self.head(self.body((images.permute(0, 3, 1, 2) - 0.5) * 4).flatten(1))

    torch.onnx.export(Portable().eval(), (torch.rand(1, 32, 32, 3),), tmp_path / "model.onnx", dynamo=False)
    expected = protectkit.verify(owner.victim, owner.key).delta_p
    for model in (owner.file, tmp_path / "model.pt2", tmp_path / "model.onnx"):
        found = json.loads(cli("verify", "--key", owner.key, "--model", model, "--trust-model", "--json").stdout)
        assert found["verdict"] == "trained-on-data" and found["delta_p"] == pytest.approx(expected, abs=1e-3)
    torch.save(owner.victim, tmp_path / "whole.pt")
    for name, cause in [("model.pt2", "--trust-model"), ("whole.pt", "could run code"), ("none.pt", "no model file")]:
        result = cli("verify", "--key", owner.key, "--model", tmp_path / name)
        assert result.exit_code == 2 and cause in result.stderr


@torch.no_grad()
def test_a_state_dict_loads_under_its_architectures_name(tmp_path):
    models = {
        "a.pth": torchvision.models.squeezenet1_1(num_classes=4),
        "b.safetensors": timm.create_model("test_resnet", num_classes=6),
    }
    torch.save(
        {"state_dict": {f"module.{name}": one for name, one in models["a.pth"].state_dict().items()}},
        tmp_path / "a.pth",
    )
    save_file(models["b.safetensors"].state_dict(), tmp_path / "b.safetensors")
    pixels = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    for (name, model), arch in zip(models.items(), ("SqueezeNet1_1", "test_resnet"), strict=True):
        options = SuspectOptions.parse("", {"arch": arch, "size": 64, "normalize": "half"})
        found = from_file(tmp_path / name, options, torch.device("cpu")).answer(pixels, 0)
        assert found.allclose(model.eval()(pixels / 127.5 - 1), atol=1e-4)


LAYOUTS = {
    "numbers": (["file", "label"], lambda row: [int(row.argmax())]),
    "names": (None, lambda row: [NAMES[row.argmax()]]),
    "scores by name": (["Image", *NAMES[::-1]], lambda row: [f"{one:.5f}".replace(".", ",") for one in row.flip(0)]),
    "scores in order": (["file", *(f"p{label}" for label in range(10))], lambda row: row.tolist()),
    "label and score": (
        ["file", "Predicted Label", "confidence"],
        lambda row: [NAMES[row.argmax()], f"{row.max():.1%}"],
    ),
}


def test_a_challenge_is_answered_without_a_connection(owner, cli, tmp_path):
    assert cli("challenge", "--key", owner.key, "--out", tmp_path / "out").exit_code == 0
    paths = sorted((tmp_path / "out" / "images").iterdir())
    pixels = torch.stack([torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1) for path in paths])
    answers, direct = predict(owner.victim, pixels), protectkit.verify(owner.victim, owner.key)
    assert len(paths) == direct.queries and (answers.argmax(1).diff() != 0).float().mean() > 0.6
    for layout, (header, cells) in LAYOUTS.items():
        with (tmp_path / "answers.csv").open("w", encoding="utf-8-sig", newline="") as file:
            rows = [[f"images/{path.name}", *cells(row)] for path, row in zip(paths, answers, strict=True)]
            csv.writer(file, delimiter=";").writerows([header] * bool(header) + rows[::-1])
        finding = protectkit.verify(key=owner.key, answers=tmp_path / "answers.csv")
        assert finding.verdict == "trained-on-data", layout
        assert "scores" not in layout or finding.delta_p == pytest.approx(direct.delta_p, abs=0.01)
    lines = (tmp_path / "answers.csv").read_text().splitlines()
    for changed, cause in [
        (lines[:-3], "lacks 3 of"),
        ([*lines, f"{paths[0].name};six;1%"], "another answer"),
        ([*lines, "0" * 16 + ";six;1%"], "no image of this"),
    ]:
        (tmp_path / "answers.csv").write_text("\n".join(changed))
        assert cause in cli("verify", "--key", owner.key, "--answers", tmp_path / "answers.csv").stderr
    assert "no answer" in cli("verify", "--key", owner.key, "--answers", tmp_path / "out" / "answers.csv").stderr
