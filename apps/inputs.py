"""Reads an instance file as numbered lines, and words what is wrong with it."""

import os
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 64 * 2**20
MAX_LINES = 1_000_000


class InputError(ValueError):
    """An instance file cannot be used. The message is one line: file, line and cause."""


class Line(NamedTuple):
    number: int
    text: str


class Source:
    """The lines of a file, stripped, without the blank ones and those that start with `#`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            with self.path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            raise self.error(None, f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
        if len(data) > MAX_BYTES:
            raise self.error(None, f"is larger than the limit of {MAX_BYTES // 2**20} MiB")
        if data.count(b"\n") > MAX_LINES:
            raise self.error(None, f"has more than the limit of {MAX_LINES:,} lines")
        if b"\0" in data:
            raise self.error(None, "is not plain text; unpack it, or save it as UTF-8")
        # Only names and comments hold other characters than ASCII, so a replaced byte changes no result.
        stripped = map(str.strip, data.decode("utf-8-sig", errors="replace").splitlines())
        self.lines = [Line(number, text) for number, text in enumerate(stripped, 1) if text and text[0] != "#"]
        if not self.lines:
            raise self.error(None, "is empty")

    def error(self, line: Line | None, cause: str) -> InputError:
        name = str(self.path)
        place = name if name.isprintable() else repr(name)
        return InputError(f"{place}, line {line.number}: {cause}" if line else f"{place}: {cause}")

    def count(self, line: Line, word: str, what: str, least: int, most: int) -> int:
        """`word` as a whole number within limits."""
        try:
            number = int(word)
        except ValueError:
            raise self.error(line, f"{what} must be a whole number, not {quoted(word)}") from None
        if not least <= number <= most:
            raise self.error(line, f"{what} is {quoted(word)}, outside the limits of {least} to {most:,}")
        return number


def quoted(text: str) -> str:
    """`text` made fit for a one-line message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")
