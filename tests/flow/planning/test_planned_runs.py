"""The real engine under a plan. Whatever happens in mid-run is done by an activity, so that no timing matters."""

import json
import os
import sys
from pathlib import Path

import pytest
from jobs import SYNCHRO

from synchro import Flow
from synchro.flow import handlers
from synchro.flow.planning import Catalogue, PlanningError, history
from synchro.flow.reader import Run

EXAMPLES = Path(__file__).parents[3] / "examples" / "planning"
TWO = "[quick]\nspeed = 100\n[slow]\n"


def rewrite(flow, file, text, **options):
    return flow.command(["sh", "-c", 'printf %s "$0" > new && mv new "$1"', text, file], **options)


def test_the_traffic_example(mpi):
    resources = ["--resources", EXAMPLES / "resources.toml"]
    shown = mpi.command(*SYNCHRO, "flow", "plan", EXAMPLES / "traffic.py", *resources, "--json").finish().stdout
    job = mpi.command(*SYNCHRO, "flow", "run", EXAMPLES / "traffic.py", *resources).finish()
    homes = [(x, y) for x in range(6) for y in range(6) if {x, y} & {0, 5}]
    blocks = sum(abs(x - u) + abs(y - v) for x, y in homes for u in range(1, 5) for v in range(1, 5))
    assert job.stdout.startswith(f"{blocks * 20 * 0.25 * 0.18 / 1000:.3f} kg")
    plan = json.loads((mpi.folder / "traffic.run" / "plan.json").read_text())
    assert plan == json.loads(shown) and plan["critical_path"][-3:] == ["find_routes", "simulate", "emit"]
    assert "map_noise" not in Run(mpi.folder / "traffic.run").activities
    assert [each.resource for each in history.read(["traffic:simulate:simulate_flows"])] == ["server"]


def test_a_second_run_puts_the_long_activity_on_the_quick_resource(mpi):
    for folder in ("first", "second"):
        words = [EXAMPLES / "learning.py", "--resources", EXAMPLES / "unequal.toml", "--dir", folder]
        mpi.command(*SYNCHRO, "flow", "run", *words).finish()
    plans = [json.loads((mpi.folder / folder / "plan.json").read_text())["schedule"] for folder in ("first", "second")]
    assert [{row["guessed"] for row in plan} for plan in plans] == [{True}, {False}]
    solves = [Run(mpi.folder / folder).activities["solve"].attempts for folder in ("first", "second")]
    assert [attempt.resource for (attempt,) in solves] == ["old", "new"]


def test_a_plain_run_teaches_the_history_and_imports_no_planning(mpi):
    (mpi.folder / "plain.py").write_text(
        "import sys, synchro\nflow = synchro.Flow()\nflow.command('true')\nflow.command('false')\n"
        "flow.run('run', check=False)\nprint(*sorted(name for name in sys.modules if 'planning.' in name))"
    )
    assert mpi.command(sys.executable, "plain.py").finish().stdout == "synchro.flow.planning.history\n"
    assert not (mpi.folder / "run" / "plan.json").exists()
    assert [each[3:5] for each in history.read(["plain:true", "plain:false"])] == [(1, 0), (0, 1)]
    plan = json.loads(mpi.command(*SYNCHRO, "flow", "plan", "plain.py", "--json").finish().stdout)
    assert {row["task"]: row["guessed"] for row in plan["schedule"]} == {"true": False, "false": True}


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ({"software": "cuda"}, 'no resource can run "b": on quick, it lacks the software "cuda"; on slow'),
        ({"resource": "qiuck"}, 'there is no resource "qiuck"; did you mean "quick"'),
        ({"memroy": "1 GB"}, 'activity "b": "memroy" is not a need; did you mean "memory"'),
        ("4 GB", "give a dict"),
        ({"together": "g"}, "wait for each other"),
        ({"together": "h"}, 'is the only activity that is together as "g"'),
    ],
)
def test_what_is_impossible_is_named_before_anything_runs(run, needs, message):
    flow = Flow()
    flow.command("true", name="b", needs=needs, after=flow.command("touch ran", needs={"together": "g"}))
    with pytest.raises(PlanningError, match=message):
        run(flow, TWO)
    assert os.listdir() == ["r.toml"]


def test_needs_on_what_is_no_job_are_refused(run):
    flow = Flow()
    flow.sweep(lambda flow, n: flow.command("true"), {"n": [1, 2]}, name="all", needs={"software": "x"})
    with pytest.raises(PlanningError, match='"all" has needs, and is no job'):
        run(flow)


def test_a_resource_that_appears_is_used_and_one_that_goes_is_not(run, capfd):
    flow = Flow()
    grow = rewrite(flow, "r.toml", TWO, name="grow")
    spoil = rewrite(flow, "r.toml", "[slow]\ncors = 1", name="spoil", after=grow)
    shrink = rewrite(flow, "r.toml", '[slow]\nenvironment = { WORD = "hi" }', name="shrink", after=spoil)
    last = flow.command("echo $WORD $SYNCHRO_RESOURCE", name="last", after=shrink)
    done = run(flow, "[slow]")
    assert done.where == {"grow": ["slow"], "spoil": ["quick"], "shrink": ["quick"], "last": ["slow"]}
    assert done.result[last] == "hi slow"
    assert capfd.readouterr().err.count('unknown key "cors"') == 1


