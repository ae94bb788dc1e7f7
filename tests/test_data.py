import hashlib
import io
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from protectkit import InputError
from protectkit.data import downloads
from protectkit.data.arrays import open_npz
from protectkit.data.builtin import digits_on_photographs
from protectkit.data.files import atomically_written
from protectkit.data.loading import load_dataset
from protectkit.data.sources import Reading
from protectkit.interfaces.images import Images


def read_npz(path):
    return open_npz(path).dataset(Reading())


def from_arrays(**arrays):
    data = load_dataset(arrays, Path())
    return data.train, data.test


def both(prefix, change):
    return lambda arrays: {name: change(array) if name.startswith(prefix) else array for name, array in arrays.items()}


@pytest.mark.parametrize(
    "resave",
    [
        both("x", lambda x: x.transpose(0, 3, 1, 2)),
        both("x", np.asfortranarray),
        both("x", lambda x: x / 255),
        both("y", lambda y: y[:, None].astype(np.uint8)),
        both("y", lambda y: y.astype(float)),
        both("y", lambda y: y.astype(str)),
        both("y", lambda y: y.astype(bytes)),
        lambda arrays: {name.replace("x_", "X_"): array for name, array in arrays.items()},
        lambda arrays: arrays | {"notes": np.array([{"needs": "pickle"}])},
    ],
)
def test_other_ways_to_save_the_same_data_read_the_same(arrays, tmp_path, resave):
    np.savez_compressed(tmp_path / "other.npz", **resave(arrays))
    read = read_npz(tmp_path / "other.npz")
    assert [read.train.digest, read.test.digest] == [part.digest for part in from_arrays(**arrays)]


def test_grey_images_become_colour(arrays):
    train, _ = from_arrays(**both("x", lambda x: x[..., 0])(arrays))
    assert all(np.array_equal(train.pixels[:, channel], arrays["x_train"][..., 0]) for channel in range(3))


@given(st.lists(st.integers(-5, 10**9), min_size=2, max_size=20).filter(lambda labels: len(set(labels)) > 1))
def test_any_label_numbers_keep_their_meaning(labels):
    images = np.zeros((len(labels), 16, 16), np.uint8)
    train, test = from_arrays(x=images, y=np.array(labels), x_test=images[:1], y_test=np.array(labels[-1:]))
    assert [int(train.classes[label]) for label in [*train.labels, *test.labels]] == [*labels, labels[-1]]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30), st.integers(1, 5))
def test_first_of_each_class(labels, limit):
    numbered = Images(torch.arange(len(labels)), torch.tensor(labels), tuple("abcde"))
    expected = [index for label in range(5) for index in np.flatnonzero(np.array(labels) == label)[:limit]]
    assert numbered.first_of_each_class(limit).pixels.tolist() == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (both("x", lambda x: x / 127.5 - 1), "float64.*uint8"),
        (both("x", lambda x: x.reshape(len(x), -1)), "shape"),
        (both("x", lambda x: x[:, :8, :8]), "at least 16 px"),
        (both("y", lambda y: np.eye(10)[y]), "one label for each"),
        (both("y", lambda y: y + 0.5), "whole numbers"),
        (both("y", lambda y: y * 0), "images of 1 classes"),
        (both("y_test", lambda y: y + 1), "10, which y_train lacks"),
        (both("y", lambda y: y.astype(object)), "plain arrays"),
        (lambda arrays: arrays | {"classes": np.array(["a", "b"])}, "2 names"),
        (lambda arrays: {"images": arrays["x_train"]}, "lacks x_train and y_train. It has: images"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(arrays, tmp_path, damage, message):
    np.savez(tmp_path / "bad.npz", **damage(arrays))
    with pytest.raises(InputError, match=message):
        read_npz(tmp_path / "bad.npz")


@pytest.mark.parametrize("kept", [0, 3, 5000, -10])
def test_a_truncated_file_is_refused(small_npz, kept):
    small_npz.write_bytes(small_npz.read_bytes()[:kept])
    with pytest.raises(InputError, match="Cannot read"):
        read_npz(small_npz)


def test_the_built_in_set_is_fixed_and_balanced(digits):
    assert [part.digest for part in digits_on_photographs()] == [part.digest for part in digits]
    assert digits[0].labels.bincount().min() > 500 and digits[1].labels.bincount().min() >= 100


def test_a_file_gets_no_paper_figures_by_its_name(small_npz, tmp_path):
    assert load_dataset(small_npz.rename(tmp_path / "cifar10"), tmp_path).name == "./cifar10"


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(InputError, match="No space"), atomically_written(tmp_path / "kept") as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}


