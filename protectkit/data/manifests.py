"""A table with an image's path and its class in each row, and perhaps its split."""

import csv
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from io import StringIO
from pathlib import Path

from protectkit.data.decoding import Picture, is_image
from protectkit.data.folders import copy_files
from protectkit.data.sources import Change, Part, Source, Written, folder_sha256, numbered, part_named
from protectkit.data.tables import Line, folded, read_lines, read_text, separator_of
from protectkit.interfaces.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
_LABEL = re.compile(r"(labels?|class|category|target|y)( (name|id|index))?")
_SPLIT = re.compile(r"split|set|subset|partition|data ?set")


def _label_column(path: Path, header: list[str], others: list[int]) -> int:
    named = [column for column in others if column < len(header) and _LABEL.fullmatch(header[column])]
    plain = [column for column in named if header[column] == "label"]
    if len(found := plain or named or others) == 1:
        return found[0]
    raise InputError(
        f"{path} has {len(found)} columns that could hold the class. Give the one that does the heading `label`."
    )


class ManifestSource(Source):
    """Paths count from the table's folder. A release is a folder with the table and the images that it lists."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path, lines = path, read_lines(path)
        start = next((index for index, line in enumerate(lines) if any(map(is_image, line.cells))), None)
        if start is None:
            raise InputError(f"{path} names no image file. A manifest has a path and a class in each row.")
        first = lines[start].cells
        self._file = next(column for column, cell in enumerate(first) if is_image(cell))
        top = lines[start - 1].cells if start and sum(map(bool, lines[start - 1].cells)) > 1 else []
        self._rows = [line for line in lines[start:] if line.cells != top]
        header = list(map(folded, top))
        split = next((column for column, name in enumerate(header) if _SPLIT.fullmatch(name)), None)
        # pandas writes its index under an empty heading.
        filled = [column for column, cell in enumerate(header or first) if cell]
        self._label = _label_column(path, header, [column for column in filled if column not in (self._file, split)])

        base = path.parent.absolute()
        self._images = [os.path.normpath(base / self._cell(row, self._file).replace("\\", "/")) for row in self._rows]
        self._check_images()
        names = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", self._cell(row, self._label)) for row in self._rows]
        parts = [Part.TRAIN if split is None else self._part(row, split) for row in self._rows]
        super().__init__(path.name, *numbered(names), parts)

    def _cell(self, row: Line, column: int) -> str:
        if column >= len(row.cells) or not row.cells[column]:
            raise InputError(f"{self.path}, line {row.number} has nothing in column {column + 1}.")
        return row.cells[column]

    def _part(self, row: Line, column: int) -> Part:
        if (part := part_named(typed := self._cell(row, column))) is None:
            raise InputError(f"{self.path}, line {row.number} has the split '{typed}'. Write train, val or test.")
        return part

    def _check_images(self) -> None:
        seen: dict[str, int] = {}
        for image, row in zip(self._images, self._rows, strict=True):
            if not is_image(image) or not Path(image).is_file():
                raise InputError(f"{self.path}, line {row.number}: there is no image file {image}.")
            if (earlier := seen.setdefault(image, row.number)) != row.number:
                raise InputError(
                    f"{self.path} lists {row.cells[self._file]} twice, in lines {earlier} and {row.number}."
                )

    def pictures(self, indices: Sequence[int]) -> Iterator[Picture]:
        return (Picture(Path(image := self._images[index]), image) for index in indices)

    def origins(self) -> set[Path]:
        """One image stands for each folder of them."""
        return super().origins() | {
            Path(one).resolve() for one in {Path(one).parent: one for one in self._images}.values()
        }

    def _rewritten(self, changes: Mapping[int, Change]) -> bytes | None:
        """The table with new labels and without absolute paths, if it needs either. Every row is written alike."""
        cells: dict[int, dict[int, str]] = {}
        for index, (row, image) in enumerate(zip(self._rows, self._images, strict=True)):
            if Path(row.cells[self._file]).is_absolute():
                cells[row.number] = {self._file: os.path.relpath(image, self.path.parent)}
            if index in changes and changes[index].label != self.labels[index]:
                cells.setdefault(row.number, {})[self._label] = self.classes[changes[index].label]
        if not cells:
            return None
        text, written = read_text(self.path), StringIO()
        reader = csv.reader(StringIO(text), delimiter=separator_of(text), skipinitialspace=True)
        csv.writer(written, delimiter=separator_of(text)).writerows(
            [cells.get(reader.line_num, {}).get(column, cell) for column, cell in enumerate(row)] for row in reader
        )
        return written.getvalue().encode()

    def write(self, changes: Mapping[int, Change], out: Path | None) -> Written:
        assert out, "A manifest has a suffix."
        table = os.path.normpath(self.path.absolute())
        root = Path(os.path.commonpath([table, *self._images]))
        *images, table = (Path(path).relative_to(root).as_posix() for path in [*self._images, table])
        contents: dict[str, tuple[str, Path | None]] = {name: (name, None) for name in images}
        for index, change in changes.items():
            assert isinstance(change.content, Path)
            contents[images[index]] = images[index], change.content
        if (rewritten := self._rewritten(changes)) is None:
            contents[table] = table, None
        else:
            (out / table).parent.mkdir(parents=True)
            (out / table).write_bytes(rewritten)
        return Written(folder_sha256(out, copy_files(root, contents, out)))
