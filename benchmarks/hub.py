"""The hub beside bare ZeroMQ and Dask: latency between programs, 200 members at once, and 2,000 in turn.

python benchmarks/hub.py [NAME ...]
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
from hub_parts import forwarding
from runtime import medians
from table import row, table, target

import synchro
from synchro.launchers import mpiexec
from synchro.predicates import all_of

PARTS = Path(__file__).with_name("hub_parts.py")
MEMBERS, PROCESSES, VISITORS = 200, 2, 2000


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
    with (
        tempfile.TemporaryDirectory() as folder,
        synchro.Hub(state, predicates, file=Path(folder, "hub.json"), **options) as hub,
    ):
        yield hub, {"SYNCHRO_HUB": str(hub.file)}


def through_the_hub(kind):
    with (
        hub_of({"sent": 0.0}, forwarding(kind), members=["sender", "receiver"]) as (hub, env),
        part("receiver", ranks=2, env=env) as receiver,
    ):
        hub.run(until=lambda: hub.status["receiver"] == "running", timeout=60)
        with part("sender", kind, ranks=2, env=env):
            hub.run(timeout=60)
        return figure(receiver)


def bare_round_trip():
    """With the same pauses, and beside the same busy process."""
    public, secret = zmq.curve_keypair()
    with (
        part("echo", env={"KEY": secret.decode()}) as echo,
        part("spin"),
        part("ping", figure(echo), env={"KEY": public.decode()}) as ping,
    ):
        return figure(ping)


def floor(work):
    command = [sys.executable, PARTS.with_name("hub_floor.py"), work]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout)


def dask(way):
    with part("dask", way) as process:
        found = figure(process)
        process.wait()
        return found


def latency():
    jobs = {kind: lambda kind=kind: through_the_hub(kind) for kind in ("observed", "consistent")}
    jobs |= {f"Dask {way}": lambda way=way: dask(way) for way in ("Variable", "Queue")}
    jobs |= {work: lambda work=work: floor(work) for work in ("bytes", "states")}
    found = medians(jobs | {"bare": bare_round_trip}, 5)
    bare, peer = found.pop("bare"), min(found["Dask Variable"], found["Dask Queue"])
    row("a bare CURVE round trip", f"{bare:.0f} µs", "")
    for way in ("Variable", "Queue"):
        row(f"from one task to another, busy one, by a Dask `{way}`", f"{found[f'Dask {way}']:,.0f} µs", "")
    for work, label in (("bytes", "five processes that only pass bytes on"), ("states", "… and run the predicates")):
        row(label, f"{found[work]:.0f} µs, {found[work] / bare:.1f} round trips", "")
    for kind in ("observed", "consistent"):
        ours = found[kind]
        row(f"from a report to a handler in another program, {kind} states", f"{ours:.0f} µs", "")
        row("… in bare round trips", f"{ours / bare:.1f}", target(3, ours <= 3 * bare))
        row("… against Dask", f"{peer / ours:.1f}x", target("5x", peer >= 5 * ours))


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
            idle = serve(hub, 10)[1]
            row(
                f"an idle hub with {MEMBERS} members, {kind} states", f"{idle:.2%} of a core", target("1%", idle < 0.01)
            )
            hub.signal("go")
            rates, sizes = zip(
                *((serve(hub, 2)[0], psutil.Process().memory_info().rss / 1e6) for _ in range(20)), strict=True
            )
            rate, first, second = statistics.median(rates), max(sizes[:10]), max(sizes[10:])
            row("… reports a second, flat out", f"{rate:,.0f}", target("50,000", rate >= 50_000))
            figure = f"{first:.0f} MB, {second:.0f} MB"
            row("… its most memory in the first 20 s, and in the next", figure, target("flat", second < 1.1 * first))


def turnover():
    with hub_of({"n": 0}, all_of("n", "stop")) as (hub, env), part("visitors", VISITORS, env=env) as visitors:
        hub.run(until=lambda: visitors.poll() is not None, timeout=600)
        first, last = figure(visitors), figure(visitors)
    figures = f"{first / 1000:.1f} ms, {last / 1000:.1f} ms"
    row(f"a member joins, reports and leaves: the first 100 of {VISITORS:,}, and the last", figures, "")


if __name__ == "__main__":
    table("what", "figure", "target")
    for benchmark in (latency, crowd, turnover):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
