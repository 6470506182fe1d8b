"""The files that hold a hub's address and keys. Their owner alone can read them."""

import json
import os
import struct
import tempfile
from dataclasses import asdict, dataclass, field
from operator import index
from pathlib import Path
from typing import Any, TypeVar

import zmq
from zmq.utils import z85

from synchro.core.errors import HubError

VERSION = 1
MAX_PATIENCE = 86400
Stored = TypeVar("Stored", "Ticket", "Secrets")


def key_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


def _are_keys(*keys: str) -> bool:
    return all(len(z85.decode(key.encode("ascii"))) == 32 for key in keys)


@dataclass
class Ticket:
    """A connection file: all that a member needs."""

    address: str
    hub_key: str = field(repr=False)
    public_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    patience: float
    name: str | None = None
    """The one name that this key may join under, if it is tied to one."""

    def is_sound(self) -> bool:
        plausible = 0 < self.patience <= MAX_PATIENCE and self.address.startswith("tcp://")
        return (
            plausible
            and isinstance(self.name, str | None)
            and _are_keys(self.hub_key, self.public_key, self.secret_key)
        )


@dataclass
class Secrets:
    """What a hub needs in order to take its members back after a restart."""

    public_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    port: int = 0
    common: list[str] = field(default_factory=list, repr=False)
    """The key pair in the hub's own connection file."""
    invited: dict[str, str] = field(default_factory=dict, repr=False)
    """The name that each further public key is tied to."""

    def is_sound(self) -> bool:
        plausible = type(self.port) is int and 0 <= self.port < 65536
        plausible &= type(self.common) is list and len(self.common) == 2
        plausible &= {str}.issuperset(map(type, self.invited.values()))
        return plausible and _are_keys(self.public_key, self.secret_key, *self.common, *self.invited.keys())

    @classmethod
    def at(cls, path: Path) -> "Secrets":
        """The stored ones, or new ones."""
        return load(path, Secrets) if path.exists() else cls(*key_pair(), common=list(key_pair()))


def save(path: Path, content: Ticket | Secrets) -> None:
    record = {"synchro": type(content).__name__.lower(), "version": VERSION, **asdict(content)}
    try:
        # Made with mode 0600, so the keys are never readable by others, not even for a moment.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}", delete=False) as file:
            json.dump(record, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
    except OSError as error:
        raise HubError(f"cannot write {path}: {error.strerror}") from None


def load(path: Path, kind: type[Stored]) -> Stored:
    what = "a hub's connection file" if kind is Ticket else "a hub's file of keys"
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        if record.pop("synchro") != kind.__name__.lower():
            raise ValueError
        if (version := index(record.pop("version"))) != VERSION:
            raise HubError(f"{path} has format version {version!r:.20}, and this synchro reads {VERSION}")
        stored = kind(**record)
        if not stored.is_sound():
            raise ValueError
    except OSError as error:
        raise HubError(f"cannot read {what} {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error) as error:
        # Its content is never quoted, since it may hold a key.
        cause = error if isinstance(error, json.JSONDecodeError) else "an entry is missing, unknown or altered"
        raise HubError(f"{path} is not {what}: {cause}") from None
    return stored
