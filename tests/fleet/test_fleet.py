"""Starting, moving and stopping real processes, and all that can go wrong with them."""

import signal
import sys
from pathlib import Path

import psutil
import pytest
from jobs import DEADLINE

import synchro
from synchro import recording
from synchro.fleet import FleetError, Place, reinforcement
from synchro.fleet.spare import Spare
from synchro.flow.planning import Resource
from synchro.launchers import LaunchError, staging

COUNTING = Path(__file__).with_name("counting.py")
A, B = Place("a", 1), Place("b", 1)


@pytest.fixture(autouse=True)
def _in_a_folder_and_leaving_no_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = set(psutil.Process().children(recursive=True))
    yield
    assert not set(psutil.Process().children(recursive=True)) - earlier


def make(predicates=(), a="", b="", **options):
    resources = [Resource(name, cores=1, environment={"FAULT": fault}) for name, fault in (("a", a), ("b", b))]
    return synchro.Fleet({"count": 0}, predicates, resources, **options)


def start(fleet, name="p", **options):
    return fleet.start(name, COUNTING, **{"on": "a", "mpi": False, "checkpoint": f"{name}.count"} | options)


def reach(fleet, program, attempt=1):
    fleet.run(lambda: program.status == "running" and len(program.history) == attempt, DEADLINE)
    assert program.status == "running"


def began_at(attempt, name="p"):
    return int(Path(f"fleet/{name}/{attempt}/stdout").read_text().split()[0])


def test_a_predicate_moves_a_program_once_and_the_recording_says_why():
    @synchro.predicate(once=True)
    def away(state, control):
        if state["count"][0] >= 3:
            assert control.fleet.move("p", "b")
            assert not control.fleet.move("p", "b")
            assert (control.fleet.free("a"), control.fleet.free("b"), control.fleet.idle()) == (0, 0, [])

    with make(away, record="record") as fleet:
        program = start(fleet)
        reach(fleet, program, 2)
        assert (program.history, fleet.idle()) == ([A, B], ["a"])
        fleet.hub.signal("stop")
        assert fleet.run(timeout=DEADLINE) == fleet.hub.status == {"p": "finished"}
    assert int(Path("p.count").read_text()) >= began_at(2) >= 3
    assert [each.name for each in Path().glob("p.count*")] == ["p.count"]
    first = recording.read(next(Path("record").glob("*.rec"))).signals[0]
    assert (first.name, first.predicate) == ("checkpoint", "away")


@pytest.mark.parametrize(("fault", "said"), [("early", "no licence here"), ("damage", "killed by signal 9")])
def test_a_program_that_fails_on_its_new_resource_goes_back_with_its_checkpoint(fault, said, capfd):
    with make(b=fault) as fleet:
        Path("p.count").write_text("1000")
        program = start(fleet)
        assert fleet.move("p", "b")  # before it has joined
        reach(fleet, program, 3)
    assert (program.history, program.avoid, program.status) == ([A, B, A], {"b"}, "checkpointed")
    assert began_at(3) >= 1000
    assert fault != "damage" or Path("p.count.after-failure").read_text() == "torn"
    assert said in capfd.readouterr().err


def test_a_folder_is_put_back_without_what_the_failed_attempt_added():
    Path("saved").mkdir()
    Path("saved/rank-0").write_text("good")
    spare = Spare(Path("saved"))
    for _ in range(2):
        staging.copy(*map(str, spare.staging()[0]))
        Path("saved/rank-0").write_text("torn")
        Path("saved/rank-1").touch()
        assert spare.restore()
        assert {each.name: each.read_text() for each in Path("saved").iterdir()} == {"rank-0": "good"}


def test_a_checkpoint_that_is_not_where_it_was_said_to_be_ends_the_move(capfd):
    with make() as fleet:
        program = start(fleet, checkpoint="elsewhere")
        fleet.move("p", "b")
        reach(fleet, program, 3)
    assert program.history == [A, B, A]
    assert "elsewhere.before-move: there is no such file" in capfd.readouterr().err


