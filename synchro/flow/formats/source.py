"""Reads a workflow file, and words what is wrong with it."""

from codecs import BOM_UTF8
from pathlib import Path
from typing import NamedTuple

from synchro.core.errors import SynchroError

MAX_BYTES = 1 << 30


class FormatError(SynchroError):
    """A workflow file cannot be used. The message is one line: file, line and cause."""


class AbsentError(FormatError):
    """The file is not there, or is empty. An earlier step may still write it."""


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
    except FileNotFoundError:
        raise AbsentError(f"{where}: there is no such file") from None
    except (OSError, ValueError) as error:
        raise where.error(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def lines(path: Path) -> list[tuple[Where, str]]:
    """The stripped lines, without blank ones and comments. A backslash at the end continues a line."""
    name, data = str(path), contents(path)
    if b"\0" in data:
        raise Where(name).error("is not plain text; save it as UTF-8")
    found: list[tuple[Where, str]] = []
    pieces: list[str] = []
    for number, raw in enumerate([*data.removeprefix(BOM_UTF8).splitlines(), b""], 1):
        if (line := raw.decode(errors="replace").strip()).startswith("#"):
            continue
        if not pieces:
            where = Where(name, number)
        if "\ufffd" in line:
            raise Where(name, number).error("is not UTF-8 text; save the file as UTF-8")
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(pieces).strip():
                found.append((where, whole))
            pieces.clear()
    return found


def split(line: str) -> tuple[str, str]:
    """The first word, and the rest."""
    word, *rest = line.split(None, 1)
    return word, "".join(rest)


def quoted(text: object) -> str:
    """`text` made fit for a one-line message."""
    shown = str(text)
    shown = shown if len(shown) <= 80 else shown[:77] + "..."
    return f'"{shown}"' if shown.isprintable() else repr(shown)
