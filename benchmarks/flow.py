"""The workflow engine beside Parsl, Dask, Snakemake and make.

python benchmarks/flow.py [commands] [calls] [sweep] [idle]

commands  500 independent commands, and a chain of 100, on two slots. Each figure is the wall time of a whole process
          in a fresh folder, as the median of rounds that take the engines in turn. Every command is the program
          `true`. Parsl uses its thread pool, and Dask a cluster inside its own process; neither keeps a journal. The
          last two columns show the floor: Dask's bare thread pool, which keeps no logs and has no retries, and make
calls     500 calls of a function on two slots, timed in the same way: one that adds two numbers, and one that uses
          NumPy. Parsl (HighThroughputExecutor) and Dask have two worker processes on loopback, which serve every call;
          synchro gives each call a process, a folder and logs of its own
sweep     a sweep of 1,000 and one of 100,000 commands. The second one's last case waits, and its engine is killed
          then, so the resume has the whole journal to read; it is timed from its start to its end. Memory is the
          engine's peak resident size
idle      the processor time of the engine and the process that keeps its jobs, over 10 s in which one job sleeps;
          without and with a hub
"""

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from table import row, table, target

SYNCHRO = [sys.executable, "-m", "synchro", "flow"]
RUN = [*SYNCHRO, "run", "flow.py", "--slots", "2", "--dir", "run", "--quiet"]

OURS = """
import synchro
flow, last = synchro.Flow(), None
for _ in range({count}):
    last = flow.command(["true"], after=last if {chain} else None)
"""
PARSL = """
import parsl
from parsl.executors import ThreadPoolExecutor

@parsl.bash_app
def command(inputs=()):
    return "true"

with parsl.load(parsl.Config([ThreadPoolExecutor(max_threads=2)], usage_tracking=0, initialize_logging=False)):
    futures = []
    for _ in range({count}):
        futures.append(command(inputs=futures[-1:] if {chain} else ()))
    for future in futures:
        future.result()
"""
DASK = """
import subprocess
import distributed
from dask.distributed import Client

distributed.utils._get_ip = lambda *_, **__: "127.0.0.1"  # else it looks for a route to an outside host

def command(*_):
    subprocess.run(["true"], check=True)

settings = dict(n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None, host="127.0.0.1")
with Client(protocol="tcp://", **settings) as client:
    graph = {{f"t{{n}}": (command, f"t{{n - 1}}") if {chain} and n else (command,) for n in range({count})}}
    client.get(graph, list(graph))
"""
THREADS = """
import subprocess
from dask.threaded import get

def command(*_):
    subprocess.run(["true"], check=True)

graph = {{f"t{{n}}": (command, f"t{{n - 1}}") if {chain} and n else (command,) for n in range({count})}}
get(graph, list(graph), num_workers=2)
"""
SNAKEMAKE = """
rule all:
    input: expand("out/{{n}}", n=range({count}))

rule command:
    input: lambda case: [f"out/{{int(case.n) - 1}}"] if {chain} and int(case.n) else []
    output: touch("out/{{n}}")
    shell: "true"
"""
FUNCTIONS = {
    "500 calls": "def function(n):\n    return n + 1\n",
    "500 calls with NumPy": "def function(n):\n    import numpy\n    return int(numpy.ones(n + 1).sum())\n",
}
OUR_CALLS = """
import synchro
flow = synchro.Flow()
flow.call(lambda found: found == list(range(1, 501)) or 1 / 0, [flow.call(function, n) for n in range(500)])
"""
PARSL_CALLS = """
if __name__ == "__main__":
    import parsl
    from parsl.executors import HighThroughputExecutor

    workers = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=2, cores_per_worker=0.01)
    with parsl.load(parsl.Config([workers], usage_tracking=0, initialize_logging=False)):
        futures = list(map(parsl.python_app(function), range(500)))
        assert [future.result() for future in futures] == list(range(1, 501))
"""
DASK_CALLS = """
import distributed

distributed.utils._get_ip = lambda *_, **__: "127.0.0.1"  # in the workers too, which import this file

if __name__ == "__main__":
    settings = dict(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
    with distributed.Client(protocol="tcp://", **settings) as client:
        assert client.gather(client.map(function, range(500))) == list(range(1, 501))
"""
SWEEP = """
import synchro
flow = synchro.Flow()
words = lambda n: ["true"] if n != {held} else ["sh", "-c", "touch held; until [ -e go ]; do sleep 0.05; done"]
flow.sweep(lambda flow, n: flow.command(n.apply(words)), {{"n": range({count})}})
"""


def makefile(count, chain):
    names = " ".join(f"t{n}" for n in range(count))
    rules = "".join(f"t{n}: {f't{n - 1}' if chain and n else ''}\n\t@true\n" for n in range(count))
    return f".PHONY: all {names}\nall: {names}\n{rules}"


