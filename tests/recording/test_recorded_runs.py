"""Records real runs, then reads and replays them."""

import json
import os
import resource
import time
from collections import Counter

import numpy as np
import pytest
from jobs import SYNCHRO, Jobs, until

import synchro
from synchro import predicates as ready
from synchro import recording
from synchro.storage import StorageError
from synchro.system import hosts

RECORD = {"SYNCHRO_RECORD": "record"}
STEPS = 300
STATE = {"n": 0, "x": 1.0, "odd": False, "vector": np.zeros((2, 2), np.float32), "note": None}


def report_of(rank, n):
    values = {"n": n, "x": 1 / n, "odd": bool(n % 2)}
    if n % 7 == 0:
        values |= {"vector": np.full((2, 2), n + rank), "note": {(rank, n): ["text", None]}}
    return values


def originals():
    def tell(state, control):
        control.signal("told", (state["n"].tolist(), state["note"].tolist(), control.now))

    kinds = [
        synchro.predicate(on=on, name=f"{on} {terms}", **terms)(tell)
        for on in ("observed", "consistent", "step")
        for terms in ({}, {"latest": True}, {"settle": True}, {"latest": True, "every": 0.002})
    ]
    return [*kinds, ready.all_of("odd", "told"), ready.converged("x", 0.01, "told"), ready.time_budget(0.05)]


@pytest.fixture(scope="module", params=["one clock", "a clock each"])
def folder(request, tmp_path_factory):
    """Three runs: one with every kind of predicate, one with none, and one inside that."""
    apart = request.param == "a clock each"

    def program():
        if apart:
            place = hosts.here()._replace(clock=str(os.getpid()))
            hosts.here = lambda: place
        full, bare = synchro.App(STATE, originals(), name="full"), synchro.App(STATE, name="bare")
        inner = synchro.App({"depth": 0}, ready.all_of("depth", "deep"), name="inner")
        heard = []
        full.on("told")(heard.append)

        def work(app, comm):
            for n in range(1, STEPS + 1):
                app.report(**report_of(comm.rank, n))
                app.safepoint()

        def first(comm):
            work(full, comm)
            full.wait("checkpoint")

        def second(comm):
            work(bare, comm)
            bare.report(n=STEPS)
            inner.run(lambda comm: (inner.report(depth=1), inner.wait("deep")), inside=bare)
            # Rank 1 is quiet while rank 0 gets ahead and falls back.
            if comm.rank == 0:
                bare.report(n=10 * STEPS)
                until(lambda: len(recording.read("record/run-00002.rec").reports) == 2 * STEPS + 3)
                # The state must last for longer than the error of the clocks, however large that is.
                reports = recording.read("record/run-00002.rec").reports
                time.sleep(0.01 + 4 * reports.error.max())
                bare.report(n=STEPS)
            comm.barrier()

        full.run(first)
        bare.run(second)
        return heard

    jobs = Jobs(tmp_path_factory.mktemp("recorded"))
    try:
        heard = jobs.run(program, env=RECORD).values[0]
    finally:
        jobs.close()
    (jobs.folder / "heard.json").write_text(json.dumps([repr(each) for each in heard]))
    assert len(set(recording.read_all(jobs.folder / "record")[0].header["clocks"])) == 1 + apart
    return jobs.folder / "record"


def test_each_run_has_its_file(folder):
    runs = recording.read_all(folder)
    assert [(run.name, run.members, run.complete, run.failure) for run in runs] == [
        (name, 2, True, None) for name in ("full", "bare", "inner")
    ]
    assert runs[2].reports["depth"].tolist() == [1, 1]
    with pytest.raises(StorageError, match="holds 3 runs"):
        recording.read(folder)


def test_the_arrays_are_what_was_reported(folder):
    reports = recording.read_all(folder)[0].reports
    assert len(reports) == 2 * STEPS
    assert (np.diff(reports.time) >= 0).all()
    assert reports["vector"].dtype == np.float32
    for rank in range(2):
        mine, latest, expected = reports.member == rank, STATE, []
        for n in range(1, STEPS + 1):
            expected.append(latest := latest | report_of(rank, n))
        for field in STATE:
            np.testing.assert_array_equal(reports[field][mine], [each[field] for each in expected])
        assert reports.has("note")[mine].tolist() == [n >= 7 for n in range(1, STEPS + 1)]


def test_the_recorded_signals_are_those_that_a_rank_heard(folder):
    heard = json.loads((folder.parent / "heard.json").read_text())
    told = [repr(each.data) for each in recording.read_all(folder)[0].signals if each.name == "told"]
    assert heard
    assert told[: len(heard)] == heard


