"""Ranks whose clocks really differ, and ranks on two hosts made of network namespaces."""

import itertools
import shutil
import subprocess
import time
import uuid

import pytest
from jobs import SYNCHRO, mpiexec, open_mpi, until
from programs import spin_until

import synchro
from synchro import recording
from synchro.predicates import all_of

ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def require(*command):
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip(f"`{' '.join(command)}` does not work here; it needs root on Linux")


def shifted(seconds):
    return ["unshare", "--time", "--monotonic", str(seconds), "--fork", "--kill-child"]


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
            if state.reported.all() and not state.finished.any():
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


class Hosts:
    """Two hosts, each with a name, a network and a clock of its own. MPI crosses between them over TCP."""

    def __init__(self, mpi):
        self._mpi = mpi
        self.names = [f"synchro-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES]
        self._agent = mpi.folder / "agent"
        self._agent.write_text(
            "#!/bin/sh\n"
            'while case "$1" in -*) true;; *) false;; esac; do shift; done\n'
            "shift\n"
            f"exec ip netns exec {self.names[1]} {' '.join(shifted(5000))} --uts "
            'sh -c "hostname second; $*"\n'
        )
        self._agent.chmod(0o755)

    def on(self, host, *command):
        subprocess.run(["ip", "netns", "exec", self.names[host], *command], check=True)

    def create(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "add", name], check=True)
        self.on(0, "ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", self.names[1])
        for host, address in enumerate(ADDRESSES):
            # First a bridge with the same address on both, as container tools leave them.
            self.on(
                host,
                "sh",
                "-ec",
                "ip link add bridge0 up type bridge; ip address add 172.17.0.1/16 dev bridge0",
            )
            self.on(
                host,
                "sh",
                "-ec",
                f"ip address add {address}/24 dev wire; ip link set wire up; ip link set lo up",
            )
        for name in self.names:  # the kernel takes up to a second to see the carrier
            show = ["ip", "-n", name, "link", "show", "wire"]
            until(lambda show=show: b"state UP" in subprocess.check_output(show))

    def destroy(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "delete", name], check=False, capture_output=True)

    def start(self, *command):
        """Two workers on the first host; one and the synchronizer on the second."""
        hosts = ",".join(f"{address}:2" for address in ADDRESSES)
        if open_mpi():
            flags = [
                "--host",
                hosts,
                "--prtemca",
                "plm_ssh_agent",
                self._agent,
                "--prtemca",
                "prte_if_include",
                "wire",
            ]
            flags += ["-x", "TEST_JOB", "--mca", "btl_tcp_if_include", "wire"]
        else:
            flags = ["-hosts", hosts, "-iface", "wire", "-launcher", "rsh", "-launcher-exec", self._agent]
        env = {
            "OMPI_MCA_btl": "self,sm,tcp",
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": "wire",
            "UCX_NET_DEVICES": "wire",
        }
        return self._mpi.command("ip", "netns", "exec", self.names[0], *mpiexec(4), *flags, *command, env=env)


@pytest.fixture
def hosts(mpi):
    require("unshare", "--net", "--time", "--fork", "ip", "link", "add", "type", "veth")
    hosts = Hosts(mpi)
    try:
        hosts.create()
        yield hosts
    finally:
        mpi.close()
        hosts.destroy()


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
