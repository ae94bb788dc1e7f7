"""What the tests of protect and verify share."""

from unittest.mock import patch

from PIL import Image

NAMES = ["zero", "one", "two", "three", "=four", "<b>five", "six", "sépt", "number eight", "nine"]


def fixed_entropy(value=1):
    """A repeatable secret. protectkit itself has no way to ask for one."""
    return patch("secrets.token_bytes", lambda count: bytes([value]) * count)


def picture(pixels):
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
