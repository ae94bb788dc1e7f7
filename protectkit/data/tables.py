"""Small text tables, as people type them and spreadsheets save them."""

import csv
import re
import unicodedata
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from protectkit.interfaces.errors import InputError

MAX_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]


def folded(name: str) -> str:
    """The form in which two spellings of a name are compared."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" .")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a table.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def separator_of(text: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "", text[:65536]).splitlines()
    # On a tie the rarer sign wins: a comma is often part of a name.
    return max("\t;|,", key=lambda sign: (sum(sign in line for line in unquoted), sign != ","))


def read_lines(path: Path) -> list[Line]:
    """The rows that hold anything and are no `#` comment, with their cells stripped."""
    text = read_text(path)
    reader = csv.reader(StringIO(text), delimiter=separator_of(text), skipinitialspace=True)
    try:
        lines = [Line(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
    return [line for line in lines if any(line.cells) and not line.cells[0].startswith("#")]
