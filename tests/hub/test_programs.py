"""MPI programs and plain processes as members of a real hub."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
from hubs import serving
from jobs import DEADLINE, SYNCHRO, until

import synchro
from synchro import predicates
from synchro.hub import Member, send_signal


def catch_an_exit():
    with pytest.raises(SystemExit):
        sys.exit(1)


def exit_on_rank_0(status):
    from mpi4py import MPI

    if MPI.COMM_WORLD.rank == 0:
        sys.exit(status)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_report_in_one_program_interrupts_the_busy_ranks_of_another(mpi, workers):
    def finder():
        app = synchro.App({"best": math.inf}, predicates.summary(best=min), name="finder")
        app.run(lambda comm: app.report(best=7.0 + comm.rank))

    def worker():
        app, bounds = synchro.App({}, name="worker"), []
        app.on("bound")(bounds.append)

        def main(comm):
            while 7.0 not in bounds:
                pass
            return app.hub.name, app.hub.attempt

        return app.run(main)

    with serving(mpi.folder, {"best": math.inf}, predicates.best_value()) as hub:
        busy = mpi.start(worker, workers, hub.env)
        busy.until(lambda: hub.status)
        mpi.run(finder, workers, hub.env)
        assert busy.finish().values[0] == ("worker", 1)
        assert mpi.run(worker, workers, hub.env).values[0] == ("worker-2", 1)  # by the retained signal
        assert hub.status == dict.fromkeys(["worker", "finder", "worker-2"], "finished")


def test_on_signal_takes_a_signal_that_would_have_gone_to_all_ranks(mpi):
    def program():
        @synchro.on_signal("work")
        def to_one(data, control):
            control.signal("job", data * 2, to=1)
            control.tell("note", "passed on")

        app = synchro.App({}, to_one)

        def main(comm):
            if comm.rank:
                app.tell("note", app.wait("job"))
            return app.wait("stop")

        return app.run(main)

    with serving(mpi.folder, {}) as hub:
        job = mpi.start(program, env=hub.env | {"SYNCHRO_NAME": "a"})
        job.until(lambda: hub.status)
        assert send_signal(hub.file, "work", 21) == ["a"]
        until(lambda: len(hub.told) == 2)
        assert hub.told == [("a", "passed on"), ("a", 42)]
        sent = mpi.command(*SYNCHRO, "signal", "stop", '{"why": "enough"}', "--to", "a").finish()
        assert sent.stdout == "sent to the program a\n"
        assert job.finish().values[:2] == [{"why": "enough"}] * 2
    assert not job.stderr


def test_consistent_states_of_programs_existed(mpi):
    """A token goes from program to program through files. No true state has two holders, however late one is."""
    rounds, holders = 60, []

    def program(me, slow):
        def run():
            import time

            @synchro.predicate
            def upward(state, control):
                time.sleep(slow)
                control.report(holds=bool(state["holds"].any()))

            app = synchro.App({"holds": False}, upward)

            def main(comm):
                for turn in range(me, rounds, 2) if comm.rank == 1 else ():
                    until(Path(f"token-{turn}").exists)
                    app.report(holds=True)
                    app.report(holds=False)
                    Path(f"token-{turn + 1}").touch()
                until(Path(f"token-{rounds}").exists)  # leaving would make a further state with the same holder

            app.run(main)

        return run

    def watch(state, control):
        if state["holds"].any():
            holders.append(tuple(state.members[state["holds"]]))

    with serving(mpi.folder, {"holds": False}, watch) as hub:
        jobs = [mpi.start(program(me, me * 0.02), 2, hub.env | {"SYNCHRO_NAME": "ab"[me]}) for me in (0, 1)]
        until(lambda: len(hub.status) == 2)
        (mpi.folder / "token-0").touch()
        for job in jobs:
            job.finish()
    assert holders == [("a",), ("b",)] * (rounds // 2)


def test_a_program_stays_one_member_and_answers_between_its_runs(mpi):
    def program():
        app = synchro.App({})
        app.run(lambda comm: None)
        Path("between").touch()
        until(Path("again").exists)
        return app.run(lambda comm: app.wait("late"))

    with serving(mpi.folder, {"x": False}, predicates.quorum("x", "late", 1, data="kept")) as hub:
        job = mpi.start(program, env=hub.env)
        job.until((mpi.folder / "between").exists)
        with Member("plain", hub.file) as member:
            member.report(x=True)
            assert member.wait("late", DEADLINE) == "kept"
        (mpi.folder / "again").touch()
        assert job.finish().values[:2] == ["kept"] * 2
        assert len(hub.status) == 2


def test_settle_waits_until_the_ranks_have_handled_the_signal(mpi):
    def program():
        app, load = synchro.App({"load": 0}, predicates.summary(load=sum)), [8]

        def main(comm):
            app.report(load=8)
            while load[0]:
                with app.shielded():
                    app.report(load=load[0])
            return load

        @app.on("halve")
        def halve(seen):
            load.insert(0, load[0] // 2)
            app.report(load=load[0])

        return app.run(main)

    seen = []

    @synchro.predicate(settle=True, latest=True)
    def halve(state, control):
        if state["load"][0] and not state.finished[0]:
            seen.append(state["load"][0])
            control.signal("halve")

    with serving(mpi.folder, {"load": 0}, halve) as hub:
        assert mpi.run(program, 1, hub.env).values[0] == [0, 1, 2, 4, 8]
    assert seen == [8, 4, 2, 1]


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize(
    ("inside", "after", "status"),
    [
        (lambda: sys.exit(75), int, "checkpointed"),
        (lambda: 1 / 0, int, "failed"),
        (int, lambda: 1 / 0, "failed"),
        (lambda: sys.exit(0), int, "finished"),
        (int, lambda: sys.exit(75), "checkpointed"),
        (int, lambda: exit_on_rank_0("no room for the results"), "failed"),
        (int, lambda: exit(2), "failed"),
        (int, lambda: quit(code=0), "finished"),
        (int, catch_an_exit, "finished"),
    ],
)
def test_the_hub_learns_how_a_program_ended(mpi, workers, inside, after, status):
    def program():
        synchro.App({}, name="a").run(lambda comm: inside())
        after()

    with serving(mpi.folder, {}) as hub:
        mpi.run(program, workers, hub.env, status=None)
        until(lambda: hub.status["a"] != "running")
        assert hub.status == {"a": status}


def test_a_report_that_does_not_fit_fails_at_the_predicate(mpi):
    def program():
        app = synchro.App({"residul": 1.0}, predicates.summary(residul=max), name="a")
        app.run(lambda comm: (app.report(residul=0.5), app.wait("stop")))

    with serving(mpi.folder, {"residual": 1.0}) as hub:
        job = mpi.run(program, env=hub.env, status="failure")
    assert 'the program a reported "residul", which is not a field of the hub; did you mean "residual"?' in job.stderr


def test_without_a_hub_reports_and_messages_do_nothing(mpi):
    def program():
        app = synchro.App({"x": 0}, predicates.summary(x=max))
        return app.run(lambda comm: (app.report(x=1), app.tell("note"), app.hub))

    assert mpi.run(program).values[0] == (None, None, None)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_program_that_only_waits_for_a_lost_hub_is_told(mpi, workers):
    def program():
        app = synchro.App({})

        def main(comm):
            app.tell("note")
            try:
                return app.wait("go") if comm.rank == 0 else None
            except synchro.HubError as error:
                return str(error)
            finally:
                comm.Barrier()

        return app.run(main)

    with serving(mpi.folder, {}, patience=1) as hub:
        job = mpi.start(program, workers, hub.env)
        job.until(lambda: hub.told)
    error = job.finish().values[0]
    assert "has not answered for 1 s" in error
    assert error.endswith('every rank is waiting: rank 0 for "go"' + "; rank 1 in comm.Barrier()" * bool(workers))


def test_regions_of_programs_and_fields_of_any_type(tmp_path):
    state = {"mean": np.zeros(2), "note": None}

    @synchro.predicate(region="ocean")
    def both(state, control):
        if state.reported.all():
            control.signal("sum", (state["mean"].sum(axis=0), list(state["note"])), to=state.members[0])

    with serving(tmp_path, state, both, regions={"ocean": ["east", "west"]}) as hub:
        assert hub.status == {"east": "expected", "west": "expected"}
        with Member("east", hub.file) as east, Member("air", hub.file) as air:
            air.report(mean=[100, 100])
            east.report(mean=[1, 2], note={(1, 2): "a"})
            with Member("west", hub.file) as west:
                west.report(mean=np.ones(2))
                total, notes = east.wait("sum", DEADLINE)
    assert total.tolist() == [2, 3]
    assert notes == [{(1, 2): "a"}, None]


def test_the_hub_command_serves_until_its_expected_members_have_ended(mpi):
    (mpi.folder / "rules.py").write_text(
        "from synchro.predicates import all_of\nstate = {'ready': False}\ngo = all_of('ready', 'go', data=5)\n"
    )
    hub = mpi.command(*SYNCHRO, "hub", "--predicates", "rules.py", "--expect", "a", "--expect", "b", "--field", "n=inf")
    hub.until(lambda: "listening" in hub.stderr)
    file = mpi.folder / "hub.json"
    with Member("a", file) as a:
        a.report(ready=True, n=0.5)
        refused = mpi.command(*SYNCHRO, "signal", "go", "--to", "c").finish(2)
        assert 'there is no member or region "c"' in refused.stderr
        assert "no such program is running" in mpi.command(*SYNCHRO, "signal", "go", "--to", "b").finish(2).stderr
        with Member("b", file) as b:
            b.report(ready=True)
            assert a.wait("go", DEADLINE) == b.wait("go", DEADLINE) == 5
    assert hub.finish().stderr.splitlines()[1:] == ["a: running", "b: running", "b: finished", "a: finished"]


def test_the_example_of_one_hunt_by_several_programs(mpi):
    example, env = Path(__file__).parents[2] / "examples" / "hub", {"SYNCHRO_HUB": "hub.json"}
    hub = mpi.command(*SYNCHRO, "hub", "--predicates", example / "above.py")
    hub.until(lambda: "listening" in hub.stderr)
    run = [*SYNCHRO, "run", "-n", 2, "--predicates", example / "upward.py", example / "hunt.py"]
    endless = mpi.command(*run, env=env)
    endless.until(lambda: "hunt: running" in hub.stderr)
    with Member("lucky", mpi.folder / "hub.json") as lucky:
        assert 0 < lucky.wait("bound", DEADLINE) < 1
        lucky.report(best=1e-300)
    assert mpi.command(*run, 1e-200, env=env).finish().stdout == "the least is 1e-300\n" * 2
    mpi.command(*SYNCHRO, "signal", "stop").finish()
    assert endless.finish().stdout == "the least is 1e-300\n" * 2
