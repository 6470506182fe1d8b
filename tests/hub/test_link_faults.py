"""Links that break, programs that freeze or die, and hubs that are killed."""

import contextlib
import itertools
import math
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from hubs import serving
from jobs import DEADLINE, SYNCHRO, mpiexec, until
from namespaces import ADDRESSES, require, shifted
from programs import hold_the_gil_until

import synchro
import synchro.predicates
from synchro.hub import Hub, Member, protocol, send_signal
from synchro.hub.client import Client


def progress(name):
    """A count that processes share through a file."""
    with contextlib.suppress(FileNotFoundError):
        return os.path.getsize(name)
    return 0


def advance(name):
    with open(name, "ab") as file:
        file.write(b".")


def echoing_hub():
    """Answers every message with a signal. Gives all that it heard, and the far program's consistent states."""
    heard, states = {"near": [], "far": []}, []

    def watch(state, control):
        if (n := state["n"].item(1)) not in states[-1:]:
            states.append(n)

    hub = Hub({"n": -1}, watch, members=heard, bind="0.0.0.0", advertise=ADDRESSES[0], patience=8)

    @hub.on("ping")
    def echo(member, n):
        heard[member].append(n)
        hub.signal("echo", n, to=member)

    return hub.run(), heard, states


def pinging_program():
    def upward(state, control):
        control.report(n=state["n"].item(0))

    app, echoes = synchro.App({"n": -1}, upward), []
    app.on("echo")(lambda n: (echoes.append(n), advance(app.hub.name)))

    def main(comm):
        for n in itertools.takewhile(lambda _: not Path("enough").exists(), itertools.count()):
            app.report(n=n)
            app.tell("ping", n)
            time.sleep(0.005)
        until(lambda: len(echoes) > n)
        return n + 1, echoes

    return app.run(main)


def test_nothing_is_lost_doubled_or_reordered_by_a_cut_a_partition_or_a_freeze(mpi, hosts):
    require("nft", "--version")
    on = [["ip", "netns", "exec", name] for name in hosts.names]
    hub = mpi.command(*on[0], *mpi.python(echoing_hub))
    hub.until((mpi.folder / "hub.json").exists)
    near, far = (
        mpi.command(
            *place, *mpiexec(2), *mpi.python(pinging_program), env={"SYNCHRO_HUB": "hub.json", "SYNCHRO_NAME": name}
        )
        for name, place in (("near", on[0]), ("far", [*on[1], *shifted(7000)]))
    )

    def served(name):
        before = progress(mpi.folder / name)
        far.until(lambda: progress(mpi.folder / name) > before + 20)

    def connected():
        return ADDRESSES[1] in subprocess.check_output([*on[0], "ss", "-Htn", "state", "established"], text=True)

    @contextlib.contextmanager
    def wall(verdict):
        for host in range(2):
            rule = f"iif wire tcp flags & rst == 0 {verdict}"
            hosts.on(host, "nft", f"table inet wall {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}")
        yield
        for host in range(2):
            hosts.on(host, "nft", "delete table inet wall")

    @contextlib.contextmanager
    def frozen():
        pid = far.pid(1)
        os.kill(pid, signal.SIGSTOP)
        yield
        os.kill(pid, signal.SIGCONT)

    for fault in (wall("reject with tcp reset"), wall("drop"), frozen()):
        served("far")
        with fault:
            until(lambda: not connected())
            served("near")
    served("far")
    (mpi.folder / "enough").touch()
    status, heard, states = hub.finish().values[0]
    assert status == {"near": "finished", "far": "finished"}
    for name, job in (("near", near), ("far", far)):
        count, echoes = job.finish().values[0]
        assert heard[name] == echoes == list(range(count))
    assert states == sorted(states)
    assert states[-1] == count - 1