def test_a_retry_goes_elsewhere_and_the_next_run_remembers(run):
    flow = Flow()
    flow.command('test "$SYNCHRO_RESOURCE" = slow', name="picky", retries=1)
    assert run(flow, TWO).where == {"picky": ["quick", "slow"]}
    os.rename("run", "earlier")
    assert run(flow, TWO).where == {"picky": ["slow"]}


def roots():
    catalogue = Catalogue()

    @catalogue.operation(seconds=1)
    def root(square: int, scale: int = 1) -> str:
        assert square >= 0, "negative"
        return f"real {scale * square**0.5:g}"

    @root.implementation(seconds=100)
    def careful(square, scale):
        if square < -100:
            raise ValueError("too negative")
        return f"careful {scale * abs(square) ** 0.5:g} on {os.environ['SYNCHRO_RESOURCE']}"

    return catalogue, root


def test_an_implementation_that_fails_gives_way_to_the_next(run):
    (catalogue, root), flow = roots(), Flow()
    mended = catalogue.use(flow, root, {"square": flow.command("echo -4", parse=int)}, name="mended")
    catalogue.use(flow, root, {"square": -400}, name="hopeless")
    done = run(flow, slots=2)
    assert done.result[mended] == "careful 2 on local" and list(done.errors) == ["hopeless"]
    assert "too negative" in done.errors["hopeless"] and len(done.where["hopeless"]) == 2


def test_an_activity_can_be_configured_until_it_starts(run):
    (catalogue, _), flow = roots(), Flow()
    text = '[root]\nresource = "slow"\nimplementation = "careful"\nsettings = { scale = 10 }'
    square = rewrite(flow, "run/settings.toml", text, parse=lambda _: 9)
    answer = catalogue.compose(flow, str, {int: square}, settings={"root": {"scale": 2}})
    assert run(flow, TWO).result[answer] == "careful 30 on slow"


def test_nothing_starts_while_the_settings_have_a_mistake(mpi):
    (mpi.folder / "f.py").write_text(
        "import synchro\nflow = synchro.Flow()\n"
        "flow.command('echo $SYNCHRO_RESOURCE', name='last', after=flow.command('echo [lsat] > run/settings.toml'))"
    )
    job = mpi.command(*SYNCHRO, "flow", "run", "f.py", "--resources", 3, "--dir", "run")
    job.until(lambda: 'line 1: the flow has no activity "lsat"; did you mean "last"' in job.stderr)
    (mpi.folder / "new").write_text('[last]\nresource = "r3"')
    (mpi.folder / "new").replace(mpi.folder / "run" / "settings.toml")
    job.finish()
    assert [each.resource for each in Run(mpi.folder / "run").activities["last"].attempts] == ["r3"]


def test_an_affinity_group_stays_together_across_a_resume(run):
    flow, stateful = Flow(), {"affinity": "db"}
    opened = flow.command("true", name="open", needs=stateful)
    stop = flow.command("test -e mended", name="stop", after=opened)
    flow.command("true", name="use", after=stop, needs=stateful)
    assert not run(flow, "[slow]").ok
    Path("mended").touch()
    assert run(flow, TWO, resume=True).where == {"open": ["slow"], "stop": ["slow", "quick"], "use": ["slow"]}


def test_a_killed_engine_adopts_its_jobs_and_counts_their_cores(mpi):
    (mpi.folder / "r.toml").write_text('[one]\n[two]\nsoftware = "x"')
    os.mkfifo(mpi.folder / "go")
    (mpi.folder / "f.py").write_text(
        "import synchro\nflow = synchro.Flow()\n"
        "flow.command('mkdir busy; read _ < go; rmdir busy', name='held', needs={'software': 'x', 'seconds': 900})\n"
        "gate = flow.command('touch gated; until [ -e open ]; do sleep 0.05; done', needs={'resource': 'one'})\n"
        "flow.command('test ! -e busy', name='next', needs={'software': 'x'}, after=gate)\n"
        "flow.command('echo > go', name='release', needs={'resource': 'one'}, after=gate)"
    )
    job = mpi.command(*SYNCHRO, "flow", "run", "f.py", "--resources", "r.toml", "--dir", "run")
    job.until(lambda: (mpi.folder / "busy").exists() and (mpi.folder / "gated").exists())
    job.process.kill()
    job.process.wait()
    (mpi.folder / "open").touch()
    mpi.command(*SYNCHRO, "flow", "resume", "run").finish()
    assert [len(each.attempts) for each in Run(mpi.folder / "run").activities.values()] == [1] * 4


