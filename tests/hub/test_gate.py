"""Who gets into a hub, and what happens to a client that speaks nonsense."""

import gc
import json
import os
import pickle
import random
import select
import stat
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import zmq
from hubs import serving
from jobs import DEADLINE, SYNCHRO, until

import synchro
from synchro import HubError
from synchro.core import codec
from synchro.core.control import MAX_MESSAGE
from synchro.hub import Hub, Member, keys, protocol, send_signal
from synchro.hub.client import Client
from synchro.hub.protocol import HEADER
from synchro.hub.register import FILE
from synchro.system import hosts


@contextmanager
def bare_socket(hub, pair):
    ticket = keys.load(hub.file, keys.Ticket)
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, int(DEADLINE * 1000)
        if pair:
            socket.curve_serverkey = ticket.hub_key.encode()
            socket.curve_publickey, socket.curve_secretkey = (key.encode() for key in pair)
        yield socket


def listed_pair(hub):
    ticket = keys.load(hub.file, keys.Ticket)
    return ticket.public_key, ticket.secret_key


def hello(name, **changes):
    content = {"name": name, "insist": True, "token": name, "epoch": None, "received": 0, "clock": hosts.here().clock}
    content |= {"process": [*hosts.process()], "asked": hosts.now(), "time": hosts.now()}
    return protocol.frame(protocol.HELLO, content | changes)


def data(*messages, number=1, acknowledged=0):
    return HEADER.pack(protocol.VERSION, protocol.DATA, number, acknowledged) + codec.encode(list(messages))


def refusal(socket):
    while (frame := socket.recv())[1] != protocol.REFUSED:
        pass
    return frame[HEADER.size :].decode()


def still_serves(hub, member):
    send_signal(hub.file, "ping", 1, member.name)
    return member.wait("ping", DEADLINE) == 1


@pytest.mark.parametrize("pair", [None, keys.key_pair()], ids=["no key", "an unlisted key"])
def test_a_stranger_gets_nothing_in_or_out(tmp_path, pair):
    with serving(tmp_path, {"n": 0}) as hub, Member("good", hub.file) as good, bare_socket(hub, pair) as socket:
        send_signal(hub.file, "secret", 1, retain=True)
        with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as partings:
            socket.connect(hub.address)
            socket.send(hello("stranger"))
            socket.send(data([protocol.TELL, "note", codec.encode(1)]))
            assert partings.poll(DEADLINE * 1000)
            socket.disable_monitor()
        assert still_serves(hub, good)
        assert not socket.poll(0)
        assert (hub.status, hub.told) == ({"good": "running"}, [])


def test_a_member_with_an_unlisted_key_is_told_so(tmp_path):
    with serving(tmp_path, {}) as hub:
        ticket = keys.load(hub.file, keys.Ticket)
        ticket.public_key, ticket.secret_key = keys.key_pair()
        keys.save(tmp_path / "other.json", ticket)
        with pytest.raises(HubError, match="it does not know the key in this connection file"):
            Member("a", tmp_path / "other.json").__enter__()


def test_while_the_hub_does_not_look_at_keys_no_one_gets_in(tmp_path):
    with Hub({}, file=tmp_path / "hub.json") as hub, bare_socket(hub, listed_pair(hub)) as socket:
        socket.immediate = 1
        socket.connect(hub.address)
        assert select.select([hub._gate._router._guard], [], [], DEADLINE)[0]
        assert not socket.poll(0, zmq.POLLOUT)
        hub.run(until=lambda: socket.poll(0, zmq.POLLOUT), timeout=DEADLINE)


def test_an_invitation_ties_a_key_to_a_name(tmp_path):
    def invite(hub):
        hub.on("invite")(lambda member, name: hub.invite(name, tmp_path / "own.json"))

    with serving(tmp_path, {}, prepare=invite) as hub, Member("host", hub.file) as host:
        host.tell("invite", "guest")
        until((tmp_path / "own.json").exists)
        with pytest.raises(HubError, match="the name guest belongs to another key"):
            Member("guest", hub.file).__enter__()
        ticket = keys.load(tmp_path / "own.json", keys.Ticket)
        with bare_socket(hub, (ticket.public_key, ticket.secret_key)) as socket:
            socket.connect(hub.address)
            socket.send(hello("another"))
            assert refusal(socket) == "its key belongs to another name"
        with Member("whatever", tmp_path / "own.json") as guest:
            assert guest.name == "guest"


