"""How every file is stored: a title with a version, then records with a length and a checksum each."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from synchro.core.codec import EncodeError, decode, encode

__all__ = ["EncodeError", "Format", "StorageError", "decode", "encode", "frame"]

_FRAME = struct.Struct("<IIQ")  # the checksum, and the lengths of the encoded part and the raw part


class StorageError(ValueError):
    """A stored file cannot be used."""


def frame(record: Any, raw: Sequence[bytes] = ()) -> list[bytes]:
    """The pieces to write for one record. `raw` stays outside the codec, which would copy it."""
    pieces = [encode(record), *raw]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_FRAME.pack(checksum, len(pieces[0]), sum(map(len, raw))), *pieces]


class Format:
    def __init__(self, kind: str, version: int) -> None:
        self._kind = kind
        self._version = version
        self.title = f"synchro {kind} {version}\n".encode()

    def records(self, path: Path) -> Iterator[tuple[Any, bytes]]:
        """Every whole record, with its raw part. A torn last one is left out; earlier damage is an error."""
        try:
            file = path.open("rb")
        except OSError as error:
            raise StorageError(f"{path}: {error.strerror}") from None
        with file:
            self._check_title(path, file.readline(64))
            size = os.fstat(file.fileno()).st_size
            while len(head := file.read(_FRAME.size)) == _FRAME.size:
                checksum, encoded_size, raw_size = _FRAME.unpack(head)
                start = file.tell() - _FRAME.size
                if file.tell() + encoded_size + raw_size > size:
                    return
                encoded, raw = file.read(encoded_size), file.read(raw_size)
                if not encoded or zlib.crc32(raw, zlib.crc32(encoded)) != checksum:
                    # After a crash a file system may pad the end with zeros.
                    if any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 20), b"")):
                        raise StorageError(f"{path} is damaged at byte {start:,}")
                    return
                yield decode(encoded), raw

    def _check_title(self, path: Path, line: bytes) -> None:
        if line == self.title:
            return
        start, _, version = line.rpartition(b" ")
        if (
            start != self.title.rpartition(b" ")[0]
            or not line.endswith(b"\n")
            or not version.strip().isdigit()
        ):
            raise StorageError(f"{path} is not a synchro {self._kind}")
        if int(version) == self._version:
            raise StorageError(f"{path} was converted as if it were text; copy it again, in binary mode")
        raise StorageError(
            f"{path} has format version {int(version)}, and this synchro reads {self._version}; upgrade synchro"
        )