ENGINES = {
    "synchro": ("flow.py", OURS.format, RUN),
    "parsl": ("peer.py", PARSL.format, [sys.executable, "peer.py"]),
    "dask": ("peer.py", DASK.format, [sys.executable, "peer.py"]),
    "snakemake": (
        "Snakefile",
        SNAKEMAKE.format,
        [sys.executable, "-m", "snakemake", "-c2", "-q", "--scheduler=greedy"],
    ),
    "dask.threaded": ("peer.py", THREADS.format, [sys.executable, "peer.py"]),
    "make": ("Makefile", makefile, ["make", "-j2"]),
}
PEERS = ("parsl", "dask", "snakemake")


def installed(name):
    module = {"dask": "distributed", "dask.threaded": "dask"}.get(name, name)
    return shutil.which(name) if name == "make" else importlib.util.find_spec(module)


def fresh(scratch, name, source):
    (folder := Path(tempfile.mkdtemp(dir=scratch))).joinpath(name).write_text(source)
    return folder


def timed(command, folder):
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)
    return time.perf_counter() - start


def commands(scratch):
    present = [name for name in ENGINES if installed(name)]
    table("whole process, two slots", *present, "against the fastest of " + ", ".join(PEERS), "target")
    for label, count, chain in (("500 commands", 500, False), ("a chain of 100", 100, True)):
        times = {name: [] for name in present}
        for round_ in range(5):
            for name in present:
                file, source, command = ENGINES[name]
                if name != "snakemake" or not round_:  # it takes ten times as long as the others
                    times[name].append(timed(command, fresh(scratch, file, source(count=count, chain=chain))))
        medians = {name: statistics.median(each) for name, each in times.items()}
        peers = [seconds for name, seconds in medians.items() if name in PEERS]
        ratio = min(peers, default=0) / medians["synchro"]
        figures = (f"{seconds:.2f} s" for seconds in medians.values())
        row(label, *figures, *((f"{ratio:.1f}x", target("2x", ratio >= 2)) if peers else ("no peer", "2x")))


def calls(scratch):
    sources = {"synchro": OUR_CALLS, "parsl": PARSL_CALLS, "dask": DASK_CALLS}
    present = [name for name in sources if installed(name)]
    table("whole process, two slots", *present, "against the faster peer")
    for label, function in FUNCTIONS.items():
        times = {name: [] for name in present}
        for _ in range(3):
            for name in present:
                file, _, command = ENGINES[name]
                times[name].append(timed(command, fresh(scratch, file, function + sources[name])))
        ours, *peers = map(statistics.median, times.values())
        row(label, *(f"{each:.2f} s" for each in (ours, *peers)), f"{min(peers) / ours:.1f}x" if peers else "no peer")


def peak(process):
    """Waits for it. In megabytes."""
    return os.wait4(process.pid, 0)[2].ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def sweep(scratch, large=100_000):
    small = statistics.median(timed(RUN, fresh(scratch, "flow.py", SWEEP.format(count=1000, held=-1))) for _ in "123")
    folder = fresh(scratch, "flow.py", SWEEP.format(count=large, held=large - 1))
    start, engine = time.perf_counter(), subprocess.Popen(RUN, cwd=folder)
    while not (folder / "held").exists():
        assert engine.poll() is None
        time.sleep(0.05)
    each = (time.perf_counter() - start) / large
    os.kill(engine.pid, 9)
    memory = peak(engine)
    (folder / "go").touch()
    start = time.perf_counter()
    memory = max(memory, peak(subprocess.Popen([*SYNCHRO, "resume", "run", "--quiet"], cwd=folder)))
    resume = time.perf_counter() - start
    status = subprocess.run([*SYNCHRO, "status", "run"], cwd=folder, check=True, capture_output=True, text=True).stdout
    assert status.startswith(f"flow: done, {large + 1:,} done\n"), status
    table(f"a sweep of {large:,} commands", "figure", "target")
    ratio = each / (small / 1000)
    row(
        "cost of an activity",
        f"{each * 1000:.2f} ms, against {small:.2f} ms at 1,000",
        target("1.5x", ratio <= 1.5),
    )
    row("peak memory", f"{memory:.0f} MB", target("500 MB", memory < 500))
    row("resume", f"{resume:.1f} s", target("5 s", resume < 5))


def idle(scratch):
    table("idle engine", "share of a core", "target")
    for label, settings in (("plain", ""), ("with a hub", 'state={"x": 0.0}, predicates=lambda state, control: None')):
        source = f'import synchro\nflow = synchro.Flow({settings})\nflow.command("touch began; sleep 1000")'
        engine = psutil.Popen(RUN, cwd=(folder := fresh(scratch, "flow.py", source)))
        while not (folder / "began").exists():
            assert engine.poll() is None
            time.sleep(0.05)
        time.sleep(1)
        processes = [engine, *engine.children()]
        before = sum(sum(each.cpu_times()[:2]) for each in processes)
        time.sleep(10)
        share = (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / 10
        engine.terminate()
        engine.wait()
        row(label, f"{share:.1%}", target("1%", share < 0.01))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["SYNCHRO_HISTORY"] = f"{temporary}/history.sqlite"
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # Parsl starts its scripts by name
        for chosen in sys.argv[1:] or ["commands", "calls", "sweep", "idle"]:
            {"commands": commands, "calls": calls, "sweep": sweep, "idle": idle}[chosen](temporary)
