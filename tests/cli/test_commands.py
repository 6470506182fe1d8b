"""The `synchro` command, as a user runs it."""

import csv
import json
import os
import signal
import sys
from pathlib import Path

import mpi4py
import pytest
from jobs import SYNCHRO, open_mpi

from synchro import recording
from synchro.apps import tsp
from synchro.cli.solve import _summary

CHOOSES_ITS_MPI = pytest.mark.skipif(
    not any(Path(mpi4py.__path__[0]).glob("MPI.mpich.*")), reason="this mpi4py is linked to one MPI"
)
SCRIPT = """
import sys, synchro, neighbour
app = synchro.App({"x": 0})
def main(comm):
    app.report(x=1)
    answers = comm.gather(app.wait("hello"))
    if comm.rank == 0:
        print(repr((answers, sys.argv[1:], __name__)))
app.run(main)
"""


def test_run_starts_workers_with_predicates_a_recording_and_untouched_arguments(mpi):
    folder = mpi.folder / "my code"
    folder.mkdir()
    (folder / "app.py").write_text(SCRIPT)
    (folder / "neighbour.py").touch()
    (folder / "rules.py").write_text("from synchro.predicates import all_of\nhello = all_of('x', 'hello', data=7)")
    arguments = ["-n", "9", ":", "a b", "$(touch hacked)", "", "é'\""]
    options = ["-n", 3, "--predicates", folder / "rules.py", "--record", "run 1"]
    job = mpi.command(*SYNCHRO, "run", *options, folder / "app.py", *arguments).finish()
    assert job.stdout == repr(([7, 7, 7], arguments, "__main__")) + "\n"
    assert len(recording.read(mpi.folder / "run 1").reports) == 3


def test_run_ends_a_job_in_which_one_rank_exits_before_any_app(mpi):
    script = "import sys\nfrom mpi4py.MPI import COMM_WORLD as c\nsys.exit('no input') if c.rank else c.recv()"
    (mpi.folder / "app.py").write_text(script)
    assert "rank 1 called sys.exit('no input')" in mpi.command(*SYNCHRO, "run", "-n", 1, "app.py").finish(1).stderr


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["run", "absent.py"], {}, "there is no script absent.py"),
        (["run", "--predicates", "absent.py", "a.py"], {}, "there is no predicate file absent.py"),
        (["run", "--record", "a.py/x", "a.py"], {}, "cannot record in a.py/x"),
        pytest.param(["run", "a.py"], {"MPI4PY_LIBMPI": "absent.so"}, "finds no MPI library", marks=CHOOSES_ITS_MPI),
        (["run", "a.py"], {"SYNCHRO_MPIEXEC": "absent"}, "cannot start absent"),
        (["solve", "tsp", "good.tsp"], {"SYNCHRO_MPIEXEC": "absent"}, "cannot start absent"),
        (["solve", "tsp", "absent.tsp"], {}, "absent.tsp"),
        (["solve", "tsp", "cut.tsp"], {"SYNCHRO_MPIEXEC": "absent"}, "cut.tsp, line"),
        (["solve", "knapsack", "good.tsp"], {}, "good.tsp"),
        (["solve", "tsp", "good.tsp", "--tour", "no/such"], {}, "cannot write the file no/such"),
        (["solve", "tsp", "good.tsp", "--tour", "good.tsp"], {}, "is the input file"),
        (["solve", "tsp", "good.tsp", "--checkpoint", "cut.tsp"], {}, "cut.tsp is not a synchro checkpoint"),
    ],
)
def test_a_mistake_gets_one_line(mpi, arguments, env, message):
    header = "TYPE: TSP\nDIMENSION: 3\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 0 3\n"
    (mpi.folder / "a.py").touch()
    (mpi.folder / "cut.tsp").write_text(header + "3 4")
    (mpi.folder / "good.tsp").write_text(header + "3 4 0\n")
    [line] = mpi.command(*SYNCHRO, *arguments, env=env).finish(2).stderr.splitlines()
    assert message in line


def generate(mpi, cities):
    mpi.command(sys.executable, "-m", "synchro.apps.tsp.generate", cities, "made.tsp").finish()


def solve(mpi, *arguments, status=0):
    return json.loads(mpi.command(*SYNCHRO, "solve", *arguments, "--json").finish(status).stdout)


def test_solve_proves_a_generated_instance_alike_on_one_and_three_workers(mpi):
    generate(mpi, 90)
    one = solve(mpi, "tsp", "made.tsp", "-n", 1)
    three = solve(mpi, "tsp", "made.tsp", "-n", 3, "--tour", "made.tour")
    assert one["status"] == three["status"] == "optimal"
    assert one["value"] == one["bound"] == three["value"] == three["bound"]
    assert sorted(three["solution"]) == list(range(1, 91))
    assert "\n".join(map(str, three["solution"])) in (mpi.folder / "made.tour").read_text()
    assert tsp.read(mpi.folder / "made.tsp").name == three["name"]


