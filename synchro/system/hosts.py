"""What a process can prove about its clock and its network, and how it reaches another's doorbell."""

import ipaddress
import os
import socket
import time
import uuid
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from synchro.core.errors import SynchroError, suggest
from synchro.system import identity

CLOCK = time.CLOCK_MONOTONIC_RAW  # neither stepped nor slewed by NTP
now = partial(time.clock_gettime_ns, CLOCK)

MAX_ADDRESSES = 8


class Place(NamedTuple):
    """Equal `clock`s prove one clock, and equal `network`s one loopback. A host name proves neither."""

    clock: str
    network: str


def here() -> Place:
    if (boot := identity.boot()) and (network := identity.namespace("net")):
        # A kernel without time namespaces has only the one clock.
        return Place(boot + identity.namespace("time"), boot + network)
    # A wrong guess at the network costs only speed, so there the name will do.
    return Place(uuid.uuid4().hex, socket.gethostname()[:64])


class Process(NamedTuple):
    """Within one `place`, no other process ever has the same `pid` and `started`."""

    place: str
    pid: int
    started: int


@cache
def _place() -> str:
    """Empty without Linux's /proc."""
    return (space := identity.namespace("pid")) and here().clock + space + str(os.getuid())


def _identify(pid: int) -> Process | None:
    """None if it has ended, or there is no telling."""
    try:
        state, *numbers = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state in (b"Z", b"X") else Process(_place(), pid, int(numbers[18]))


def process() -> Process:
    return _identify(os.getpid()) or Process("", 0, 0)


def has_ended(other: Process) -> bool:
    """True only where that is certain."""
    return bool(other.place) and other.place == _place() and _identify(other.pid) != other


def interfaces() -> list[str]:
    """This host's IPv4 addresses with their masks, loopback aside. No other host is contacted."""
    import psutil

    found, status = psutil.net_if_addrs(), psutil.net_if_stats()
    if chosen := os.environ.get("SYNCHRO_INTERFACE"):
        if chosen not in found:
            raise SynchroError(f'SYNCHRO_INTERFACE is "{chosen}", which this host lacks{suggest(chosen, found)}')
        found = {chosen: found[chosen]}
    return [
        f"{entry.address}/{entry.netmask or 32}"
        for name, entries in found.items()
        for entry in entries
        if entry.family == socket.AF_INET
        and not entry.address.startswith("127.")
        and (name not in status or status[name].isup)
    ][:MAX_ADDRESSES]


def route(mine: Sequence[str], theirs: Sequence[str]) -> str | None:
    """The address at which to ring another host: one on a shared subnet, if there is one."""
    own = [ipaddress.ip_interface(text) for text in mine]
    # An address that both hosts have, such as a container bridge's, would ring this one.
    others = [each for each in map(ipaddress.ip_interface, theirs) if all(each.ip != it.ip for it in own)]
    others.sort(key=lambda each: not any(each.ip in it.network for it in own))
    return str(others[0].ip) if others else None