def test_keys_are_private_and_the_hub_listens_on_loopback_alone(mpi):
    hub = mpi.command("sh", "-c", 'umask 0; exec "$@"', "-", *SYNCHRO, "hub", "--expect", "a", "--record", "record")
    hub.until(lambda: "listening" in hub.stderr)
    job = mpi.start(
        lambda: (app := synchro.App({}, name="a")).run(lambda comm: app.wait("go")), env={"SYNCHRO_HUB": "hub.json"}
    )
    job.until(lambda: "a: running" in hub.stderr)
    secrets = keys.load(mpi.folder / "hub.json.keys", keys.Secrets)
    shown = [" ".join([*each.cmdline(), *each.environ().values()]) for each in hub.processes() + job.processes()]
    assert {each.laddr.ip for each in psutil.Process(hub.process.pid).net_connections()} == {"127.0.0.1"}
    private = list(mpi.folder.glob("hub.json*"))
    assert [stat.S_IMODE(file.stat().st_mode) for file in private] == [0o600] * 3
    mpi.command(*SYNCHRO, "signal", "go").finish()
    job.finish()
    hub.finish()
    shown += [file.read_text("latin-1") for file in mpi.folder.rglob("*") if file.is_file() and file not in private]
    shown += [repr(secrets), repr(keys.load(mpi.folder / "hub.json", keys.Ticket))]
    assert not [key for key in (secrets.secret_key, *secrets.common) if key in "".join(shown)]


class Bomb:
    def __reduce__(self):
        return os.abort, ()


NONSENSE = {
    "a malformed frame": lambda: [b"abc"],
    "a malformed frame, in parts": lambda: [data(), b"more"],
    "it speaks version 2 of the protocol, and the hub 1": lambda: [HEADER.pack(2, protocol.DATA, 1, 0)],
    "a frame of the unknown kind 77": lambda: [HEADER.pack(1, 77, 1, 0)],
    "is more than the limit": lambda: [bytes(protocol.MAX_FRAME + 1)],
    "a malformed message, pickled": lambda: [HEADER.pack(1, protocol.DATA, 1, 0) + pickle.dumps(Bomb())],
    "a malformed message, of no kind": lambda: [data([99])],
    "a malformed message, empty": lambda: [data([])],
    "a malformed message, as data": lambda: [data([protocol.TELL, "note", b"\xc1"])],
    "its messages are not a list": lambda: [HEADER.pack(1, protocol.DATA, 1, 0) + codec.encode(range(2**62))],
    "a malformed message, with an array": lambda: [data([protocol.LEAVE, np.zeros(2)])],
    "it acknowledged frame 500": lambda: [data(acknowledged=500)],
    "is out of order": lambda: [data(*[[protocol.REPORT, hosts.now(), {"n": 1}]] * 2)],
    "or in the future": lambda: [data([protocol.REPORT, 2**60, {"n": 1}])],
    'it reported "m"': lambda: [data([protocol.REPORT, hosts.now(), {"m": 1}])],
    "0.5": lambda: [data([protocol.REPORT, hosts.now(), {"n": 0.5}])],
    "is not an array": lambda: [data([protocol.REPORT, hosts.now(), {"pair": [range(2**62)]}])],
    "a second hello": lambda: [hello("twice")],
}


def test_nonsense_is_refused_with_a_reason_and_harms_no_one_else(tmp_path):
    fields = {"n": 0, "pair": [0, 0]}
    with serving(tmp_path, fields, lambda state, control: None) as hub, Member("good", hub.file) as good:
        for reason, frames in NONSENSE.items():
            with bare_socket(hub, listed_pair(hub)) as socket:
                socket.connect(hub.address)
                socket.send(hello(reason))
                socket.send_multipart(frames())
                assert reason.split(", ")[0] in refusal(socket)
                socket.send(data([protocol.TELL, "note", codec.encode("after")]))
                assert still_serves(hub, good)
        assert (hub.status, hub.told) == ({"good": "running"} | dict.fromkeys(NONSENSE, "failed"), [])


def test_messages_with_random_parts_never_stop_the_hub(tmp_path):
    dice, rounds = random.Random(1), int(os.environ.get("FUZZ_ROUNDS", 300))
    odd = [None, True, -1, 0, 1, 2**63, 2**80, 0.5, float("nan"), "", "n", "good", "finished", b"", b"\x01", (), {}]

    def anything(depth=2):
        if not depth or dice.random() < 0.7:
            return dice.choice([*odd, hosts.now()])
        if dice.random() < 0.5:
            return {dice.choice(["n", "any", 1]): anything(depth - 1)}
        return [anything(depth - 1) for _ in range(dice.randrange(4))]

    def spoilt():
        now = hosts.now()
        parts = dice.choice(
            [
                [protocol.REPORT, now, {"n": anything(), "any": anything()}],
                [protocol.CONFIRM, now, now],
                [protocol.HANDLED, now, 1],
                [protocol.TELL, "note", b"\x01"],
                [protocol.FORWARD, "go", b"\x01", None, False],
                [protocol.LEAVE, "finished"],
            ]
        )
        return [anything() if dice.random() < 0.2 else part for part in parts]

    watch = synchro.predicate(settle=True)(lambda state, control: control.signal("seen", len(state["any"]), to=[]))
    with (
        serving(tmp_path, {"n": 0, "any": None}, watch, record=tmp_path / "record") as hub,
        Member("good", hub.file) as good,
        bare_socket(hub, listed_pair(hub)) as socket,
    ):
        socket.connect(hub.address)
        for n in range(rounds):
            changes = {
                "name": dice.choice(["a", None]),
                "token": str(n),
                "clock": dice.choice([hosts.here().clock, ""]),
            }
            changes[dice.choice(["name", "epoch", "received", "process", "asked", "time", *"others"])] = anything()
            socket.send(hello(changes.pop("name"), **changes))
            socket.send(data(spoilt(), spoilt()))
            socket.send(b"x")
            socket.send(HEADER.pack(9, 0, 0, 0))
            while "version 9" not in refusal(socket):
                pass
        assert still_serves(hub, good)


