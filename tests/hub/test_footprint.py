"""What a hub and a plain member load, whom they contact, and how much a hub keeps waiting."""

import sys
from contextlib import ExitStack

import pytest
from hubs import serving
from jobs import DEADLINE, until

from synchro.hub import Hub, Member, members, presence, send_signal
from synchro.hub.client import Client

ALONE = """
import sys

def forbid(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        raise SystemExit(f"{event} {arguments}")

sys.addaudithook(forbid)
from synchro.hub import Hub, Member

with Hub({}, file="own.json") as hub, Member("plain", "hub.json") as member:
    member.report(n=7)
    print(hub.address.rpartition(":")[0], member.wait("seen"), "mpi4py" in sys.modules)
"""


def test_a_hub_looks_up_no_address_and_a_plain_member_needs_no_mpi(mpi):
    def echo(state, control):
        if state["n"].any():
            control.signal("seen", int(state["n"].max()))

    with serving(mpi.folder, {"n": 0}, echo):
        assert mpi.command(sys.executable, "-c", ALONE).finish().stdout == "tcp://127.0.0.1 7 False\n"


@pytest.mark.parametrize("everywhere", ["0.0.0.0", "*"])
def test_a_hub_on_all_interfaces_asks_for_its_address(tmp_path, everywhere):
    with pytest.raises(ValueError, match="needs the address at which members reach it"):
        Hub({}, file=tmp_path / "hub.json", bind=everywhere)


def test_a_member_that_never_reads_is_given_up_before_its_signals_fill_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(presence, "MAX_BACKLOG", 1 << 20)
    with serving(tmp_path, {}, patience=3600) as hub, Member("good", hub.file) as good:
        deaf = Client(hub.file, "deaf", insist=True)
        deaf.join()
        send_signal(hub.file, "bulk", bytes(2 << 20), "deaf")
        until(lambda: hub.status["deaf"] == "failed")
        deaf.close()
        send_signal(hub.file, "ping", 1)
        assert good.wait("ping", DEADLINE) == 1


def test_the_frames_that_may_wait_at_a_hub_are_shared_among_its_members(tmp_path, monkeypatch):
    monkeypatch.setattr(members, "FRAMES", 16)
    with ExitStack() as stack:
        hub = stack.enter_context(serving(tmp_path, {}))
        crowd = [stack.enter_context(Member(f"m{n}", hub.file)) for n in range(3)]
        until(lambda: [member._client._channel.window for member in crowd] == [4] * 3)
        for n in range(300):
            crowd[n % 3].tell("note", n)
        until(lambda: len(hub.told) == 300)
        assert [n for name, n in hub.told if name == "m1"] == list(range(1, 300, 3))
