"""A flow's predicates see inside MPI programs on Slurm, and inside jobs on another host."""

from flows import attempts
from jobs import SYNCHRO
from namespaces import ADDRESSES

SOLVER = """
import os, sys, time
import synchro

rate = float(sys.argv[1])

@synchro.predicate(on="step")
def upward(state, control):
    control.report(residual=state["residual"].max())

app = synchro.App({"residual": 1.0}, [upward])

def main(comm):
    resumed = comm.bcast(os.path.exists("saved"))
    while rate > 1:
        app.report(residual=rate)
        app.safepoint()
        time.sleep(0.05)
    if not resumed:
        open("saved", "w").close()
        sys.exit(75)
    if comm.rank == 0:
        print(rate)

app.run(main)
"""


def test_a_sweep_on_slurm_checkpoints_and_has_hopeless_cases_stopped_or_restarted(slurm, project):
    (project.folder / "solver.py").write_text(SOLVER)
    source = """
        def judge(state, control):
            control.cancel(state.members[state["residual"] > 100])
            control.throw("diverged", state.members[state["residual"] == 2])

        def case(flow, rate):
            solve = flow.program(["solver.py", flow.parameter("rate", rate)], workers=2, private=True, parse=float)
            return solve.on("diverged", restart({"rate": 0.25}))

        flow.watch({"residual": 0.0}, judge)
        flow.command(logged(f"{flow.sweep(case, {'rate': [1000, 2]})}"))
    """
    loopback = ["--bind", "127.0.0.1", "--advertise", "127.0.0.1"]
    project.start(source, "--launcher", "slurm:poll=0.2", *loopback).finish()
    assert project.log == ["[None,", "0.25]"]
    assert (attempts("case/0/solver"), attempts("case/1/solver")) == (
        ["cancelled"],
        ["cancelled", "checkpointed", "done"],
    )


def test_a_job_on_another_host_reaches_the_hub(hosts, project):
    project.write(f"""
        import sys

        def near(state, control):
            if (state["residual"] == 0.5).any():
                control.signal("stop", "heard")

        member = "import synchro\\nwith synchro.Member() as m: m.report(residual=0.5); print(m.wait('stop'))"
        flow.watch({{"residual": 1.0}}, near)
        flow.command(logged(flow.command(["ip", "netns", "exec", "{hosts.names[1]}", sys.executable, "-c", member])))
    """)
    engine = ["ip", "netns", "exec", hosts.names[0], *SYNCHRO, "flow", "run", "flow.py", "--advertise", ADDRESSES[0]]
    project.jobs.command(*engine).finish()
    assert project.log == ["heard"]
