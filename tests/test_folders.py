import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import protectkit
from protectkit import InputError
from protectkit.data import cifar100
from protectkit.data.attributes import read_attribute_table
from protectkit.data.decoding import decoded
from protectkit.data.loading import load_dataset
from protectkit.data.sources import Reading
from protectkit.data.superclasses import read_superclasses
from protectkit.obstruction.restrictions import joint_restriction, separate_restrictions

CLASSES = ["cat", "dog", "maple_tree", "café"]
GROUPS = {"pets": ("cat", "dog"), "outdoors": ("maple_tree", "café")}


def fill(folder, count, grey):
    folder.mkdir(parents=True)
    for number in range(count):
        suffix, mode = [(".JPEG", "CMYK"), (".png", "LA"), (".webp", "RGB"), (".png", "P")][number % 4]
        Image.new("L", (30 + number, 40), grey).convert(mode).save(folder / f"{number}{suffix}")
    (folder / ".DS_Store").write_bytes(b"x")
    (folder / "._0.JPEG").write_bytes(b"x")


@pytest.mark.parametrize(
    ("train", "test", "counts"), [("train", "val", (20, 6)), ("Train", "TEST", (20, 6)), ("", None, (16, 4))]
)
def test_class_folders(train, test, counts, tmp_path):
    for name, grey in (("tram", 200), ("bus", 50)) if train else (("train", 200), ("bus", 50)):
        fill(tmp_path / "data" / train / name, 10, grey)
        if test:
            fill(tmp_path / "data" / test / name, 3, grey)
    data = load_dataset(tmp_path / "data", tmp_path, Reading(side=24))
    assert data.train.classes[0] == "bus" and (len(data.train), len(data.test)) == counts and data.test.size == (24, 24)
    for part in (data.train, data.test):
        assert (part.pixels.float().mean((1, 2, 3)) - (50 + 150 * part.labels)).abs().max() < 3
    assert len(load_dataset(tmp_path / "data", tmp_path, Reading(train_images=4)).train) == 8


def test_a_damaged_image_is_named_and_too_much_is_refused(tmp_path):
    for name in ("a", "b"):
        fill(tmp_path / name, 5, 0)
    with pytest.raises(InputError, match="the limit is 8"):
        decoded([], 100_000, (224, 224))
    (tmp_path / "a" / "2.webp").write_bytes(b"RIFF")
    with pytest.raises(InputError, match=r"2\.webp"):
        load_dataset(tmp_path, tmp_path)


