"""A suspect's answers, on disk as they arrive: a line of JSON for each batch, under one that names the queries."""

import hashlib
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from protectkit.data.files import explained
from protectkit.interfaces.errors import InputError


def _whole_lines(path: Path) -> list[bytes]:
    """A kill can leave half of the last."""
    return [line for line in path.read_bytes().splitlines(keepends=True) if line.endswith(b"\n")]


def read_journal(path: Path, queries: str) -> list[list[Any]]:
    try:
        header, *batches = map(json.loads, _whole_lines(path))
        if header["queries"] == queries and all(isinstance(batch, list) for batch in batches):
            return batches
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not a record of answers.") from None
    raise InputError(f"{path} answers other queries. Give the key, --classes and --max-queries that it was made with.")


class Journal:
    def __init__(self, folder: Path, queries: str, suspect: str) -> None:
        name = hashlib.sha256(f"{queries} {suspect}".encode()).hexdigest()[:16]
        self.path = folder / f"{name}.unfinished.jsonl"
        with explained(folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self.path.touch(0o600)
            os.truncate(self.path, sum(map(len, _whole_lines(self.path))))
        if not self.path.stat().st_size:
            self.keep({"format_version": 1, "queries": queries})
        self.earlier = read_journal(self.path, queries)

    def keep(self, rows: Any) -> None:
        with explained(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(rows, default=lambda value: value.tolist()) + "\n")
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> Path:
        """A finished record is kept but never resumed: by the next run, another model may be at that address."""
        finished = f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}-{self.path.name.replace('.unfinished', '')}"
        return self.path.rename(self.path.with_name(finished))