def test_consistent_states_of_programs_with_other_clocks_existed(mpi):
    require(*shifted(1), "true")
    rounds, holders = 20, []

    def program():
        with Member() as member:
            for turn in range("ab".index(member.name), rounds, 2):
                until(Path(f"token-{turn}").exists)
                member.report(holds=True)
                member.wait("seen")
                member.report(holds=False)
                Path(f"token-{turn + 1}").touch()

    def watch(state, control):
        if (held := tuple(state.members[state["holds"]])) and [held] != holders[-1:]:
            holders.append(held)
            control.signal("seen", to=held, repeat=True)

    with serving(mpi.folder, {"holds": False}, watch) as hub:
        jobs = [
            mpi.command(*shifted(offset), *mpi.python(program), env=hub.env | {"SYNCHRO_NAME": name})
            for name, offset in (("a", 1000), ("b", 86400))
        ]
        (mpi.folder / "token-0").touch()
        for job in jobs:
            job.finish()
    assert holders == [("a",), ("b",)] * (rounds // 2)


def lingering():
    """Tells the hub that it is there, and again once the file "go" exists."""
    with Member() as member:
        member.tell("note", "before")
        until(Path("go").exists)
        member.tell("note", "after")
        with pytest.raises(synchro.HubError) as raised:
            member.wait("never")
    return str(raised.value)


def test_busy_is_not_dead_but_frozen_is_and_is_then_ignored(mpi):
    def busy():
        with Member("busy") as member:
            hold_the_gil_until("go")
            member.tell("note", "done")

    with serving(mpi.folder, {}, patience=2) as hub:
        working = mpi.start(busy, None, hub.env)
        working.until((mpi.folder / "go.held").exists)
        frozen = mpi.start(lingering, None, hub.env | {"SYNCHRO_NAME": "frozen"})
        frozen.until(lambda: hub.told)
        os.kill(frozen.pid(0), signal.SIGSTOP)
        until(lambda: hub.status["frozen"] == "failed")
        (mpi.folder / "go").touch()
        os.kill(frozen.pid(0), signal.SIGCONT)
        assert frozen.finish().values[0].endswith("refused frozen: out of reach for 2 s")
        working.finish()
    assert hub.status == {"busy": "finished", "frozen": "failed"}
    assert hub.told == [("frozen", "before"), ("busy", "done")]


def test_a_busy_hub_loses_no_one(tmp_path):
    def stall(hub):
        hub.on("stall")(lambda member, seconds: time.sleep(seconds))

    with serving(tmp_path, {}, prepare=stall, patience=1) as hub, Member("a", hub.file) as member:
        member.tell("stall", 2.5)
        member.tell("note", 1)
        until(lambda: hub.told)
    assert hub.status == {"a": "finished"}


def test_a_killed_program_fails_without_the_hubs_patience_and_its_name_is_free_again(mpi):
    def program():
        app = synchro.App({}, name="a")
        return app.run(lambda comm: (app.tell("note", app.hub.attempt), app.wait("stop"))[1])

    with serving(mpi.folder, {}, synchro.predicates.member_failed("alarm"), patience=3600) as hub:
        with Member("witness", hub.file) as witness:
            job = mpi.start(program, 1, hub.env)
            job.until(lambda: hub.told)
            job.kill()
            assert witness.wait("alarm", DEADLINE) == ["a"]
        job = mpi.start(program, 1, hub.env)
        job.until(lambda: len(hub.told) == 2)
        send_signal(hub.file, "stop", 5)
        assert job.finish().values[0] == 5
    assert hub.told == [("a", 1), ("a", 2)]


def test_signals_to_a_frozen_program_wait_for_it(mpi):
    count = 5000  # well past ZeroMQ's high-water mark

    def program():
        with Member("a") as member:
            member.tell("note")
            return [member.wait("n")[0] for _ in range(count)]

    def flood(hub):
        hub.on("flood")(lambda *_: [hub.signal("n", (n, bytes(3000)), to="a") for n in range(count)])

    with serving(mpi.folder, {}, prepare=flood) as hub, Member("other", hub.file) as other:
        job = mpi.start(program, None, hub.env)
        job.until(lambda: hub.told)
        os.kill(job.pid(0), signal.SIGSTOP)
        other.tell("flood")
        other.tell("note")
        until(lambda: len(hub.told) == 2)
        os.kill(job.pid(0), signal.SIGCONT)
        assert job.finish().values[0] == list(range(count))


def test_a_member_that_is_slow_to_read_its_last_acknowledgement_still_gets_it(tmp_path):
    with serving(tmp_path, {}) as hub:
        client = Client(hub.file, "a", insist=True)
        client.join()
        client.send(protocol.LEAVE, "finished")
        client._flush(time.monotonic())
        until(lambda: hub.status["a"] == "finished")
        hub.stop()
        until(lambda: hub._gate is None)
        client.poll()
        assert not client._channel.backlog
        client.close()


def test_a_hubs_last_signal_reaches_a_member_that_is_slow_to_read(tmp_path):
    with serving(tmp_path, {}) as hub:
        client = Client(hub.file, "a", insist=True)
        client.join()
        send_signal(hub.file, "last")
        hub.stop()
        until(lambda: hub._gate is None)
        assert [message[1] for message in until(client.poll)] == ["last"]
        client.close()


@pytest.mark.parametrize(("message", "held"), [([protocol.ASK, 1], True), ([protocol.SIGNAL, "go", b"\xc0", 0], False)])
def test_a_signal_ends_the_pacing_of_reports_but_a_question_does_not(tmp_path, message, held):
    with serving(tmp_path, {}) as hub, contextlib.closing(Client(hub.file, "a", insist=True)) as client:
        client.join()
        client.held_until, messages = math.inf, []
        head = protocol.HEADER.pack(protocol.VERSION, protocol.DATA, client._channel.received + 1, 0)
        client._take(head + protocol.message(message), messages, time.monotonic())
        assert (messages, bool(client.held_until)) == ([message], held)


def test_a_member_takes_reports_and_messages_from_many_threads(tmp_path):
    with serving(tmp_path, {"n": 0}) as hub, Member("a", hub.file) as member:

        def send(thread):
            for n in range(500):
                member.report(n=n)
                member.tell("note", (thread, n))

        threads = [threading.Thread(target=send, args=(thread,)) for thread in range(4)]
        for act in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                act(thread)
    assert sorted((note for _, note in hub.told), key=lambda note: note[0]) == [
        *itertools.product(range(4), range(500))
    ]
    assert hub.statistics["reports"] == 2000


RULES = """
from synchro.predicates import all_of
state = {"ready": False, "x": 0}
total = all_of("ready", "total", data=lambda state: int(state["x"].sum()))
"""


def start_hub(mpi, *options):
    (mpi.folder / "rules.py").write_text(RULES)
    hub = mpi.command(*SYNCHRO, "hub", "--predicates", "rules.py", *options)
    hub.until(lambda: "listening" in hub.stderr)
    return hub


def test_a_restarted_hub_takes_its_members_back_and_remembers_those_that_ended(mpi):
    def program():
        app = synchro.App({"ready": False, "x": 0}, synchro.predicates.summary(ready=all, x=sum), name="program")

        def main(comm):
            app.report(x=10)
            until(Path("killed").exists)
            app.report(ready=True)
            Path(f"reported-{comm.rank}").touch()
            return app.wait("total"), app.hub.attempt

        return app.run(main)

    hub, file = start_hub(mpi), mpi.folder / "hub.json"
    job = mpi.start(program, 2, {"SYNCHRO_HUB": str(file)})
    job.until(lambda: "program: running" in hub.stderr)
    with Member("early", file) as early:
        early.report(ready=True, x=1)
    with Member("plain", file) as plain:
        plain.report(ready=True, x=100)
        doomed = mpi.start(lingering, None, {"SYNCHRO_HUB": str(file), "SYNCHRO_NAME": "doomed"})
        doomed.until(lambda: "doomed: running" in hub.stderr)
        hub.kill()
        doomed.kill()
        (mpi.folder / "killed").touch()
        job.until((mpi.folder / "reported-1").exists)
        hub = start_hub(mpi, "--patience", "3600")
        assert plain.wait("total", DEADLINE) == 121
    assert job.finish().values[:2] == [(121, 1)] * 2


def test_without_its_hub_a_program_goes_on_alone_and_is_told(mpi):
    def program():
        @synchro.on_signal("hub_lost")
        def alone(reason, control):
            control.signal("alone", reason)

        app = synchro.App({"x": 0}, [alone, synchro.predicates.summary(x=max)])

        @app.cancellable("alone")
        def main(comm):
            for n in itertools.count():
                app.report(x=n)

        app.run(main)
        return app.cancelled and app.cancelled.data

    hub = start_hub(mpi, "--patience", "2")
    job = mpi.start(program, 2, {"SYNCHRO_HUB": "hub.json"})
    job.until(lambda: "running" in hub.stderr)
    hub.kill()
    assert "has not answered for 2 s" in job.finish().values[0]


def test_a_program_that_cannot_reach_the_advertised_address_names_it(mpi):
    start_hub(mpi, "--advertise", "127.0.0.2", "--patience", "0.5")
    job = mpi.run(lambda: synchro.App({}).run(print), env={"SYNCHRO_HUB": "hub.json"}, status="failure")
    assert "the hub at tcp://127.0.0.2:" in job.stderr
    assert "Traceback" not in job.stderr


def test_a_restarted_hub_keeps_its_retained_signals_and_the_best_value_ever_reported(tmp_path):
    def hub_again(**options):
        return serving(tmp_path, {"best": 99.0}, synchro.predicates.best_value(), **options)

    with contextlib.ExitStack() as members:
        with hub_again() as hub:
            early = members.enter_context(Member("early", hub.file))
            early.report(best=1.0)
            assert early.wait("bound", DEADLINE) == 1
            early.report(best=5.0)
            for n in range(40):  # enough to have the file written afresh
                send_signal(hub.file, "mode", (n, bytes(100_000)), retain=True)
            send_signal(hub.file, "private", to="early", retain=True)
            assert (tmp_path / "hub.json.members").stat().st_size < 2 << 20
        with hub_again() as hub:
            until(lambda: hub.statistics["signals"])
            with Member("late", hub.file) as late:
                assert (late.wait("bound", DEADLINE), late.wait("mode", DEADLINE)[0]) == (1, 39)
                late.report(best=0.5)
                assert late.wait("bound", DEADLINE) == 0.5
                with pytest.raises(TimeoutError):
                    late.wait("private", 0)
        with hub_again(take_back=False) as hub:
            with pytest.raises(synchro.HubError, match="belongs to an earlier run"):
                early.wait("never", DEADLINE)
            assert (hub.status, hub.statistics["signals"]) == ({}, 0)


def test_a_program_may_change_its_directory_before_it_joins(mpi):
    code = "import os, synchro; os.chdir('/'); app = synchro.App({}); app.run(lambda comm: app.tell('note', 1))"
    with serving(mpi.folder, {}) as hub:
        mpi.command(sys.executable, "-c", code, env={"SYNCHRO_HUB": "hub.json"}).finish()
    assert [data for _, data in hub.told] == [1]
