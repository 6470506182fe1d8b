"""Ranks whose clocks really differ, and ranks on two hosts made of network namespaces."""

import itertools
import time

from jobs import SYNCHRO, mpiexec
from namespaces import require, shifted
from programs import spin_until

import synchro
from synchro import recording
from synchro.predicates import all_of


def token_ring():
    """Only one rank ever holds the token, and it keeps it until the synchronizer has seen that."""
    holders = []

    def watch(state, control):
        holders.append(state.members[state["token"]])
        if state["token"].any():
            control.signal("seen", int(state["lap"].max()), to=holders[-1])

    app = synchro.App({"token": False, "lap": 0}, [watch])
    seen = []
    app.on("seen")(seen.append)

    def main(comm):
        for lap in range(40):
            if lap or comm.rank:
                assert len(app.wait("token")) == 300_000 * (lap % 10 == 5)
            app.report(token=True, lap=lap)
            spin_until(lambda lap=lap: lap in seen)
            app.report(token=False)
            following = lap + (comm.rank == comm.size - 1)
            if following < 40:
                app.send("token", bytes(300_000 * (following % 10 == 5)), to=(comm.rank + 1) % comm.size)

    app.run(main)
    return holders, app.statistics, time.clock_gettime(time.CLOCK_MONOTONIC_RAW)


def check_ring(job, workers):
    holders, statistics, _ = job.finish().values[-1]
    assert [held for held, _ in itertools.groupby(filter(None, holders))] == [(rank,) for rank in range(workers)] * 40
    assert statistics["clock_error"] > 0
    clocks = [value[2] for value in job.values]
    assert max(clocks) - min(clocks) > 900
    assert "jumped" not in job.stderr


def in_time_namespaces(mpi, program, offsets, env=None):
    require(*shifted(1), "true")
    python = mpi.python(program)
    parts = [[":", "-n", "1", *shifted(offset), *python] for offset in offsets]
    return mpi.command(*mpiexec(1)[:-2], *[word for part in parts for word in part][1:], env=env)


def test_consistent_states_hold_across_different_clocks_and_replay(mpi):
    job = in_time_namespaces(mpi, token_ring, [86400, 0, 1000, 5], {"SYNCHRO_RECORD": "run"})
    check_ring(job, 3)
    reports = recording.read(mpi.folder / "run").reports
    assert len(reports) == 240
    assert 0 < reports.error.min() <= reports.error.max() < 10
    assert reports.time.max() < 900


def test_states_do_not_dry_up_when_reports_come_faster_than_the_clocks_can_tell(mpi):
    def program():
        def enough(state, control):
            # On a loaded machine the ranks may long take turns, and only reports at one time are too close to tell.
            if state.reported.all() and not state.finished.any() and control.statistics["missed"]:
                control.memory.setdefault("seconds", set()).add(round(state.time, 2))
                if len(control.memory["seconds"]) >= 50:
                    control.signal("stop")

        app = synchro.App({"n": 0}, [synchro.predicate(latest=True)(enough)])

        @app.cancellable("stop")
        def main(comm):
            for n in itertools.count():
                app.report(n=n)

        app.run(main)
        return app.statistics

    statistics = in_time_namespaces(mpi, program, [1000, 2000, 0]).finish().values[-1]
    assert statistics["missed"] > 0
    assert statistics["seen"]["consistent"] + statistics["missed"] == statistics["reports"] + 2


def test_the_doorbell_alone_carries_a_run_between_two_hosts(mpi, hosts):
    def program():
        from synchro.runtime import link

        link.SLOW_TICK = link.DEAF_TICK = 1000  # no timer comes to the rescue
        return token_ring()

    check_ring(hosts.start(*mpi.python(program)), 3)


def test_a_run_is_right_where_datagrams_are_blocked(mpi, hosts):
    require("nft", "--version")
    rules = "table inet wall { chain in { type filter hook input priority 0; meta l4proto udp drop; }; }"
    for host in range(2):
        hosts.on(host, "nft", rules)
    check_ring(hosts.start(*mpi.python(token_ring)), 3)


def test_a_blocked_rank_on_another_host_confirms(mpi, hosts):
    def program():
        app = synchro.App({"ready": False}, [all_of("ready", "go")])

        def main(comm):
            app.report(ready=True)
            if comm.rank == 2:
                app.wait("go")
            return comm.allreduce(1)

        return app.run(main)

    assert hosts.start(*mpi.python(program)).finish().values == [3, 3, 3, None]


def test_the_self_test_sees_two_hosts_and_two_clocks(hosts):
    job = hosts.start(*SYNCHRO[:2], "synchro.cli.selftest").finish()
    assert "3 workers on 2 host(s)" in job.stdout
    assert "known to within" in job.stdout