def test_what_is_too_large_is_refused_at_the_sender_and_the_largest_arrives(tmp_path):
    with serving(tmp_path, {"any": None}) as hub, Member("a", hub.file) as member:
        for send in (lambda value: member.tell("note", value), lambda value: member.report(any=value)):
            with pytest.raises(ValueError, match=r"limit|at most"):
                send(bytes(MAX_MESSAGE + 10_000))
        member.tell("note", bytes(MAX_MESSAGE - 100))
        assert len(until(lambda: hub.told)[0][1]) == MAX_MESSAGE - 100


def test_a_member_of_a_hub_with_another_protocol_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(Client, "_introduce", lambda client, asked: client._transmit(HEADER.pack(7, 2, 0, 0)))
    with serving(tmp_path, {}) as hub, pytest.raises(HubError, match="refused a: it speaks version 7 of the protocol"):
        Member("a", hub.file).__enter__()


def test_a_member_gives_up_a_hub_whose_frames_it_cannot_read(tmp_path, monkeypatch):
    monkeypatch.setattr(Client, "_settle_in", lambda client, welcome, messages: welcome["absent"])
    with serving(tmp_path, {}) as hub, pytest.raises(HubError, match="it sent a malformed frame: 'absent'"):
        Member("a", hub.file).__enter__()


def test_a_second_hub_or_a_second_member_of_one_name_is_refused(tmp_path):
    with serving(tmp_path, {}) as hub, Member("a", hub.file) as first:
        with pytest.raises(HubError, match="a hub is already running"):
            Hub({}, file=hub.file).run()
        with pytest.raises(HubError, match="a running program already has the name a"):
            Member("a", hub.file).__enter__()
        assert still_serves(hub, first)


def test_hundreds_of_hubs_and_members_leave_nothing_open(tmp_path):
    me = psutil.Process()
    before = me.num_fds(), me.num_threads()
    for _ in range(100):
        with serving(tmp_path, {}) as hub:
            for name in "ab":
                with Member(name, hub.file) as member:
                    member.tell("note", 1)
        assert hub.told == [("a", 1), ("b", 1)]
    until(lambda: me.num_fds() <= before[0] and me.num_threads() <= before[1])


def test_a_hub_and_a_member_that_were_never_closed_can_be_collected(tmp_path):
    hub = Hub({}, file=tmp_path / "hub.json").__enter__()
    client = Client(hub.file, "a", insist=True)
    client.cycle = client
    threads = psutil.Process().num_threads()
    del hub, client
    gc.collect()
    until(lambda: psutil.Process().num_threads() <= threads - 4)  # each context has two


def test_a_hub_overwrites_no_other_file(tmp_path):
    (file := tmp_path / "hub.json").write_text('{"mine": 1}')
    with pytest.raises(HubError, match="is not a hub's connection file"):
        Hub({}, file=file).run()
    assert (file.read_text(), os.listdir(tmp_path)) == ('{"mine": 1}', ["hub.json"])


KEY = "0" * 40
TICKET = {"synchro": "ticket", "version": 1, "address": "tcp://127.0.0.1:1", "hub_key": KEY, "public_key": KEY}
TICKET |= {"secret_key": KEY, "patience": 0.2, "name": None}


def test_files_of_version_1(tmp_path):
    (file := tmp_path / "hub.json").write_bytes(
        json.dumps(TICKET, indent="\t").replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert keys.load(file, keys.Ticket) == keys.Ticket("tcp://127.0.0.1:1", KEY, KEY, KEY, 0.2)
    secrets = {"public_key": KEY, "secret_key": KEY, "port": 5, "common": [KEY, KEY], "invited": {KEY: "a"}}
    file.write_text(json.dumps({"synchro": "secrets", "version": 1, **secrets}))
    assert keys.load(file, keys.Secrets) == keys.Secrets(**secrets)
    assert [record for record, _ in FILE.records(Path(__file__).with_name("version-1.members"))] == [
        ["a", "running", 1, ("place", 7, 9), {}],
        ["a", "finished", 1, (), {"n": 3}],
    ]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"version": 2}, "format version 2"),
        ({"hub_key": "short"}, "is not a hub's connection file"),
        ({"hub_key": [0] * 40}, "is not a hub's connection file"),
        ({"name": 5}, "is not a hub's connection file"),
        ({"patience": 1e30}, "is not a hub's connection file"),
        ({"hub_key": "é" * 40}, "is not a hub's connection file"),
        ({"address": "tcp://"}, "is damaged"),
    ],
)
def test_a_damaged_connection_file_is_named(tmp_path, change, error):
    (file := tmp_path / "hub.json").write_text(json.dumps(TICKET | change))
    with pytest.raises(HubError, match=error), closing(Client(file, "a", insist=True)):
        pass
