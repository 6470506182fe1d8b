"""How every file is stored: a title with a version, then records with a length and a checksum each."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from synchro.core.codec import DecodeError, EncodeError, decode, encode

__all__ = ["EncodeError", "Format", "StorageError", "decode", "encode", "frame", "replacing"]

_FRAME = struct.Struct("<IIQ")  # the checksum, and the lengths of the encoded part and the raw part
# The frame has a checksum of its own. Without one, a damaged length would pass for a torn end.
_HEAD = struct.Struct(f"<{_FRAME.size}sI")


class StorageError(ValueError):
    """A stored file cannot be used."""


def frame(record: Any, raw: Sequence[bytes] = ()) -> list[bytes]:
    """The pieces to write for one record. `raw` stays outside the codec, which would copy it."""
    pieces = [encode(record), *raw]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    packed = _FRAME.pack(checksum, len(pieces[0]), sum(map(len, raw)))
    return [_HEAD.pack(packed, zlib.crc32(packed)), *pieces]


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only when it is wholly on disk."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class Format:
    def __init__(self, kind: str, version: int) -> None:
        self._kind = kind
        self._version = version
        self.title = f"synchro {kind} {version}\n".encode()

    def records(self, path: Path) -> Iterator[tuple[Any, bytes]]:
        """Every whole record, with its raw part. A torn last one is left out; damage is an error."""
        for encoded, raw, end in self.frames(path):
            try:
                record = decode(encoded)
            except DecodeError as error:
                start = end - len(raw) - len(encoded) - _HEAD.size
                raise StorageError(f"{path} is damaged at byte {start:,}: {error}") from None
            yield record, raw

    def frames(self, path: Path, start: int = 0) -> Iterator[tuple[bytes, bytes, int]]:
        """Like `records`, from the byte `start` on: each one's encoded part, its raw part, and where it ends."""
        try:
            if path.exists() and not path.is_file():  # a pipe would block, and cannot be read twice
                raise StorageError(f"{path} is not a regular file")
            with path.open("rb") as file:
                line = file.readline(64)
                if not self.title.startswith(line):
                    self._refuse_title(path, line)
                if line == self.title:
                    file.seek(max(start, len(line)))
                    yield from _read(path, file)
        except OSError as error:
            raise StorageError(f"{path}: {error.strerror}") from None

    def _refuse_title(self, path: Path, line: bytes) -> None:
        start, _, version = line.rpartition(b" ")
        ours = self.title.rpartition(b" ")[0]
        if start != ours or not line.endswith(b"\n") or not version.strip().isdigit():
            raise StorageError(f"{path} is not a synchro {self._kind}")
        if int(version) == self._version:
            raise StorageError(f"{path} was converted as if it were text; copy it again, in binary mode")
        advice = "; upgrade synchro" if int(version) > self._version else ""
        raise StorageError(f"{path} has format version {int(version)}, and this synchro reads {self._version}{advice}")


def _read(path: Path, file: IO[bytes]) -> Iterator[tuple[bytes, bytes, int]]:
    start, size = file.tell(), os.fstat(file.fileno()).st_size
    while len(last := file.read(_HEAD.size)) == _HEAD.size:
        packed, checksum = _HEAD.unpack(last)
        if zlib.crc32(packed) != checksum:
            break
        checksum, encoded_size, raw_size = _FRAME.unpack(packed)
        if (end := start + _HEAD.size + encoded_size + raw_size) > size:
            return
        encoded, raw = file.read(encoded_size), file.read(raw_size)
        if zlib.crc32(raw, zlib.crc32(encoded)) != checksum:
            last = raw or encoded
            break
        yield encoded, raw, end
        start = end
    else:
        return
    # After a crash a file system may have zeros in place of the end, from somewhere in this record on.
    if any(last[-1:]) or any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 20), b"")):
        raise StorageError(f"{path} is damaged at byte {start:,}")
