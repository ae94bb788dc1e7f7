"""Writing files so that a kill or a full disk never leaves half of one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from protectkit.interfaces.errors import InputError


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror or error}.") from None


def require_writable(folder: Path) -> None:
    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()


@contextmanager
def atomically_written(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    unfinished = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    with explained(path):
        try:
            with open(unfinished, "xb", opener=partial(os.open, mode=mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def require_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder. Remove it, or give another --out.")
    require_writable(folder.parent)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def atomically_made(target: Path | None) -> Iterator[Path | None]:
    """Yields a hidden path for a file or a folder, which replaces `target` only when it is complete."""
    if target is None:
        yield None
        return
    unfinished, replaced = (target.with_name(f".{target.name}.{state}") for state in ("part", "old"))
    with explained(target):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            _remove(unfinished)
            yield unfinished
            _remove(replaced)
            if target.exists():
                target.rename(replaced)
            unfinished.rename(target)
            _remove(replaced)
        finally:
            _remove(unfinished)


@contextmanager
def atomically_filled(folder: Path) -> Iterator[Path]:
    with atomically_made(folder) as unfinished:
        assert unfinished
        unfinished.mkdir()
        yield unfinished
        require_unused(folder)  # Something may have been put there meanwhile.
