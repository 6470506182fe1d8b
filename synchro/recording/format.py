"""The file: a title with the version, then records, each with its length and checksum. See docs/formats.md."""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synchro.core import codec

VERSION = 1
TITLE = b"synchro recording "
SUFFIX = ".rec"

HEADER, EVENTS, SIGNAL, END, FAILURE = range(5)
BATCH, CONFIRMED, HANDLED = range(3)

_FRAME = struct.Struct("<IQI")  # the checksum, and the lengths of the rows and of the encoded part


class RecordingError(ValueError):
    """A recording cannot be read."""


def title() -> bytes:
    return TITLE + b"%d\n" % VERSION


def frame(record: list[Any], raw: list[bytes]) -> list[bytes]:
    """The pieces to write. Rows stay outside the codec, which would copy them."""
    pieces = [codec.encode(record), *raw]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_FRAME.pack(checksum, sum(map(len, raw)), len(pieces[0])), *pieces]


def records(path: Path) -> Iterator[tuple[list[Any], bytes]]:
    """Every whole record. A torn last one is left out; damage before the end is an error."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise RecordingError(f"{path}: {error.strerror}") from None
    with file:
        line, size = file.readline(64), os.fstat(file.fileno()).st_size
        if not line.startswith(TITLE) or not line.endswith(b"\n"):
            raise RecordingError(f"{path} is not a synchro recording")
        if line != title():
            version = line[len(TITLE) :].strip().decode(errors="replace")
            raise RecordingError(
                f"{path} has format version {version}, and this synchro reads {VERSION}; upgrade it"
            )
        while len(head := file.read(_FRAME.size)) == _FRAME.size:
            checksum, raw_size, encoded_size = _FRAME.unpack(head)
            start = file.tell() - _FRAME.size
            if file.tell() + raw_size + encoded_size > size:
                return
            encoded, raw = file.read(encoded_size), file.read(raw_size)
            if not encoded or zlib.crc32(raw, zlib.crc32(encoded)) != checksum:
                # After a crash a file system may pad the end with zeros.
                if any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 20), b"")):
                    raise RecordingError(f"{path} is damaged at byte {start:,}")
                return
            yield codec.decode(encoded), raw
