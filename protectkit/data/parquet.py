"""Parquet as Hugging Face stores images: a column of encoded files, and one of labels."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from protectkit.data.decoding import Picture
from protectkit.data.folders import copy_files
from protectkit.data.sources import Change, Part, Source, Written, file_sha256, folder_sha256, numbered, part_named
from protectkit.interfaces.errors import InputError

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise InputError("Parquet needs pyarrow. Install it with: pip install pyarrow") from None

_LABELS = ("label", "labels", "fine_label", "class", "category", "target")
_ROWS_AT_ONCE = 256


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _columns(path: Path, schema: Any) -> tuple[str, str, list[str] | None]:
    """The images' column, the labels', and the names that those index if the file has them."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    images = [field.name for field in schema if _holds_files(field.type)]
    labels = [name for wanted in _LABELS for name in schema.names if name.lower() == wanted]
    labels = labels or [name for name in schema.names if name not in images]
    if len(images) != 1 or not labels or (len(labels) > 1 and labels[0].lower() not in _LABELS):
        raise InputError(f"{path} needs one column of image files and one named label. It has: {schema.names}.")
    return images[0], labels[0], features.get(labels[0], {}).get("names")


def _part(name: str) -> Part:
    parts = (part_named(word) for word in reversed(re.split(r"[\W_]+", name)))
    return next((part for part in parts if part is not None), Part.TRAIN)


class ParquetSource(Source):
    """One file, or a folder of them whose names say their split, as in `data/train-00000-of-00002.parquet`."""

    path: Path

    def __init__(self, path: Path, files: list[str] | None = None) -> None:
        self.path, self._files, self.suffix = path, files, "" if files else ".parquet"
        self._tables = [path / name for name in files if name.lower().endswith(".parquet")] if files else [path]
        self._starts, values, parts = [0], [], []
        with _opened(self._tables[0]) as file:
            self._image, self._label, names = _columns(self._tables[0], file.schema_arrow)
        for table in self._tables:
            with _opened(table) as file:
                if _columns(table, file.schema_arrow) != (self._image, self._label, names):
                    raise InputError(f"{table} has other columns or classes than {self._tables[0]}.")
                values += file.read([self._label]).column(0).to_pylist()
            part = _part(table.relative_to(path).as_posix()) if files else Part.TRAIN
            parts += [part] * (len(values) - self._starts[-1])
            self._starts.append(len(values))
        # Hugging Face gives the label -1 to images whose class is withheld. They are copied, and not read.
        self._rows = [row for row, value in enumerate(values) if value not in (None, -1)]
        values = [values[row] for row in self._rows]
        if not all(isinstance(value, int | str) for value in values):
            raise InputError(f"The column {self._label} of {path} must hold one number or name for each image.")
        if names and not set(values) <= set(range(len(names))):
            raise InputError(f"{path} has labels beyond its {len(names)} class names.")
        classes, labels = (names, values) if names else numbered(list(map(str, values)))
        self._stored = dict(zip(labels, values, strict=True))
        super().__init__(path.resolve().name, classes, labels, [parts[row] for row in self._rows])

    def pictures(self, indices: Sequence[int]) -> Iterator[Picture]:
        rows = [self._rows[index] for index in indices]
        for table, first, end in zip(self._tables, self._starts, self._starts[1:], strict=False):
            if bisect_left(rows, first) == bisect_left(rows, end):
                continue
            with _opened(table) as file:
                start = first
                for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[self._image]):
                    for row in rows[bisect_left(rows, start) : bisect_left(rows, start + len(batch))]:
                        cell, place = batch.column(0)[row - start].as_py(), f"in row {row - first} of {table}"
                        if not (content := cell["bytes"] if isinstance(cell, dict) else cell):
                            raise InputError(f"The image {place} is not stored in the file.")
                        yield Picture(content, place)
                    start += len(batch)

    def _changed(self, group: Any, changes: Mapping[int, Change]) -> Any:
        images, labels = (group.column(name).to_pylist() for name in (self._image, self._label))
        for row, change in changes.items():
            assert isinstance(change.content, Path)
            content = change.content.read_bytes()
            images[row] = images[row] | {"bytes": content} if isinstance(images[row], dict) else content
            labels[row] = self._stored.get(change.label, change.label)
        for name, values in ((self._image, images), (self._label, labels)):
            field = group.schema.field(name)
            group = group.set_column(group.schema.get_field_index(name), field, pa.array(values, field.type))
        return group

    def _rewrite(self, table: Path, start: int, changes: Mapping[int, Change], out: Path) -> None:
        with _opened(table) as file:
            codec = file.metadata.row_group(0).column(0).compression if file.num_row_groups else "NONE"
            with pq.ParquetWriter(out, file.schema_arrow, compression=codec.replace("UNCOMPRESSED", "NONE")) as writer:
                for group in map(file.read_row_group, range(file.num_row_groups)):
                    own = {row: changes[start + row] for row in range(len(group)) if start + row in changes}
                    writer.write_table(self._changed(group, own), row_group_size=max(1, len(group)))
                    start += len(group)

    def write(self, changes: Mapping[int, Change], out: Path | None) -> Written:
        assert out, "Parquet has a suffix."
        by_row = {self._rows[index]: change for index, change in changes.items()}
        if not self._files:
            self._rewrite(self.path, 0, by_row, out)
            return Written(file_sha256(out))
        others = [name for name in self._files if self.path / name not in self._tables]
        copied = copy_files(self.path, {name: (name, None) for name in others}, out)
        # Tables without a mark too, or their writer's name would set them apart.
        for table, start in zip(self._tables, self._starts, strict=False):
            (target := out / table.relative_to(self.path)).parent.mkdir(parents=True, exist_ok=True)
            self._rewrite(table, start, by_row, target)
        return Written(folder_sha256(out, copied))