def test_solve_shows_progress_and_proves_berlin52(mpi, shared):
    job = mpi.command(*SYNCHRO, "solve", "tsp", shared / "tsplib/berlin52.tsp", "-n", 2).finish()
    assert job.stdout.startswith("berlin52: 7542 is optimal")
    assert job.stderr.splitlines()[-1].split()[3:6] == ["7542", "7542", "0.00%"]


def published(shared, kind, file):
    with (shared / kind / "answers.tsv").open() as table:
        [row] = [row for row in csv.DictReader(table, delimiter="\t") if row["file"] == file]
    return [int(number) for number in row["optimum"].split(",")]


@pytest.mark.parametrize(
    ("kind", "folder", "file"),
    [
        ("tsp", "tsplib", "gr120.tsp"),
        ("tsp", "tsplib", "ry48p.atsp"),
        ("knapsack", "knapsack", "large_scale/knapPI_3_10000_1000_1"),
        ("knapsack", "knapsack", "pisinger-csv/knapPI_11_20_1000.csv"),
    ],
)
def test_solve_gives_the_published_optimum(mpi, shared, kind, folder, file):
    answer = solve(mpi, kind, shared / folder / file, "-n", 2)
    results = answer if isinstance(answer, list) else [answer]
    expected = [("optimal", optimum, optimum) for optimum in published(shared, folder, file)]
    assert [(result["status"], result["value"], result["bound"]) for result in results] == expected


def test_solve_gives_a_true_bracket_at_a_time_limit(mpi, shared):
    result = solve(mpi, "tsp", shared / "tsplib/dsj1000.tsp", "-n", 2, "--time-limit", 3)
    assert result["status"] == "time_limit"
    assert (result["bound"] or 0) <= published(shared, "tsplib", "dsj1000.tsp")[0] <= result["value"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_solve_stops_on_a_signal_and_with_a_checkpoint_loses_nothing(mpi, number):
    generate(mpi, 400)
    command = [*SYNCHRO, "solve", "tsp", "made.tsp", "-n", 2, "--json"]
    job = mpi.command(*command)
    job.until(lambda: "%" in job.stderr)
    job.process.send_signal(number)
    assert job.finish("failure").stdout == ""

    job = mpi.command(*command, "--checkpoint", "saved")
    job.until(lambda: "%" in job.stderr)
    job.process.send_signal(number)
    stopped = json.loads(job.finish(75).stdout)
    resumed = solve(mpi, "tsp", "made.tsp", "-n", 1, "--checkpoint", "saved", "--time-limit", 0)
    assert stopped["status"] == "interrupted"
    assert stopped["bound"] <= resumed["bound"] <= resumed["value"] <= stopped["value"]
    assert resumed["nodes"] >= stopped["nodes"] > 0


def test_doctor_names_the_mpi_and_tests_it(mpi):
    output = mpi.command(*SYNCHRO, "doctor").finish().stdout
    assert output.split()[1] in (["Open"] if open_mpi() else ["MPICH", "Intel"])
    assert "THREAD_MULTIPLE works" in output
    assert ("hides any other" in output) == (sys.prefix in output.splitlines()[0])
    assert output.endswith("one, shared\nok\n")
    cluster = mpi.command(*SYNCHRO, "doctor", env={"SYNCHRO_THREADS": "0", "LOADEDMODULES": "mpi"}).finish().stdout
    assert "no THREAD_MULTIPLE" in cluster
    assert ("warning   this MPI" in cluster) == ("hides any other" in output)


def test_run_lets_a_program_checkpoint_on_sigterm_and_leaves_nothing_when_killed(mpi):
    (mpi.folder / "app.py").write_text(
        "import sys, synchro\n"
        "app = synchro.App({}, os_signals={'SIGTERM': 'save'} if sys.argv[1:] else None)\n"
        "app.run(lambda comm: (comm.Barrier(), print('ready', flush=True), app.wait('save'), sys.exit(75)))"
    )
    for arguments, number, status in ((["saving"], signal.SIGTERM, 75), ([], signal.SIGKILL, "failure")):
        job = mpi.command(*SYNCHRO, "run", "-n", 2, "app.py", *arguments)
        job.until(lambda job=job: "ready" in job.stdout)
        job.process.send_signal(number)
        job.finish(status)


def test_open_mpis_refusal_to_run_as_root_is_shown_and_not_overridden(mpi):
    if not open_mpi() or os.geteuid():
        pytest.skip("this needs Open MPI and root")
    job = mpi.command("env", "-u", "OMPI_ALLOW_RUN_AS_ROOT", *SYNCHRO, "doctor").finish("failure")
    assert "--allow-run-as-root" in job.stdout + job.stderr


def test_a_search_that_was_stopped_at_once_is_summed_up_in_words():
    result = {"name": "a", "value": None, "bound": None, "status": "time_limit", "solution": None}
    summary = _summary(result | {"nodes": 0, "seconds": 0}, "tsp")
    assert summary.startswith("a: no solution yet, no bound yet (time limit); 0 nodes")
