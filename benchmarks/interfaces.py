"""Each feature through each interface that users call: one whole process, at no size, a usual one and ten times that.

python benchmarks/interfaces.py [WORD]    only the rows with that word
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from table import row, table, target, whole_process

from synchro.launchers import mpiexec

SYNCHRO = [Path(sys.executable).with_name("synchro")]
RUN = [*SYNCHRO, "run", "-n", 2]
FLOW = [*SYNCHRO, "flow"]
RUN_FLOW = [*FLOW, "run", "--slots", 2, "--dir", "run", "--quiet"]

APP = """
import synchro
from synchro.predicates import all_of, converged
app = synchro.App({"x": 1.0, "done": False}, %s)
def main(comm):
    for n in range(N):
        %s
app.run(main)
"""
REPORTS = APP % ('all_of("done", "stop")', "app.report(x=n)")
STEPS = APP % ('converged("x")', 'app.report(x=1.0 + n); app.safepoint("stop")')
SENDS = APP % ("()", 'app.send("n", n); app.wait("n")')
SEARCH = """
from synchro import search
class Tree(search.Problem):
    sense = "min"
    root = lambda self: 1
    bound = lambda self, node: 0
    value = lambda self, node: None
    branch = lambda self, node: [child for child in (2 * node, 2 * node + 1) if child <= N]
search.solve(Tree())
"""
MAP = "from synchro import balance\nbalance.map(abs, range(N))"
MEMBER = """
import threading, synchro
def member():
    with synchro.Member("a", "hub.json") as me:
        for n in range(N):
            me.%s
with synchro.Hub({"x": 0}, lambda state, control: None) as hub:
    hub.on("n")(lambda *_: None)
    threading.Thread(target=member).start()
    hub.run()
"""
PIPELINES = """
import synchro
flow = synchro.Flow()
for n in range(N):
    last = flow.command(["true"], after=last if n % 10 else None)
"""
SWEEP = 'import synchro\nflow = synchro.Flow()\nflow.sweep(lambda flow, n: flow.%s, {"n": range(N)})\n'


def write(source, name="main.py"):
    def prepare(folder, size):
        (folder / name).write_text(f"N = {size}\n{source}")

    return prepare


def recorded(folder, size):
    write(REPORTS)(folder, size)
    (folder / "rules.py").write_text('from synchro.predicates import all_of\nstop = all_of("done", "stop")')
    whole_process(*RUN, "--record", "run", "main.py", cwd=folder)


def finished(folder, size):
    write(PIPELINES)(folder, size)
    whole_process(*RUN_FLOW, "main.py", cwd=folder)


def dag(folder, size):
    (folder / "job.sub").write_text("executable = /bin/true\nqueue\n")
    lines = [f"JOB j{n} job.sub" for n in range(size)] + [f"PARENT j{n - 1} CHILD j{n}" for n in range(size) if n % 10]
    (folder / "main.dag").write_text("\n".join(lines))


def trace(folder, size):
    tasks = [{"name": f"t{n}", "runtime": 1 + n % 7, "parents": [f"t{n // 2}"] * (n > 0)} for n in range(size)]
    (folder / "main.json").write_text(json.dumps({"schemaVersion": "1.3", "workflow": {"tasks": tasks}}))


def knapsack(folder, size):
    items = [(1 + n * 7919 % 1000, 1 + n * 104729 % 997) for n in range(size)]
    (folder / "items.txt").write_text(
        f"{size} {250 * size}\n" + "".join(f"{value} {weight}\n" for value, weight in items)
    )


def cases():
    python, launched = [sys.executable], [*mpiexec.launcher(3), sys.executable]
    solve = [*SYNCHRO, "solve", "knapsack", "items.txt"]
    return [
        ("reports of each rank: `synchro run`", 100_000, write(REPORTS), [*RUN, "main.py"]),
        ("… `mpiexec`", 100_000, write(REPORTS), [*launched, "main.py"]),
        ("… `python`", 100_000, write(REPORTS), [*python, "main.py"]),
        ("… `synchro replay`", 100_000, recorded, [*SYNCHRO, "replay", "run", "--predicates", "rules.py"]),
        ("… `synchro report`", 100_000, recorded, [*SYNCHRO, "report", "run", "-o", "page.html"]),
        ("… `synchro top`", 100_000, recorded, [*SYNCHRO, "top", "run"]),
        ("steps with `converged`", 10_000, write(STEPS), [*RUN, "main.py"]),
        ("exchanges by `app.send`", 2000, write(SENDS), [*RUN, "main.py"]),
        ("nodes: `search.solve`", 300_000, write(SEARCH), [*RUN, "main.py"]),
        ("items: `synchro solve knapsack`", 1000, knapsack, [*solve, "-n", 2]),
        ("… with `--apps 2`", 1000, knapsack, [*solve, "-n", 1, "--apps", 2]),
        ("tasks: `balance.map`", 300_000, write(MAP), [*RUN, "main.py"]),
        ("reports: `Member` to `Hub`", 20_000, write(MEMBER % "report(x=n)"), [*python, "main.py"]),
        ("… messages", 10_000, write(MEMBER % 'tell("n", n)'), [*python, "main.py"]),
        ("commands: `synchro flow run`", 500, write(PIPELINES), [*RUN_FLOW, "main.py"]),
        ("… `Flow.run`", 500, write(PIPELINES + 'flow.run("run", slots=2)'), [*python, "main.py"]),
        ("… a DAGMan file", 500, dag, [*RUN_FLOW, "main.dag"]),
        ("… with `--resources`", 500, write(PIPELINES), [*FLOW, "run", "--resources", 2, "--quiet", "main.py"]),
        ("… `synchro flow status`", 500, finished, [*FLOW, "status", "run"]),
        ("… `synchro flow resume`", 500, finished, [*FLOW, "resume", "run"]),
        ("… `synchro report`", 500, finished, [*SYNCHRO, "report", "run", "-o", "page.html"]),
        ("function calls: `synchro flow run`", 50, write(SWEEP % "call(abs, n)"), [*RUN_FLOW, "main.py"]),
        ("… inline", 2000, write(SWEEP % "call(abs, n, inline=True)"), [*RUN_FLOW, "main.py"]),
        ("DAGMan nodes: `synchro flow check`", 2000, dag, [*FLOW, "check", "main.dag"]),
        ("… `synchro flow export`", 2000, dag, [*FLOW, "export", "main.dag"]),
        ("tasks of a trace: `synchro flow plan`", 1000, trace, [*FLOW, "plan", "main.json", "--resources", 8]),
    ]


def measure(prepare, command, size):
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), size)
        return whole_process(*command, cwd=folder)


def main(word=""):
    table("what, and how", "usual size", "at size 1", "at the usual size", "at ten times that")
    seconds, memory = sorted(whole_process(*SYNCHRO, "--help") for _ in range(5))[2]
    row("`synchro --help`", "", f"{seconds:.2f} s, {memory:.0f} MB; {target('0.15 s', seconds <= 0.15)}", "", "")
    for label, size, prepare, command in cases():
        if word in label:
            run = partial(measure, prepare, command)
            figures = [min(run(each), run(each)) for each in (1, size, 10 * size)]
            row(label, f"{size:,}", *(f"{seconds:.2f} s, {memory:.0f} MB" for seconds, memory in figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