def test_every_construct_of_a_flow_runs_under_a_plan(run):
    def case(flow, n):
        first = flow.command(["echo", n], parse=int, needs={"affinity": "own"}, name="first")
        alone = "mkdir only && rmdir only && echo $0"
        return flow.command(["sh", "-c", alone, first * 2], parse=int, needs={"affinity": "own"}, category=("c", 1))

    flow = Flow()
    size = flow.command("echo 5", parse=int, pre="true", post="true")
    known = flow.sweep(case, {"n": range(4)}, name="known", width=3)
    unknown = flow.sweep(case, {"n": size.apply(range)}, name="unknown")
    looped = flow.loop(lambda flow, n: flow.command(["expr", n, "+", 1], parse=int), 0, until=lambda n: n == 3)
    skipped = flow.command("false", when=size > 5, needs={"seconds": 5000})
    raced = flow.first(flow.command("sleep 600", name="loser"), flow.sleep(0))
    handled = flow.command("exit 1", name="handled")
    handled.on("failure", handlers.compensate("echo $SYNCHRO_RESOURCE > undone"), handlers.complete("ok"))
    here = flow.command("echo here$SYNCHRO_RESOURCE", here=True)
    everything = flow.all(known, unknown, looped, flow.taken(skipped, size), raced, handled, here)
    done = run(flow, "[a]\ncores = 2\n[b]\ncores = 2")
    assert done.result[everything] == [[0, 2, 4, 6], [0, 2, 4, 6, 8], 3, [5], None, "ok", "here"]
    assert Path("undone").read_text() in ("a\n", "b\n")
    for prefix in [name.removesuffix("first") for name in done.where if name.endswith("/first")]:
        assert done.where[f"{prefix}first"] == done.where[f"{prefix}sh"]


def test_a_dag_and_a_trace_run_under_a_plan(mpi, shared):
    (mpi.folder / "j.sub").write_text("executable = /bin/true\nqueue")
    (mpi.folder / "d.dag").write_text(
        "JOB A j.sub\nJOB B j.sub\nJOB C j.sub\nPARENT A CHILD B C\nSCRIPT PRE B /bin/true"
    )
    trace = shared / "wfformat" / "sarek-dirt02-001.json"
    for file, count in [("d.dag", 3), (trace, 26)]:
        words = [file, "--resources", 2, "--dir", count]
        mpi.command(*SYNCHRO, "flow", "run", *words, env={"SYNCHRO_REPLAY_SPEED": "1000"}).finish()
        assert len(json.loads((mpi.folder / str(count) / "plan.json").read_text())["schedule"]) == count
        assert {each.attempts[-1].resource for each in Run(mpi.folder / str(count)).activities.values()} == {"r1", "r2"}


def test_a_resource_that_breaks_in_mid_run_is_avoided(run):
    flow, last = Flow(), None
    for number in range(5):
        works = 'test "$SYNCHRO_RESOURCE" = slow' if number else "true"
        last = flow.command(works, name=f"t{number}", after=last, retries=1, needs={"seconds": 1000})
    done = run(flow, "[quick]\nspeed = 1e9\n[slow]")
    assert list(done.where.values()) == [["quick"], ["quick", "slow"], ["quick", "slow"], ["slow"], ["slow"]]


def test_an_implementation_gets_its_ranks_where_there_is_room_for_them(run):
    catalogue, flow = Catalogue(), Flow()

    @catalogue.operation(seconds=100)
    def count() -> int:
        return 1

    @count.implementation(ranks=2, seconds=1)
    def count_ranks():
        from mpi4py import MPI

        return MPI.COMM_WORLD.size

    counted = [catalogue.use(flow, count, {}, needs={"resource": name}) for name in ("narrow", "wide")]
    environment = "environment = { OMPI_ALLOW_RUN_AS_ROOT = 1, OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = 1 }"
    done = run(flow, f"[narrow]\ncores = 1\n[wide]\ncores = 2\n{environment}")
    assert [done.result[each] for each in counted] == [1, 2]


def test_an_update_of_a_running_flow_is_checked_and_planned(mpi):
    def write(needs):
        head = "import synchro\nflow = synchro.Flow()\nfirst = flow.command('touch began; read _ < go')\n"
        (mpi.folder / "f.py").write_text(head + f"flow.command('true', after=first, needs={needs})" * bool(needs))

    write(None)
    os.mkfifo(mpi.folder / "go")
    (mpi.folder / "r.toml").write_text(TWO)
    job = mpi.command(*SYNCHRO, "flow", "run", "f.py", "--resources", "r.toml", "--dir", "run")
    job.until((mpi.folder / "began").exists)
    write({"software": "cuda"})
    assert "lacks the software" in mpi.command(*SYNCHRO, "flow", "update", "run").finish(2).stderr
    write({"resource": "slow"})
    mpi.command(*SYNCHRO, "flow", "update", "run").finish()
    (mpi.folder / "go").write_text("\n")
    job.finish()
    assert [each.resource for each in Run(mpi.folder / "run").activities["true"].attempts] == ["slow"]