def test_a_program_that_ignores_signals_keeps_running_until_it_is_stopped(capfd):
    with make(a="deaf", obey_within=0.1) as fleet:
        program = start(fleet, grace=0.05)
        reach(fleet, program)
        assert fleet.move("p", "b")
        other = start(fleet, "q", on="b")
        assert other.status == "waiting"
        reach(fleet, other)
        assert (program.status, program.history, program.movable) == ("running", [A], False)
        fleet.stop("q", None)
        fleet.run(lambda: other.ended, DEADLINE)
        assert not fleet.move("p", "b")
        fleet.stop("p")
        assert fleet.run(timeout=DEADLINE) == {"p": "stopped", "q": "stopped"}
    assert "p has not checkpointed within 0.1 s" in capfd.readouterr().err


def test_a_program_that_does_not_join_is_named_and_keeps_no_cores_for_a_move(capfd):
    with make(a="absent", patience=1, obey_within=0.3) as fleet:
        program = start(fleet)
        assert fleet.move("p", "b")
        reach(fleet, program)
        assert "has not joined the fleet's hub" in capfd.readouterr().err
        assert fleet.idle() == ["b"]
    assert program.status == "stopped"


def test_a_program_that_dies_before_joining_is_retried_and_holds_up_nobody(capfd):
    def finish(state, control):
        if state.failed[0] and state["count"][1] > 0 and len(doomed.history) == 2 and doomed.status == "failed":
            control.signal("stop")

    fleet = make(finish, a="early")
    doomed = start(fleet, retries=1)
    start(fleet, "q", on="b")
    with pytest.raises(FleetError, match="the program p failed; the logs are in"):
        fleet.run(timeout=DEADLINE)
    assert fleet.status == {"p": "failed", "q": "finished"}
    assert "p has failed: on a with 1 worker, exit status 1" in capfd.readouterr().err


def test_programs_swap_full_resources_through_their_checkpoints():
    with make() as fleet:
        p, q = start(fleet), start(fleet, "q", on=None)
        reach(fleet, p), reach(fleet, q)
        assert not fleet.move("p", "b")
        fleet.stop("p", "checkpoint")
        fleet.run(lambda: p.status == "checkpointed", DEADLINE)
        assert fleet.move("q", "a") and fleet.move("p", "b")
        reach(fleet, p, 2), reach(fleet, q, 2)
    assert (p.history, q.history) == ([A, B], [B, A])


def test_a_program_that_checkpoints_unasked_is_run_again_but_not_for_ever(monkeypatch):
    monkeypatch.setattr("synchro.fleet.lifecycle.MAX_HASTY_RESTARTS", 2)
    fleet = make(a="hasty")
    program = start(fleet)
    assert fleet.run(timeout=DEADLINE, check=False) == {"p": "failed"}
    assert program.history == [A] * 3


def test_a_frozen_program_is_ended(monkeypatch):
    monkeypatch.setattr("synchro.fleet.lifecycle.LAST_WORDS", 0)
    with make(patience=1) as fleet:
        start(fleet)
        fleet.hub.signal("freeze", retain=True)
        assert fleet.run(timeout=DEADLINE, check=False) == {"p": "failed"}


def test_an_error_in_a_predicate_checkpoints_the_programs_and_a_second_run_resumes_them():
    def broken(state, control):
        if state["count"][0] >= 2:
            state["cuont"]

    start(fleet := make(broken))
    with pytest.raises(KeyError, match="cuont"):
        fleet.run(timeout=DEADLINE)
    assert fleet.status == {"p": "checkpointed"}
    with make() as fleet:
        reach(fleet, start(fleet))
        with pytest.raises(TimeoutError, match=r"still has the program p \(running\)"):
            fleet.run(timeout=0)
    assert began_at(2) >= 2


def test_waiting_programs_start_in_turn_and_keep_their_turn_when_moved():
    Path("note.py").write_text("import os; print(os.environ['SYNCHRO_NAME'], file=open('order', 'a'))")
    fleet = make()
    for name, on in {"p": "a", "q": "b", "r": "a", "s": "a", "t": "a"}.items():
        fleet.start(name, "note.py", on=on, mpi=False)
    fleet.move("q", "a")
    fleet.stop("s")
    fleet.run(timeout=DEADLINE)
    assert Path("order").read_text().split() == ["p", "q", "r", "t"]
    assert (fleet.status["s"], fleet.hub.status["s"]) == ("stopped", "finished")


