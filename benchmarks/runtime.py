"""The runtime beside hand-written mpi4py: latency, the cost of a report, idle cost, throughput and memory.

python benchmarks/runtime.py [NAME ...]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from table import row, table, target

from synchro.launchers import mpiexec

RANKS = Path(__file__).with_name("runtime_ranks.py")


def job(name, *arguments, env=None):
    """The figures of one job on two workers."""
    command = [*mpiexec.launcher(3), sys.executable, RANKS, name, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300, env=os.environ | (env or {}))
    return json.loads(done.stdout)


def medians(jobs, repeats=3):
    """Runs the jobs in turn, so that a noisy moment hits all alike."""
    rounds = [{label: run() for label, run in jobs.items()} for _ in range(repeats)]
    return {label: statistics.median(each[label] for each in rounds) for label in jobs}


def latency():
    jobs = {f"sleep {pause}": lambda pause=pause: job("polling", pause) for pause in (0, 1e-5, 1e-4)}
    jobs |= {kind: lambda kind=kind: job("latency", kind) for kind in ("observed", "consistent")}
    found = medians(jobs | {"bare": lambda: job("bare_doorbell")}, 5)
    peer = min(value for label, value in found.items() if label.startswith("sleep"))
    row("from a report to a handler in another rank: hand-written, polling every 0.5 ms", f"{peer:.0f} µs", "")
    row("… a hand-written doorbell, with no states", f"{found['bare']:.0f} µs, {peer / found['bare']:.1f}x", "")
    for kind, wanted in (("observed", 8), ("consistent", 4)):
        ratio = peer / found[kind]
        row(f"… {kind} states", f"{found[kind]:.0f} µs, {ratio:.1f}x", target(f"{wanted}x", ratio >= wanted))


def cost():
    for fields in (1, 3):
        jobs = {"ours": ("report_cost", fields), "a steady stream of": ("send_cost", fields, 100_000)}
        jobs["bursts of 50"] = ("send_cost", fields, 50)
        found = medians({label: lambda call=call: job(*call) for label, call in jobs.items()}, 5)
        ours = found.pop("ours")
        row(f"CPU time of a report in a burst, fields: {fields}", f"{ours:.0f} ns", "")
        for label, peer in found.items():
            row(f"… against {label} pickled sends", f"{peer:.0f} ns, {ours / peer:.2f}", target(0.5, ours <= peer / 2))


def tail():
    median, worst = job("tail")
    figure = f"{median:.1f} ms; {worst:.1f} ms at worst"
    row("the last report of a burst, when its rank then blocks, until evaluated", figure, target("20 ms", worst <= 20))


def idle():
    found = job("idle")
    figure = f"{found[2]:.2%}; {max(found[:2]):.2%} of a core"
    row("an idle synchronizer; a rank in `wait`", figure, target("1%", max(found) <= 0.01))


def overhead():
    for kind in ("observed", "consistent"):
        labels = f"extra CPU time on the workers at 100 reports a second, {kind}", "… with the synchronizer's added"
        for label, share in zip(labels, job("overhead", kind), strict=True):
            row(label, f"{share:.2%}", target("1%", share <= 0.01))


def throughput():
    with tempfile.TemporaryDirectory() as folder:

        def recorded():
            rate = job("throughput", "all_of", env={"SYNCHRO_RECORD": folder})
            for file in Path(folder).iterdir():
                file.unlink()
            return rate

        jobs = {name: lambda name=name: job("throughput", name) for name in ("all_of", "terminated", "plain")}
        found = medians({"peer": lambda: job("receive_loop"), "recorded": recorded} | jobs, 5)
    peer = found["peer"]
    row("reports a second into a hand-written loop that evaluates nothing", f"{peer / 1e6:.2f} M", "")
    for name in ("all_of", "terminated"):
        figure = f"{found[name] / 1e6:.2f} M, {found[name] / peer:.1f}x"
        row(f"… into consistent states, with `{name}`", figure, target("2x", found[name] >= 2 * peer))
    row("… with a plain Python predicate, called on each", f"{found['plain'] / 1e6:.2f} M", "")
    lost = 1 - found["recorded"] / found["all_of"]
    row("throughput lost to recording", f"{lost:.1%}", target("15%", lost <= 0.15))


def memory():
    found = job("memory")
    growth = max(found["growth"]) / 1e6
    label = f"growth of memory as a slow predicate sees {found['seen']:,} of {found['sent']:,} reports"
    row(label, f"at most {growth:.1f} MB on a rank", target("flat", growth < 5))


def transfers():
    for size in (100, 1 << 20, 64 << 20):
        # In jobs of their own, since what one leaves in the heap changes the other's page faults tenfold.
        ours, peer = medians({way: partial(job, "transfer", size, way) for way in ("app", "comm")}).values()
        row(f"{size:,} bytes by `app.send`; to a rank that spins in `recv`", f"{ours:,.0f} µs; {peer:,.0f} µs", "")
    ours, peer = job("steps")
    row("a `safepoint`; a blocking `Allreduce`", f"{ours:.1f} µs; {peer:.1f} µs", "")
    row("starting and ending a run", f"{job('startup'):.1f} ms", "")


if __name__ == "__main__":
    table("what", "figure", "target")
    everything = [latency, cost, tail, idle, overhead, throughput, memory, transfers]
    for benchmark in everything:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
