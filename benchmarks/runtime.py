"""The runtime beside hand-written mpi4py: latency, the cost of a report, idle cost, throughput and memory.

python benchmarks/runtime.py [NAME ...]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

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


def show(what, figure, target=""):
    print(f"{what:66}{figure:>30}  {target and 'target: ' + target}", flush=True)


def latency():
    jobs = {f"sleep {pause}": lambda pause=pause: job("polling", pause) for pause in (0, 1e-5, 1e-4)}
    jobs |= {kind: lambda kind=kind: job("latency", kind) for kind in ("observed", "consistent")}
    found = medians(jobs | {"bare": lambda: job("bare_doorbell")}, 5)
    peer = min(value for label, value in found.items() if label.startswith("sleep"))
    show("report to handler: hand-written, polling every 0.5 ms", f"{peer:.0f} µs")
    show("report to handler: bare doorbell", f"{found['bare']:.0f} µs")
    for kind, target in (("observed", "8x"), ("consistent", "4x")):
        show(f"report to handler: {kind}", f"{found[kind]:.0f} µs, {peer / found[kind]:.1f}x", target)


def cost():
    for fields in (1, 3):
        jobs = {"ours": ("report_cost", fields), "stream": ("send_cost", fields, 100_000)}
        jobs["bursts"] = ("send_cost", fields, 50)
        found = medians({label: lambda call=call: job(*call) for label, call in jobs.items()}, 5)
        ours = found.pop("ours")
        for label, peer in found.items():
            figure = f"{ours:.0f} ns, {peer:.0f} ns, {ours / peer:.2f}"
            show(f"cost of a report of {fields}, and of a pickled send ({label})", figure, "0.5")


def tail():
    found = job("tail")
    show("a burst's last report, rank blocked: median, worst", f"{found[0]:.1f} ms, {found[1]:.1f} ms", "20 ms")


def idle():
    found = job("idle")
    show("idle synchronizer; a rank in wait", f"{found[2]:.2%}; {max(found[:2]):.2%}", "1% of a core")


def overhead():
    for kind in ("observed", "consistent"):
        workers, everything = job("overhead", kind)
        show(
            f"100 reports a second, {kind}: more CPU on workers; in all",
            f"{workers:.2%}; {everything:.2%}",
            "1%",
        )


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
    show("reports a second: hand-written loop that evaluates nothing", f"{peer / 1e6:.2f} M")
    for name in ("all_of", "terminated"):
        show(
            f"reports a second: consistent, {name}",
            f"{found[name] / 1e6:.2f} M, {found[name] / peer:.1f}x",
            "2x",
        )
    show("reports a second: consistent, a plain Python predicate", f"{found['plain'] / 1e6:.2f} M")
    show("throughput lost to recording", f"{1 - found['recorded'] / found['all_of']:.1%}", "15%")


def memory():
    found = job("memory")
    growth = ", ".join(f"{each / 1e6:+.1f}" for each in found["growth"])
    show(
        f"{found['seen']:,} of {found['sent']:,} reports, slow predicate: growth by rank",
        f"{growth} MB",
        "flat",
    )


def transfers():
    for size in (100, 1 << 20, 64 << 20):
        ours, peer = job("transfer", size)
        show(
            f"app.send and wait, and pickled send and recv, of {size:,} bytes",
            f"{ours:,.0f} µs, {peer:,.0f} µs",
        )
    ours, peer = job("steps")
    show("a safepoint, and a blocking Allreduce", f"{ours:.1f} µs, {peer:.1f} µs")
    show("starting and ending a run", f"{job('startup'):.1f} ms")


if __name__ == "__main__":
    everything = [latency, cost, tail, idle, overhead, throughput, memory, transfers]
    for benchmark in everything:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
