"""Reads a workflow file, and words what is wrong with it."""

from pathlib import Path
from typing import NamedTuple

from synchro.core.errors import SynchroError

MAX_BYTES = 1 << 30


class FormatError(SynchroError):
    """A workflow file cannot be used. The message is one line: file, line and cause."""


class Where(NamedTuple):
    """A file, or one line of it."""

    path: str
    line: int = 0

    def __str__(self) -> str:
        path = self.path if self.path.isprintable() else repr(self.path)
        return f"{path}, line {self.line}" if self.line else path

    def error(self, cause: str) -> FormatError:
        return FormatError(f"{self}: {cause}")

    def whole(self, word: str, what: str, least: int = 0, most: int = 2**31 - 1) -> int:
        """`word` as a whole number within limits."""
        try:
            number = int(word)
        except ValueError:
            raise self.error(f"{what} must be a whole number, not {quoted(word)}") from None
        if not least <= number <= most:
            raise self.error(f"{what} is {quoted(word)}, outside the limits of {least:,} to {most:,}")
        return number


def contents(path: Path) -> bytes:
    where = Where(str(path))
    try:
        if path.exists() and not path.is_file():  # a pipe would block, and a device might never end
            raise where.error("is not a regular file")
        if path.stat().st_size > MAX_BYTES:
            raise where.error(f"is larger than the limit of {MAX_BYTES >> 30} GiB")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise where.error(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def quoted(text: object) -> str:
    """`text` made fit for a one-line message."""
    shown = str(text)
    shown = shown if len(shown) <= 80 else shown[:77] + "..."
    return f'"{shown}"' if shown.isprintable() else repr(shown)
