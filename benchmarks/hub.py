"""The hub beside bare ZeroMQ and Dask: latency between programs, and 200 members at once.

python benchmarks/hub.py [NAME ...]          needs: pip install distributed
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter

import psutil
import zmq
from runtime import medians, show

import synchro
from synchro.launchers import mpiexec
from synchro.predicates import all_of

PARTS = Path(__file__).with_name("hub_parts.py")
MEMBERS, PROCESSES = 200, 2


@contextmanager
def part(name, *arguments, ranks=0, env=None):
    command = [*(mpiexec.launcher(ranks) if ranks else []), sys.executable, PARTS, name, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (env or {})) as process:
        try:
            yield process
        finally:
            process.terminate()


def figure(process):
    return json.loads(process.stdout.readline())


@contextmanager
def hub_of(state, predicates, **options):
    with tempfile.TemporaryDirectory() as folder:
        with synchro.Hub(state, predicates, file=Path(folder, "hub.json"), **options) as hub:
            yield hub, {"SYNCHRO_HUB": str(hub.file)}


def through_the_hub(kind):
    @synchro.predicate(on=kind)
    def forward(state, control):
        if (sent := state["sent"].item(0)) and not state.finished.any():
            control.signal("go", sent, to="receiver")

    with hub_of({"sent": 0.0}, forward, members=["sender", "receiver"]) as (hub, env):
        with part("receiver", ranks=2, env=env) as receiver:
            hub.run(until=lambda: hub.status["receiver"] == "running", timeout=60)
            with part("sender", kind, ranks=2, env=env):
                hub.run(timeout=60)
            return figure(receiver)


def bare_round_trip():
    """With the same pauses, and beside the same busy process."""
    public, secret = zmq.curve_keypair()
    with part("echo", env={"KEY": secret.decode()}) as echo, part("spin"):
        with part("ping", figure(echo), env={"KEY": public.decode()}) as ping:
            return figure(ping)


def dask(way):
    with part("dask", way) as process:
        found = figure(process)
        process.wait()
        return found


def latency():
    jobs = {kind: lambda kind=kind: through_the_hub(kind) for kind in ("observed", "consistent")}
    jobs |= {f"Dask {way}": lambda way=way: dask(way) for way in ("Variable", "Queue")}
    found = medians(jobs | {"bare": bare_round_trip})
    bare, peer = found.pop("bare"), min(found["Dask Variable"], found["Dask Queue"])
    show("a bare CURVE round trip", f"{bare:.0f} µs")
    for label, ours in found.items():
        if label.startswith("Dask"):
            show(f"program to program: {label}", f"{ours:.0f} µs")
        else:
            ratios = f"{ours:.0f} µs, {ours / bare:.1f}, {peer / ours:.1f}x"
            show(f"program to program, {label}: of bare; against Dask", ratios, "3; 5x")


def serve(hub, seconds):
    """The reports a second, and the share of a core that the hub's process took."""
    began, cpu, reports = perf_counter(), time.process_time(), hub.statistics["reports"]
    while (left := began + seconds - perf_counter()) > 0:
        hub.turn(left)
    return (hub.statistics["reports"] - reports) / seconds, (time.process_time() - cpu) / seconds


def crowd():
    for kind in ("observed", "consistent"):
        with hub_of({"n": 0, "done": False}, all_of("done", "stop").using(on=kind)) as (hub, env), ExitStack() as stack:
            for _ in range(PROCESSES):
                stack.enter_context(part("crowd", MEMBERS // PROCESSES, env=env))
            hub.run(until=lambda: len(hub.status) == MEMBERS, timeout=60)
            serve(hub, 1)
            show(f"{MEMBERS} members, {kind}: idle hub", f"{serve(hub, 10)[1]:.2%}", "1% of a core")
            hub.signal("go")
            serve(hub, 3)
            memory, rates = psutil.Process().memory_info().rss, [serve(hub, 4) for _ in range(3)]
            growth = (psutil.Process().memory_info().rss - memory) / 1e6
            rate, share = map(statistics.median, zip(*rates, strict=True))
            show(
                "  flat out: reports a second; hub's CPU; growth",
                f"{rate:,.0f}; {share:.0%}; {growth:+.1f} MB",
                "50,000; flat",
            )


if __name__ == "__main__":
    for benchmark in (latency, crowd):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