def test_the_original_predicates_give_the_original_decisions(folder):
    run, names = recording.read_all(folder)[0], {each.name for each in originals()}
    assert {each.predicate for each in run.signals} == names
    assert list(recording.replay(run, originals())) == run.signals
    beside = [ready.stalled(0.01), ready.imbalance("n"), *originals()]
    assert [each for each in recording.replay(run, beside) if each.predicate in names] == run.signals


def test_predicates_of_kinds_that_the_run_did_not_use(folder):
    run = recording.read_all(folder)[1]

    @synchro.predicate(settle=True)
    def settling(state, control):
        control.signal("settled", int(state["n"].sum()))

    new = [
        ready.converged("x", 0.01),
        ready.best_value("n", "max"),
        ready.straggler("n", 2 * STEPS),
        settling,
    ]
    signals = list(recording.replay(run, new))
    last = {each.name: each.data for each in signals}
    assert last == {"stop": 101, "bound": 10 * STEPS, "straggler": [1], "settled": 2 * STEPS}
    assert Counter(each.name for each in signals)["settled"] > 1


def test_a_replayed_consistent_state_existed(folder):
    """Rank 1 left after a barrier that followed rank 0's last report."""
    ahead = ready.invariant(lambda state: not (state["n"][0] > STEPS and state.finished[1]), "n")
    assert list(recording.replay(recording.read_all(folder)[1], ahead)) == []


def test_the_command_passes_over_the_runs_of_other_apps(folder, mpi):
    (mpi.folder / "deep.py").write_text(
        "import synchro\ndeep = synchro.predicates.any_of('depth', 'deep', data={(1, 2): float('nan')})"
    )
    job = mpi.command(*SYNCHRO, "replay", folder, "--predicates", "deep.py", "--json").finish()
    [row] = json.loads(job.stdout)
    assert row.pop("time") > 0
    expected = {"name": "deep", "data": {"(1, 2)": "nan"}, "to": [0, 1], "predicate": "any_of"}
    assert row == {"run": "run-00003.rec", **expected}
    assert job.stderr.count("is passed over") == 2
    job = mpi.command(*SYNCHRO, "replay", folder / "run-00002.rec", "--predicates", "deep.py").finish(2)
    assert '"depth", which is not a field' in job.stderr.splitlines()[-1]


def test_a_killed_job_leaves_its_reports(mpi):
    (mpi.folder / "count.py").write_text(
        "import itertools, time, synchro\n"
        "app = synchro.App({'n': 0})\n"
        "app.run(lambda comm: [(app.report(n=n), time.sleep(1e-4)) for n in itertools.count()])\n"
    )
    job = mpi.command(*SYNCHRO, "run", "-n", 2, "--record", "record", "count.py")
    file = mpi.folder / "record" / "run-00001.rec"
    job.until(lambda: file.exists() and file.stat().st_size > 1000)
    job.until(lambda: np.bincount(recording.read(file).reports.member, minlength=2).min() > 100)
    job.kill()
    until(lambda: not job.processes())
    run = recording.read(file)
    assert not run.complete
    counts = [run.reports["n"][run.reports.member == rank].tolist() for rank in range(2)]
    assert all(each == list(range(max(101, len(each)))) for each in counts)
    assert list(recording.replay(run, ready.best_value("n", "max")))[-1].data == max(map(max, counts))


def test_a_failure_is_recorded(mpi):
    mpi.run(lambda: synchro.App({}).run(lambda comm: 1 / comm.rank), env=RECORD, status="failure")
    run = recording.read(mpi.folder / "record")
    assert not run.complete
    assert "ZeroDivisionError" in run.failure


def test_a_full_disk_ends_the_recording_and_not_the_run(mpi):
    def program():
        @synchro.predicate(on="observed", latest=True)
        def fill_the_disk(state, control):  # no sooner, since MPI makes files when it starts
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
            control.signal("full")

        app = synchro.App({"n": 0}, [fill_the_disk, ready.all_of("n", "done", lambda n: n == 4999)])

        def main(comm):
            app.report(n=0)
            app.wait("full")
            for n in range(5000):
                app.report(n=n)
            app.wait("done")
            return "finished"

        return app.run(main)

    job = mpi.run(program, env=RECORD)
    assert job.values == ["finished", "finished", None]
    assert job.stderr.count("ends here") == 1
    run = recording.read(mpi.folder / "record")
    assert not run.complete
    assert 0 < len(run.reports) < 10_000


def test_slurms_limit_replays_where_there_is_no_slurm(mpi):
    def program():
        app = synchro.App({}, [ready.time_budget(margin=600)])
        app.run(lambda comm: app.wait("checkpoint"))

    mpi.run(program, None, {"SYNCHRO_RECORD": "runs", "SLURM_JOB_END_TIME": str(int(time.time()) + 500)})
    run = recording.read(mpi.folder / "runs")
    assert list(recording.replay(run, ready.time_budget(margin=600))) == run.signals != []
