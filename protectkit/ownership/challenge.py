"""Queries as image files, for a suspect that someone else runs."""

import hashlib
import shutil
from itertools import chain
from pathlib import Path

from torch import Tensor

from protectkit.data.containers import plain_png
from protectkit.data.decoding import in_threads
from protectkit.interfaces.progress import Progress
from protectkit.ownership.inquiry import Inquiry

_INSTRUCTIONS = """\
Give every image in the folder "images" to the model, with the preprocessing that it normally gets.
Fill in answers.csv with the model's label for each, as a name or as a number from 0.
Scores make a stronger test: replace the column "label" with one column for each class, headed by the class's name.
"""


def query_names(inquiry: Inquiry) -> list[str]:
    """In the order of the queries. Sorted, they are in an order that only the key can undo."""
    return [hashlib.sha256(f"{inquiry.digest} {index}".encode()).hexdigest()[:16] for index in range(inquiry.count)]


def write_challenge(inquiry: Inquiry, folder: Path, progress: Progress) -> None:
    names, staged, images = query_names(inquiry), folder / "staged", folder / "images"
    queries = chain.from_iterable(chain([inquiry.clean.pixels], inquiry.test_queries()))

    def write(query: tuple[str, Tensor]) -> None:
        (staged / f"{query[0]}.png").write_bytes(plain_png(query[1]))

    staged.mkdir()
    for _ in in_threads(write, zip(progress(names, "Writing the queries"), queries, strict=True)):
        pass
    # Made again in the order of their names, since times and inode numbers would show the order of the queries.
    images.mkdir()
    for name in sorted(names):
        (images / f"{name}.png").write_bytes((staged / f"{name}.png").read_bytes())
    shutil.rmtree(staged)
    (folder / "answers.csv").write_text("file,label\n" + "".join(f"{name}.png,\n" for name in sorted(names)), "utf-8")
    (folder / "README.txt").write_text(_INSTRUCTIONS, "utf-8")