@pytest.fixture
def tiny_imagenet(tmp_path, monkeypatch):
    """A two-class archive in Tiny-ImageNet's layout, served on loopback."""
    (served := tmp_path / "served").mkdir()
    with ZipFile(served / "tiny.zip", "w") as archive:
        for path, mode, shade in [
            ("train/n02/images/n02_0", "L", 200),
            ("train/n01/images/n01_0", "RGB", 0),
            ("val/images/val_0", "L", 200),
            ("test/images/test_0", "RGB", 0),
        ]:
            Image.new(mode, (64, 64), shade).save(encoded := io.BytesIO(), "JPEG")
            archive.writestr(f"tiny-imagenet-200/{path}.JPEG", encoded.getvalue())
        archive.writestr("tiny-imagenet-200/val/val_annotations.txt", "val_0.JPEG\tn02\t0\t32\t44\t62\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "TINY_IMAGENET_URL", f"http://127.0.0.1:{server.server_port}/tiny.zip")
    monkeypatch.setattr(downloads, "TINY_IMAGENET_MD5", hashlib.md5((served / "tiny.zip").read_bytes()).hexdigest())
    yield served / "tiny.zip"
    server.shutdown()
    server.server_close()


def test_a_dataset_is_downloaded_once(tiny_imagenet, tmp_path):
    first = load_dataset("Tiny-ImageNet", tmp_path / "kept")
    assert first.train.classes == ("n01", "n02") and first.test.labels.tolist() == [1]
    assert first.train.pixels[:, :, 0, 0].tolist() == [[0] * 3, [200] * 3]
    tiny_imagenet.unlink()
    assert load_dataset("tiny-imagenet", tmp_path / "kept").train.digest == first.train.digest


@pytest.mark.parametrize("fail", [lambda path: path.unlink(), lambda path: path.write_text("a login page")])
def test_a_failed_download_is_one_message_and_leaves_nothing(tiny_imagenet, tmp_path, fail):
    fail(tiny_imagenet)
    with pytest.raises(InputError, match="Could not download Tiny-ImageNet"):
        load_dataset("tiny-imagenet", tmp_path / "kept")
    assert not list((tmp_path / "kept").iterdir())


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_comes_through_torchvision(name, arrays, tmp_path, monkeypatch):
    def stand_in(_, train, download):
        split = "train" if train else "test"
        return SimpleNamespace(
            data=arrays[f"x_{split}"], targets=list(arrays[f"y_{split}"]), classes=list("0123456789")
        )

    monkeypatch.setattr(torchvision.datasets, name.upper(), stand_in)
    data = load_dataset(name, tmp_path)
    assert [data.train.digest, data.test.digest] == [part.digest for part in from_arrays(**arrays)]


def test_stl10_is_split_eight_to_two(tmp_path, monkeypatch):
    def stand_in(_, split, download):
        labels = np.arange({"train": 50, "unlabeled": 0, "test": 80}[split], dtype=np.uint8) % 2
        return SimpleNamespace(
            data=np.tile(labels[:, None, None, None], (3, 96, 96)), labels=labels, classes=["a", "b"]
        )

    monkeypatch.setattr(torchvision.datasets, "STL10", stand_in)
    data = load_dataset("stl10", tmp_path)
    assert (data.train.labels.bincount().tolist(), data.test.labels.bincount().tolist()) == ([52, 52], [13, 13])
    assert data.test.pixels[:, 0, 0, 0].tolist() == data.test.labels.tolist()
