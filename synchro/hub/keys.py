"""The files that hold a hub's address and keys. Their owner alone can read them."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import zmq

from synchro.core.errors import HubError

VERSION = 1
Stored = TypeVar("Stored", "Ticket", "Secrets")


def key_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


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
        if (version := record.pop("version")) != VERSION:
            raise HubError(f"{path} has format version {version!r:.20}, and this synchro reads {VERSION}")
        stored = kind(**record)
        if any(len(value) != 40 for name, value in record.items() if name.endswith("_key")):
            raise ValueError
        if isinstance(stored, Ticket) and not (stored.patience > 0 and stored.address.startswith("tcp://")):
            raise ValueError
    except OSError as error:
        raise HubError(f"cannot read {what} {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise HubError(f"{path} is not {what}") from None  # never quoted, since it may hold a key
    return stored


def tune(socket: "zmq.Socket[bytes]", patience: float) -> None:
    """ZeroMQ's own thread answers these heartbeats, so a process that is only busy keeps its connection."""
    socket.heartbeat_ivl = round(min(10, patience / 4) * 1000)
    socket.heartbeat_timeout = round(patience / 2 * 1000)
    socket.linger = 0
