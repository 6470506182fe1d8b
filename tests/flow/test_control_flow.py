"""Sequences, choices, joins, regions, loops and sweeps, with real processes."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pytest
from flows import after, attempts, held, log, run, states

import synchro
from synchro.flow import running
from synchro.flow.check import check_file
from synchro.flow.graph import activities
from synchro.flow.handlers import restart, suspend
from synchro.flow.loading import Definition
from synchro.flow.net import FlowError, Net, Transition
from synchro.flow.rules import Rules


def value(flow, function, *arguments, **options):
    return flow.call(function, *arguments, inline=True, **options)


def test_data_passes_between_commands_functions_and_subflows(flow):
    @dataclasses.dataclass
    class Point:
        x: float

    def double(flow, number):
        return {"twice": flow.command(["expr", number, "*", 2], parse=int)}

    three = flow.command(["echo", "3"])
    six = flow.subflow(double, three)
    made = flow.call(lambda a, scale: (Point(a * scale), np.arange(3)), six["twice"], keywords={"scale": 0.5})
    text = flow.command(
        ["echo", f"x={made[0].apply(lambda point: point.x):.2f}", made[1].apply(list), Path(f"a/{three}")]
    )
    result = run(flow)
    assert (result[three], result[made][0].x, result[text]) == ("3", 3.0, "x=3.00 0 1 2 a/3")
    assert set(states().values()) == {"done"}


def test_values_never_become_shell_code(flow):
    nasty = value(flow, lambda: "a  b'; touch hacked; $(touch hacked) `touch hacked` \"*")
    echoed = flow.command(f"printf %s {nasty}")
    flow.command(f"echo '{nasty}' \"{nasty}\"")
    assert run(flow)[echoed] == "a  b'; touch hacked; $(touch hacked) `touch hacked` \"*"
    assert not Path("hacked").exists()


def test_files_pass_by_their_paths(flow):
    made = flow.command("echo out; echo kept > data", private=True)
    named = flow.command(["echo", "named"], stdout="named.txt")
    both = flow.command(["cat", made.stdout, made.file("data"), "-"], stdin=named.stdout)
    assert run(flow)[both] == "out\nkept\nnamed"


def test_parallel_activities_run_at_once(flow):
    for name, other in ("ab", "ba"):
        flow.command(f"echo {name} >> log; {after(other)}")
    assert run(flow, slots=2).ok


def test_slots_priorities_and_categories_are_kept(flow):
    for name, priority in zip("abc", (0, 5, 1), strict=True):
        flow.command(f"mkdir only && echo {name} >> log && rmdir only", priority=priority)
    run(flow, slots=1)
    assert log() == ["b", "c", "a"]
    other = synchro.Flow()
    for _ in range(6):
        other.command("mkdir only && sleep 0.02 && rmdir only", category=("one", 1))
    assert other.run("second", slots=4, quiet=True).ok


@pytest.mark.parametrize(("energy", "chosen"), [(-2, "refine"), (1, "drop")])
def test_a_choice_skips_the_other_branch_and_the_join_takes_what_ran(flow, energy, chosen):
    found = flow.command(["echo", energy], parse=float)
    refine = flow.command("echo refine", when=(found < -1) & (found > -5), name="refine")
    further = flow.command(["echo", refine], name="further")
    drop = flow.command("echo drop", when=~(found < -1), name="drop")
    taken, both = flow.taken(further, drop), flow.all(further, drop)
    result = run(flow)
    assert (result[taken], result[both]) == ([chosen], None)
    skipped = {name for name, state in states().items() if state == "skipped"}
    assert skipped == {"all"} | ({"drop"} if chosen == "refine" else {"refine", "further"})


def test_first_cancels_the_branches_that_lost_but_not_what_others_need(flow):
    slow = flow.command(held("slow"), name="slow")
    later = flow.command("echo later >> log", after=slow, name="later")
    needed = flow.command(held("needed", "won"), name="needed")
    flow.command("true", after=needed)
    broken = flow.command("echo broken >> log; false", name="broken")
    skipped = flow.command("true", when=False)
    quick = flow.command(f"{after('slow')}; {after('broken')}; echo quick")
    first = flow.first(later, needed, broken, skipped, quick)
    flow.command("touch won", after=first)
    assert run(flow)[first] == "quick"
    assert [states()[name] for name in ("slow", "later", "needed", "broken")] == ["cancelled"] * 2 + [
        "done",
        "cancelled",
    ]
    assert "later" not in log()


def test_first_of_skipped_activities_is_skipped(flow):
    flow.first(flow.command("true", when=False), flow.command("true", when=False))
    run(flow)
    assert states()["first"] == "skipped"


@pytest.mark.parametrize("wanted", [True, False])
def test_a_region_is_cancelled_whether_it_runs_waits_for_a_slot_or_has_not_begun(flow, wanted):
    def body(flow, number):
        flow.command(held("inner"))

    sweep = flow.sweep(body, {"number": range(5)}, name="sweep")
    late = flow.command("echo late >> log", after=flow.gate("never") if wanted else sweep)
    alarm = flow.command(after("inner"), priority=1)
    region = flow.cancel(sweep, late, after=alarm, when=wanted)
    flow.command("touch go", after=flow.taken(region, alarm), priority=1)
    run(flow, slots=3)
    assert states()["sweep"] == ("cancelled" if wanted else "done")
    assert ("late" in log(), log().count("inner") == 5) == (not wanted, not wanted)


def test_a_loop_carries_its_value_and_has_a_limit(flow):
    def halve(flow, number):
        return flow.command(["expr", number, "/", 2], parse=int)

    good = flow.loop(halve, value(flow, lambda: 40), until=lambda number: number < 6)
    flow.loop(lambda flow, number: number + 1, 0, until=lambda _: False, limit=50, name="endless")
    result = run(flow, check=False)
    assert result[good] == 5
    assert "halve/2/expr" in states()
    assert "has not ended after 50 rounds" in result.errors["endless"]


def test_sweeps_nest_and_take_their_size_from_the_run(flow):
    sizes = flow.command("echo 0 2 3", parse=lambda text: [int(each) for each in text.split()])
    offset = value(flow, lambda: 100)

    def outer(flow, size, sign):
        return flow.sweep(lambda flow, n: value(flow, sum, [n * sign, offset]), {"n": size.apply(range)})

    sweep = flow.sweep(outer, {"size": sizes, "sign": [1, -1]})
    assert run(flow)[sweep] == [[], [], [100, 101], [100, 99], [100, 101, 102], [100, 99, 98]]


def test_a_sweep_wider_than_the_lookahead_keeps_its_order_and_its_width(flow):
    wide = flow.sweep(lambda flow, n: flow.command(["echo", n], parse=int), {"n": range(150)})
    flow.sweep(lambda flow, n: flow.command("mkdir only && rmdir only"), {"n": range(10)}, width=1)
    assert run(flow)[wide] == list(range(150))


def test_a_failed_case_lets_the_others_go_on_unless_the_sweep_is_eager(flow):
    def body(flow, n):
        flow.command(f"[ {n} != 1 ]", name="job")

    def eager(flow, n):
        flow.command(f"[ {n} != 1 ] && sleep 100", name="job")

    flow.sweep(body, {"n": range(3)})
    flow.sweep(eager, {"n": range(3)}, eager=True)
    result = run(flow, slots=6, check=False)
    assert [states()[f"body/{n}/job"] for n in range(3)] == ["done", "failed", "done"]
    assert [states()[f"eager/{n}/job"] for n in range(3)] == ["cancelled", "failed", "cancelled"]
    assert result.errors["body"] == "1 of its 3 cases failed, first body/1/job: exit status 1"


def test_ripple_down_rules_choose_by_the_last_exception_that_holds(flow):
    def named(name):
        def body(flow, context):
            return value(flow, lambda size: f"{name} {size}", context["size"])

        body.__name__ = name
        return body

    rules = Rules(named("direct"))
    large = rules.add(lambda context: context["size"] > 10, named("iterative"))
    rules.add(lambda context: context["size"] > 5, named("blocked"))
    sweep = flow.sweep(lambda flow, size: flow.select(rules, {"size": size}), {"size": [1, 7, 20, 500]})
    large.add(lambda context: context["size"] > 100, named("multigrid"))
    assert run(flow)[sweep] == ["direct 1", "blocked 7", "iterative 20", "multigrid 500"]


def test_mpi_programs_and_functions_run_on_their_ranks(project):
    (project.folder / "ranks.py").write_text(
        "import synchro, sys\napp = synchro.App({})\n"
        "app.run(lambda comm: comm.rank or print(comm.size * int(sys.argv[1])))\n"
    )
    source = """
        def total(each):
            from mpi4py import MPI
            return MPI.COMM_WORLD.reduce(each)
        program = flow.program(["ranks.py", 7], workers=2, parse=int, private=True)
        flow.command(f"echo {flow.call(total, program, ranks=3)} > log")
    """
    project.start(source).finish()
    assert project.log == ["42"]


def test_a_net_with_a_way_out_of_its_loop_ends_and_a_dead_end_fails(flow, tmp_path):
    def outcome(*transitions):
        net = Net(places={"a": [None]}, ends={"z"})
        for name, takes, gives in transitions:
            net.add(Transition(name, takes, {"done": gives}))
        return running.run(Definition(net, tmp_path), settings=running.Settings(quiet=True))

    assert outcome(("again", ["a"], ["a"]), ("leave", ["a"], ["z"])).ok
    assert "a dead end" in outcome(("go", ["a"], ["b"]), ("join", ["b", "c"], ["z"])).error


def test_a_route_that_raises_fails_the_case_and_keeps_its_tokens(flow, tmp_path):
    net, broken = Net(places={"a": [7]}), [True]
    net.add(Transition("t", ["a"], {"done": ["z"]}, route=lambda binding, _: ("done", binding.taken[0] / (not broken))))
    definition, settings = Definition(net, tmp_path), running.Settings(quiet=True)
    assert "t: ZeroDivisionError" in running.run(definition, "run", settings).error
    broken.clear()
    assert running.resume("run", definition, settings).marking == {"z": [7]}


def test_the_builders_nets_pass_the_checker(project):
    source = """
        a = flow.command("true", retries=1, retry_delay=1, pre="true", post="true")
        a.on("failure", compensate("true"), restart()).on("timeout", suspend(), compensate("true"))
        flow.cancel(a, after=flow.first(flow.taken(a), flow.command("true")))
    """
    project.write(source)
    report = check_file("flow.py", 200_000)
    assert (report.problems, report.bounded) == ([], True)


def test_a_long_chain_and_a_wide_join_need_no_recursion(flow):
    links = [value(flow, int)]
    for _ in range(3000):
        links.append(value(flow, (1).__add__, links[-1]))
    total = value(flow, sum, links)
    assert run(flow)[total] == 3000 * 3001 // 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda flow: flow.command("true", retires=1), 'did you mean "retries"'),
        (lambda flow: flow.command("true", cores=0), "give a whole number, 1 or more"),
        (lambda flow: flow.command([]), "a command is a list"),
        (lambda flow: flow.command(["echo", None]), "None cannot be a word"),
        (lambda flow: flow.command("true", when=lambda: False), "give a condition"),
        (lambda flow: flow.command("true", after="other"), "is not an activity"),
        (lambda flow: flow.command("true", name="a/b"), "cannot name an activity"),
        (lambda flow: [flow.command("true", name=name) for name in "aA"], "already"),
        (lambda flow: flow.call(3), "is not a function"),
        (lambda flow: 1 if flow.command("true") else 0, "exists only when the flow runs"),
        (lambda flow: list(flow.command("true")), "exists only when the flow runs"),
        (lambda flow: flow.command(["echo", synchro.Flow().command("true")]), "belongs to another flow"),
        (lambda flow: flow.sweep(print, {"n": "abc"}), "give a list"),
        (lambda flow: flow.command("true").on("failure", restart(), suspend()), "no step can follow"),
        (lambda flow: flow.command("true").on("failure", restart(core=2)), 'did you mean "cores"'),
        (lambda flow: flow.run(launcher="slurn"), 'did you mean "slurm"'),
        (lambda flow: flow.run(slots=0), "give a whole number"),
    ],
)
def test_mistakes_are_named_before_anything_runs(flow, mistake, message):
    with pytest.raises(synchro.SynchroError, match=message):
        mistake(flow)
    assert not list(Path().iterdir())


def test_a_failure_says_what_and_where_and_holds_back_only_what_waits_for_it(flow):
    bad = flow.call(lambda: 1 / 0, name="bad")
    flow.command("true", after=bad, name="waits")
    flow.command("true", name="free")
    flow.command(["no-such-program"])
    flow.command("echo x", parse=int, name="unparsed")
    flow.call(print, sys.stdin.__class__, (each for each in ()), name="unpicklable")
    value(flow, lambda: (each for each in ()), name="unstorable")
    result = run(flow, check=False)
    assert result.errors["bad"] == "exit status 1: ZeroDivisionError: division by zero"
    assert "cannot start no-such-program" in result.errors["no-such-program"]
    assert "invalid literal" in result.errors["unparsed"]
    assert "cannot pickle" in result.errors["unpicklable"]
    assert "cannot pickle" in result.errors["unstorable"]
    assert (states()["waits"], attempts("free")) == ("waiting", ["done"])
    with pytest.raises(FlowError, match="failed"):
        flow.resume("run", quiet=True)


def test_the_graph_has_each_activity_after_those_that_it_waits_for(flow):
    a = flow.command("true", name="a").on("failure", restart())
    flow.first(a, flow.subflow(lambda flow: flow.command(["echo", a]), name="b"))
    graph = {name: node.after for name, node in activities(flow.net()).items()}
    assert graph == {"a": [], "b": ["a"], "b/echo": [], "first": ["a", "b"]}


def test_a_race_that_shares_its_rivals_with_others_has_no_backward_edge(flow):
    a, b = flow.command("true", name="a"), flow.command("true", name="b")
    c = flow.command("true", name="c", after=flow.first(a, b, name="inner"))
    flow.cancel(c, after=flow.first(c, flow.sleep(1), name="outer"))
    graph = {name: node.after for name, node in activities(flow.net()).items()}
    assert graph == {
        "a": [],
        "b": [],
        "inner": ["a", "b"],
        "c": ["inner"],
        "sleep": [],
        "outer": ["c", "sleep"],
        "cancel": ["outer"],
    }


def test_a_cancelled_race_is_skipped_and_taken_heeds_what_it_comes_after(flow):
    race = flow.first(flow.command(after("cancelled")))
    flow.command("echo cancelled >> log", after=flow.cancel(race))
    done, skipped = flow.all(), flow.all(when=False)
    joins = [flow.taken(skipped, after=done), flow.taken(done, after=skipped)]
    result = run(flow)
    assert [result[each] for each in (race, *joins)] == [None, None, None]


def test_first_can_let_the_others_run(flow):
    slow = flow.command(held("slow") + "; echo slow")
    first = flow.first(slow, flow.command("echo quick"), cancel=False)
    flow.command("touch go", after=first)
    result = run(flow)
    assert (result[first], result[slow]) == ("quick", "slow")


def test_a_program_gets_its_predicate_files(project):
    Path("wait.py").write_text("import synchro\napp = synchro.App({})\napp.run(lambda comm: print(app.wait('go')))\n")
    source = "import synchro\n@synchro.predicate(on='observed', every=0.01, once=True)\n"
    Path("go.py").write_text(source + "def go(state, control):\n    control.signal('go', 'signalled')\n")
    project.start('flow.command(logged(flow.program("wait.py", workers=1, predicates=["go.py"])))').finish()
    assert project.log == ["signalled"]