def test_a_program_that_the_hub_refuses_is_not_run():
    fleet = make(regions={"all": []})
    with pytest.raises(ValueError, match="is the name of a region"):
        start(fleet, "all")
    assert fleet.run(timeout=DEADLINE) == {} and not Path("fleet/all").exists()


def test_reinforcement_fills_the_idle_resources_one_by_one():
    policy = reinforcement(COUNTING, load="count", above=2, most=5, mpi=False)
    with synchro.Fleet({"count": 0}, policy, {"a": 1, "b": 1, "c": 2}) as fleet:
        start(fleet)
        fleet.run(lambda: fleet.status.get("helper-2") == "running", DEADLINE)
        places = {name: each.place.resource for name, each in fleet.programs.items()}
    assert places == {"p": "a", "helper-1": "b", "helper-2": "c"}


SCRIPT = """
import sys, synchro
with synchro.Fleet({"count": 0}, resources={"a": 3}) as fleet:
    for name, fault in [("p", ""), ("q", sys.argv[2])]:
        fleet.start(name, sys.argv[1], mpi=False, checkpoint=f"{name}.count", env={"FAULT": fault}, grace=2)
    fleet.start("late", sys.argv[1], workers=2)
    fleet.run(lambda: fleet.status["p"] == fleet.status["q"] == "running")
    print("running", flush=True)
    fleet.run()
"""


@pytest.mark.parametrize(
    ("number", "fault", "status"),
    [(signal.SIGINT, "deaf", -2), (signal.SIGTERM, "slow", 143), (signal.SIGKILL, "deaf", -9)],
)
def test_no_process_outlives_the_fleet(mpi, number, fault, status):
    job = mpi.command(sys.executable, "-c", SCRIPT, COUNTING, fault)
    job.until(lambda: job.stdout)
    job.process.send_signal(number)
    if number == signal.SIGINT:
        job.until(lambda: "Ctrl-C kills at once" in job.stderr and Path("p.count").exists())
        job.process.send_signal(number)
    if number == signal.SIGTERM:
        job.until(lambda: "stopping" in job.stderr)
        job.process.send_signal(number)
    if number == signal.SIGKILL:
        job.process.wait(DEADLINE)
        survivor = int(Path("fleet/q/1/stdout").read_text().split()[1])
        with make() as fleet:
            program = start(fleet, "q")
            fleet.run(lambda: program.history, DEADLINE)
            assert not psutil.pid_exists(survivor)
            reach(fleet, program)
    job.finish(status)
    assert Path("p.count").exists() == (number != signal.SIGKILL)
    assert Path("q.count").exists() == (number != signal.SIGINT)
    assert not Path("fleet/late").exists()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda fleet: fleet.start("heat.py"), "heat.py needs a script"),
        (lambda fleet: fleet.start("../x", COUNTING), "takes the program's name first"),
        (lambda fleet: fleet.start("x", "missing.py"), "there is no script .*missing.py for x"),
        (lambda fleet: fleet.start("x", COUNTING, worker=2), 'did you mean "workers"'),
        (lambda fleet: fleet.start("x", COUNTING, workers=2), "x needs 2 cores, and the largest resource has 1"),
        (lambda fleet: fleet.start("x", COUNTING, workers=0), "x cannot have 0 workers"),
        (lambda fleet: fleet.start("x", COUNTING, on="aa"), 'there is no resource "aa"; did you mean "a"'),
        (lambda fleet: fleet.start("x", COUNTING, predicates=["missing.py"]), "there is no predicate file missing.py"),
        (lambda fleet: fleet.start("x", COUNTING, predicates="missing.py"), "there is no predicate file missing.py"),
        (lambda fleet: start(fleet), 'already has a program "p"'),
        (lambda fleet: fleet.move("pp", "b"), 'no program "pp"; did you mean "p"'),
        (lambda fleet: fleet.move("p", workers=2), "p cannot have 2 workers"),
        (lambda _: synchro.Fleet(resources={"a": 0}), 'the resource "a" has 0 cores'),
        (lambda _: synchro.Fleet(resources=4), "resources are cores by name"),
        (lambda _: synchro.Fleet(resources=[Resource("a", "slrum")]), "slrum"),
    ],
)
def test_a_mistake_is_refused_at_once(mistake, message):
    start(fleet := make())
    with pytest.raises((FleetError, LaunchError), match=message):
        mistake(fleet)
    assert fleet.status == {"p": "waiting"}