def test_imagenet_folders_with_a_file_of_superclasses(digits, benign, tmp_path):
    for split, images in (("train", digits[0][:300]), ("val", digits[1][:80])):
        for number, (pixels, label) in enumerate(zip(images.pixels, images.labels.tolist(), strict=True)):
            (folder := tmp_path / "data" / split / f"n0144076{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(folder / f"{number}.JPEG", quality=95)
    (tmp_path / "groups.csv").write_text("wnid,superclass\nn01440763,odd\nn01440765,odd\nn01440762,even\n")
    arguments = {"data": tmp_path / "data", "superclasses": tmp_path / "groups.csv", "options": {"backbone.size": 32}}
    row = protectkit.bench(obstructor="lto", backbone=benign, learners="ridge", preset="smoke", **arguments).rows[0]
    assert [run.restricted_classes for run in row.runs] == [["n01440763", "n01440765"], ["n01440762"]]
    assert row.original_other > 0.7


@given(
    st.sampled_from([",", ";", "\t", ", "]),
    st.sampled_from(["", "class{0}superclass\n", "My groups{0}\n\nClass Name{0}Group\n"]),
    st.sampled_from([str, str.upper, lambda name: name.replace("_", " ")]),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_superclasses_as_people_save_them(separator, top, spelling, swapped, encoding):
    rows = [[spelling(name), group][:: -1 if swapped else 1] for group, names in GROUPS.items() for name in names]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "groups.csv"
        path.write_text(top.format(separator) + "\r\n\r\n".join(map(separator.join, rows)), encoding)
        assert read_superclasses(path, CLASSES) == GROUPS


def test_a_column_of_notes_is_left_out(tmp_path):
    rows = [f"{name},{group}.,see above" for group, names in GROUPS.items() for name in names]
    (tmp_path / "groups.csv").write_text("\n".join(["class,superclass,notes", *rows]))
    assert list(read_superclasses(tmp_path / "groups.csv", CLASSES).values()) == list(GROUPS.values())


def test_a_misspelt_class_is_never_skipped_as_a_header(tmp_path):
    (tmp_path / "groups.csv").write_text("catt,pets\ndog,pets\n")
    with pytest.raises(InputError, match=r"line 1: Unknown class 'catt'\. Did you mean 'cat'"):
        read_superclasses(tmp_path / "groups.csv", CLASSES)
    (tmp_path / "groups.json").write_text(json.dumps(GROUPS))
    assert read_superclasses(tmp_path / "groups.json", CLASSES) == GROUPS


def test_what_restrict_means(arrays, tmp_path):
    np.savez(
        tmp_path / "data.npz", **arrays, classes=list("abcdefghij"), groups=["Big_Cats"] * 2 + ["x"] * 3 + ["y"] * 5
    )
    data = load_dataset(tmp_path / "data.npz", tmp_path)
    (tmp_path / "list.txt").write_text("Class\nJ\nbig cats\n")
    assert joint_restriction(data, ["big cats, F", str(tmp_path / "list.txt")]).classes == {0, 1, 5, 9}
    found = separate_restrictions(data, ["x,f,g", str(tmp_path / "list.txt")])
    assert [(one.name, one.classes) for one in found] == [("x", {2, 3, 4}), ("f, g", {5, 6}), ("list", {0, 1, 9})]
    assert [one.name for one in separate_restrictions(data, [])] == ["Big_Cats", "x", "y"]


def test_the_superclasses_of_cifar100_are_the_published_ones(shared):
    stored = json.loads((shared / "cifar100" / "labels.json").read_text())
    pairs = {(name, group) for group, names in cifar100.SUPERCLASSES.items() for name in names}
    assert pairs == set(zip(stored["classes"], stored["groups"], strict=True))


def test_celebas_own_rows_and_a_spreadsheets_copy_of_them(shared, tmp_path):
    names, rows = read_attribute_table(shared / "list_attr_celeba_200.txt")
    assert (len(names), len(rows), names[0], names[-1]) == (40, 200, "5_o_Clock_Shadow", "Young")
    first = {name for name, has in zip(names, rows["000001.jpg"], strict=True) if has}
    assert {"Smiling", "Brown_Hair", "Young"} <= first and "Male" not in first
    lines = [["image_id", *names], *([image, *map(str, values)] for image, values in rows.items())]
    (tmp_path / "copy.csv").write_text("\r\n".join(map(";".join, lines)), "utf-8-sig")
    assert read_attribute_table(tmp_path / "copy.csv") == (names, rows)


@pytest.mark.parametrize(
    ("row", "cause"),
    [("b.jpg 1", "line 4 has 1 values"), ("b.jpg 1 2", "the value '2'"), ("a.jpg 1 1", "other values")],
)
def test_a_bad_attribute_row_is_named(row, cause, tmp_path):
    (tmp_path / "list_attr_celeba.txt").write_text(f"2\nBald Young\na.jpg -1  1\n{row}\n")
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path, tmp_path)


def test_celebas_partition_decides_the_splits(tmp_path):
    for name in ("Anno", "Eval", "Img/img_align_celeba"):
        (tmp_path / name).mkdir(parents=True)
    for number in range(4):
        Image.new("L", (18, 22), 60 * number).save(tmp_path / "Img" / "img_align_celeba" / f"{number}.png")
    (tmp_path / "Anno" / "list_attr_celeba.txt").write_text(
        "4\nBald Young\n0.png 1 1\n1.png 1 1\n2.png 1 1\n3.png 1 -1\n"
    )
    (tmp_path / "Eval" / "list_eval_partition.txt").write_text("0.png 0\n1.png 0\n2.png 1\n3.png 2\n")
    data = load_dataset(tmp_path, tmp_path, Reading(attributes=("young",)))
    assert (len(data.train), data.test.labels.tolist(), data.test.pixels.max().item()) == (2, [[0]], 180)
