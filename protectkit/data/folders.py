"""A folder for each class, as ImageNet has, with or without train, val and test above them."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

from protectkit.data.decoding import Picture, is_image
from protectkit.data.sources import Change, Part, Source, Written, folder_sha256, part_named
from protectkit.interfaces.errors import InputError

# These hold thumbnails or earlier versions, which would give the marks away.
_PRIVATE = re.compile(r"\.|__MACOSX$|Thumbs\.db$|@eaDir$", re.IGNORECASE)
_PIECE_BYTES = 2**16


def files_in(folder: Path) -> list[str]:
    """The visible files below `folder`, relative to it and in order. Links are followed, but not in circles."""

    def below(path: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(path)) in above:
            return
        with os.scandir(path) as listing:
            entries = sorted((entry.name, entry.is_dir(), entry.is_file() or entry.is_symlink()) for entry in listing)
        for name, is_folder, is_file in entries:
            if is_folder and not _PRIVATE.match(name):
                yield from below(f"{path}/{name}", f"{prefix}{name}/", above | {real})
            elif is_file and not _PRIVATE.match(name):
                yield prefix + name

    try:
        return list(below(str(folder), "", frozenset()))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None


def copy_files(folder: Path, contents: Mapping[str, tuple[str, Path | None]], out: Path) -> dict[str, str]:
    """Each name under `out` gets the mode and times of a file of `folder`, and its bytes unless others are given.

    All are made alike and in the order of their names, so that no time or inode number sets some apart.
    Returns each one's SHA-256.
    """
    for parent in sorted({name.rpartition("/")[0] for name in contents}):
        (out / parent).mkdir(parents=True, exist_ok=True)
    digests = {}
    # With plain strings, since making paths would take as long as copying small files.
    for name, (original, replacement) in sorted(contents.items()):
        source, target, digest = f"{folder}/{original}", f"{out}/{name}", hashlib.sha256()
        status = os.stat(source)  # noqa: PTH116
        with open(replacement or source, "rb", 0) as read, open(target, "wb") as written:  # noqa: PTH123
            while piece := read.read(_PIECE_BYTES):
                digest.update(piece)
                written.write(piece)
        os.chmod(target, status.st_mode & 0o777)  # noqa: PTH101
        # Not the time of access: marked files were read last.
        os.utime(target, ns=(status.st_mtime_ns, status.st_mtime_ns))
        digests[name] = digest.hexdigest()
    return digests


class FolderSource(Source):
    path: Path

    def __init__(self, folder: Path, files: list[str]) -> None:
        self.path, self._files = folder, files
        steps = [name.split("/") for name in files if is_image(name)]
        # `train` can also be a class, but then it holds images and no folders.
        self._depth = depth = int(any(len(one) > 2 and part_named(one[0]) is Part.TRAIN for one in steps))
        steps = [one for one in steps if len(one) > depth + 1 and (not depth or part_named(one[0]) is not None)]
        parts = [part_named(one[0]) if depth else Part.TRAIN for one in steps]
        classes = sorted({one[depth] for one, part in zip(steps, parts, strict=True) if part is Part.TRAIN})
        if len(classes) < 2:
            raise InputError(
                f"{folder} needs a folder of images for each class, and at least two. It has {len(classes)}."
            )
        numbers = {name: number for number, name in enumerate(classes)}
        # Test folders such as Tiny-ImageNet's `images` are no class. They are copied, and not read.
        known = [(one, part) for one, part in zip(steps, parts, strict=True) if one[depth] in numbers]
        self._images = ["/".join(one) for one, _ in known]
        labels = [numbers[one[depth]] for one, _ in known]
        super().__init__(folder.resolve().name, classes, labels, [part for _, part in known])

    def pictures(self, indices: Sequence[int]) -> Iterator[Picture]:
        return (Picture(path := self.path / self._images[index], str(path)) for index in indices)

    def write(self, changes: Mapping[int, Change], out: Path | None) -> Written:
        assert out, "A folder has a suffix."
        contents: dict[str, tuple[str, Path | None]] = {name: (name, None) for name in self._files}
        for index, change in changes.items():
            assert isinstance(change.content, Path)
            steps = (original := self._images[index]).split("/")
            if change.label != self.labels[index]:
                del contents[original]
                moved = Path(*steps[: self._depth], self.classes[change.label], steps[-1])
                names = (moved.with_stem(f"{moved.stem}{number or ''}").as_posix() for number in count())
                steps = [next(name for name in names if name not in contents)]
            contents["/".join(steps)] = original, change.content
        return Written(folder_sha256(out, copy_files(self.path, contents, out)))
