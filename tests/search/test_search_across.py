"""One search in several real programs, and their faults. A fixed tree's count is exact only if no work is lost."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest
from hubs import serving
from jobs import SYNCHRO, mpiexec, until
from namespaces import ADDRESSES, require

from synchro import HubError, balance, search
from synchro.balance.across.ledger import Refused
from synchro.hub import send_signal
from synchro.search import checkpoint_file
from synchro.search.ledger import SearchLedger, entry

EXAMPLES = Path(__file__).parents[2] / "examples" / "across"
SIZE = 60_000
WHOLE = ("optimal", 0, SIZE)
CASES = """every_node_is_visited_once both_senses_and_exact_numbers degenerate_trees nodes_travel_encoded
    heavy_nodes_move_without_the_rest one_programs_limit_stops_both predicates_see_the_global_bound
    inside_a_running_app a_pybnb_problem_is_not_pickled tasks_run_once_and_come_in_order a_failing_task_stops_both"""


@contextmanager
def hub_for(mpi, **options):
    def prepare(hub):
        hub.searches = search.serve(hub)
        balance.serve(hub)

    with serving(mpi.folder, {}, prepare=prepare, **options) as hub:
        yield hub
    hub.searches.close()


def start(mpi, name, program, workers=None):
    return mpi.start(program, workers, {"SYNCHRO_HUB": str(mpi.folder / "hub.json"), "SYNCHRO_NAME": name})


def searching(size=SIZE, **options):
    """A program that dawdles until the file "hurry" exists."""

    def program():
        from search_problems import WORLD, Tree

        hurry = Path("hurry")

        def pace():
            if len(tree.visited) > 5:
                Path(f"busy-{os.environ.get('SYNCHRO_NAME')}-{WORLD.rank}").touch()
            if hurry.exists():
                tree.pace = int
            time.sleep(0.005)

        tree = Tree(size, pace)
        try:
            result = search.solve(tree, **options)
        except search.Disconnected as lost:
            result = lost.result
        return result.status, result.value, result.nodes, result.bound

    return program


def at_work(mpi, name, workers=None, **options):
    job = start(mpi, name, searching(**options), workers)
    job.until(lambda: all((mpi.folder / f"busy-{name}-{rank}").exists() for rank in range(workers or 1)))
    return job


def finish(mpi, *jobs):
    (mpi.folder / "hurry").touch()
    return {value[:3] for job in jobs for value in job.finish().values}


def send(job, number):
    for process in job.processes():
        process.send_signal(number)


@pytest.mark.parametrize(
    ("workers", "names"),
    [((2, 2), CASES), ((1, None), "a_solution_abandons_a_bound_in_the_other_program every_node_is_visited_once")],
    ids=["two of two", "one and plain"],
)
def test_cases(mpi, workers, names):
    def program():
        for name in names.split():
            getattr(import_module("across_cases"), name)()

    with hub_for(mpi, members=["a", "b"]):
        jobs = [start(mpi, name, program, count) for name, count in zip("ab", workers, strict=True)]
        until(lambda: any(job.process.poll() for job in jobs) or all(job.process.poll() == 0 for job in jobs))
        assert [job.stderr for job in jobs] == ["", ""]
    assert sorted(path.name for path in mpi.folder.glob("hub.json*")) == ["hub.json", "hub.json.keys"]


def test_late_programs_get_work_and_that_of_killed_ones_is_done_elsewhere(mpi):
    with hub_for(mpi) as hub:
        first, second = at_work(mpi, "first", 2), at_work(mpi, "second")
        os.kill(first.pid(1), signal.SIGKILL)
        first.finish("failure")
        other = start(mpi, "other", searching(SIZE + 1)).finish("failure")
        assert "another problem, that of second: the attribute size differs" in other.stderr
        third = at_work(mpi, "third", 1)
        second.kill()
        assert finish(mpi, third) == {WHOLE}
        until(lambda: "running" not in hub.status.values())
        assert finish(mpi, start(mpi, "other", searching(SIZE + 1))) == {("optimal", 0, SIZE + 1)}


def test_the_work_of_a_frozen_program_or_rank_is_done_elsewhere_and_its_late_word_is_ignored(mpi):
    with hub_for(mpi, patience=3) as hub:
        frozen, lame, sound = at_work(mpi, "frozen"), at_work(mpi, "lame", 2), at_work(mpi, "sound")
        send(frozen, signal.SIGSTOP)
        os.kill(lame.pid(1), signal.SIGSTOP)  # its synchronizer still answers the hub
        until(lambda: hub.status["frozen"] == "failed")
        send(frozen, signal.SIGCONT)
        [(status, value, _, bound)] = frozen.finish().values
        assert status == "hub_lost" and bound <= 0 <= value
        assert finish(mpi, sound) == {WHOLE}
        os.kill(lame.pid(1), signal.SIGCONT)
        assert finish(mpi, lame) == {WHOLE}


def plain_hub(mpi, *options):
    hub = mpi.command(*SYNCHRO, "hub", *options)
    hub.until(lambda: "listening" in hub.stderr)
    return hub


def test_a_restarted_hub_takes_the_programs_back(mpi):
    hub = plain_hub(mpi)
    jobs = [at_work(mpi, "a", 2), at_work(mpi, "b"), at_work(mpi, "c")]
    until(lambda: list(mpi.folder.glob("hub.json.search-" + "?" * 32)))
    hub.kill()
    jobs.pop().kill()
    plain_hub(mpi)
    assert finish(mpi, *jobs) == {WHOLE}


def test_without_their_hub_programs_neither_hang_nor_claim_the_optimum(mpi):
    hub = plain_hub(mpi, "--patience", 2)
    jobs = [at_work(mpi, "a", 2), at_work(mpi, "b")]
    hub.kill()
    assert {status for status, *_ in finish(mpi, *jobs)} == {"hub_lost"}
    assert all(bound < 0 for job in jobs for *_, bound in job.values)


def test_a_hub_that_comes_back_without_serving_searches_is_not_waited_for(mpi):
    with hub_for(mpi):
        job = at_work(mpi, "a")
    with serving(mpi.folder, {}) as hub:
        assert job.finish().values[0][0] == "hub_lost"
        assert 'no longer serves "search"' in job.stderr and hub.status == {"a": "failed"}
        assert finish(mpi, start(mpi, "b", searching())) == {WHOLE}


@pytest.mark.parametrize("home", ["variable", "class", "object"])
def test_an_instance_outside_the_problems_attributes_is_compared_too(mpi, home):
    def program(target):
        from search_problems import Tree

        class Costs:
            pass

        offsets = [target * (home == "variable")]

        class Hidden(Tree):
            shift = target * (home == "class")

            def value(self, node):
                return sum(each for each in offsets) + self.shift + self.costs.first

        problem = Hidden(SIZE, lambda: (Path("began").touch(), time.sleep(0.005)))
        problem.costs = Costs()
        problem.costs.first = target * (home == "object")
        with pytest.raises(HubError) as caught:
            search.solve(problem)
        return str(caught.value)

    with hub_for(mpi) as hub:
        start(mpi, "a", lambda: program(1)).until(lambda: hub.searches.ledgers)
        [error] = start(mpi, "b", lambda: program(2)).finish().values
    assert {"variable": "variable offsets", "class": "attribute shift", "object": "first of attribute costs"}[
        home
    ] in error


def test_a_map_whose_function_captures_other_data_is_refused_unless_a_fingerprint_vouches_for_it(mpi):
    def program(unit):
        def measure(number):
            Path(f"busy-{unit}").touch()
            time.sleep(0 if Path("hurry").exists() else 0.01)
            return number

        if unit == "feet":
            with pytest.raises(HubError, match=r"the variable unit in \S+measure differs.*the same fingerprint"):
                balance.map(measure, range(10_000), across=True)
            Path("hurry").touch()
        else:
            assert balance.map(measure, range(10_000), across=True) == list(range(10_000))

        def meet(number):
            Path(f"met-{unit}").touch()
            time.sleep(0 if len(list(Path().glob("met-*"))) == 2 else 0.01)
            return unit

        return set(balance.map(meet, range(10_000), across=True, fingerprint="any unit"))

    with hub_for(mpi):
        first = start(mpi, "a", lambda: program("metres"))
        first.until((mpi.folder / "busy-metres").exists)
        second = start(mpi, "b", lambda: program("feet"))
        assert first.finish().values == second.finish().values == [{"metres", "feet"}]


def test_a_search_on_two_hosts_outlives_a_short_partition_and_a_long_one(mpi, hosts):
    require("nft", "--version")
    on = [["ip", "netns", "exec", name] for name in hosts.names]
    hub = mpi.command(*on[0], *SYNCHRO, "hub", "--bind", ADDRESSES[0], "--patience", 4)
    hub.until(lambda: "listening" in hub.stderr)

    def join(name, host):
        job = mpi.command(*on[host], *mpi.python(searching()), env={"SYNCHRO_HUB": "hub.json", "SYNCHRO_NAME": name})
        job.until((mpi.folder / f"busy-{name}-0").exists)
        return job

    def connected():
        return ADDRESSES[1] in subprocess.check_output([*on[0], "ss", "-Htn", "state", "established"], text=True)

    def wall(verdict):
        rule = f"iif wire tcp flags & rst == 0 {verdict}"
        for host in range(2):
            hosts.on(host, "nft", f"table inet wall {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}")

    def heal():
        for host in range(2):
            hosts.on(host, "nft", "delete table inet wall")

    near, lost = join("near", 0), join("lost", 1)
    wall("drop")
    [(status, value, _, bound)] = lost.finish().values
    assert status == "hub_lost" and bound <= 0 <= value
    hub.until(lambda: "lost: failed" in hub.stderr)
    heal()
    far = join("far", 1)
    wall("reject with tcp reset")
    until(lambda: not connected())
    (mpi.folder / "hurry").touch()
    heal()
    assert finish(mpi, near, far) == {WHOLE}


def test_a_shared_map_gives_each_result_once_though_a_program_and_the_hub_are_killed(mpi):
    def program():
        def square(number):
            Path(f"busy-{os.environ['SYNCHRO_NAME']}").touch()
            time.sleep(0 if Path("hurry").exists() else 0.01)
            return number * number

        return balance.map(square, range(10_000), across=True)

    hub, jobs = plain_hub(mpi), {}
    for name, workers in ("a", None), ("b", 2), ("c", None):
        jobs[name] = start(mpi, name, program, workers)
        jobs[name].until((mpi.folder / f"busy-{name}").exists)
    jobs.pop("a").kill()
    until(lambda: "a: failed" in hub.stderr and list(mpi.folder.glob("hub.json.balance-" + "?" * 32)))
    hub.kill()
    (mpi.folder / "hurry").touch()
    plain_hub(mpi)
    for job in jobs.values():
        assert job.finish().values[0] == [number * number for number in range(10_000)]


def saved_nodes(path):
    return next(checkpoint_file.FILE.records(path))[0][1]["nodes"]


def test_a_signal_ends_one_program_and_a_checkpoint_serves_any_number(mpi):
    saved = mpi.folder / "saved"
    earlier = mpi.run(searching(checkpoint="saved", node_limit=10), None).values[0][2]
    with hub_for(mpi):
        options = {"checkpoint": "saved", "checkpoint_every": 0.05}
        a, b, c = at_work(mpi, "a", 2, **options), at_work(mpi, "b", **options), at_work(mpi, "c", **options)
        until(lambda: saved_nodes(saved) > earlier)
        os.kill(a.pid(1), signal.SIGTERM)
        a.finish(75)
        os.kill(b.pid(0), signal.SIGINT)
        [(status, value, nodes, bound)] = b.finish().values
        assert status == "interrupted" and bound <= 0 <= value and nodes <= saved_nodes(saved)
        assert c.process.poll() is None
        os.kill(c.pid(0), signal.SIGINT)
        assert c.finish().values[0][2] == saved_nodes(saved)
        refused = start(mpi, "d", searching(SIZE + 1, checkpoint="saved")).finish("failure")
        assert "saved is the checkpoint of another problem" in refused.stderr
    assert [path.name for path in mpi.folder.glob("saved*")] == ["saved"]
    (mpi.folder / "hurry").touch()
    assert finish(mpi, mpi.start(searching(checkpoint="saved"))) == {WHOLE}


def test_nodes_that_cannot_travel_are_named(mpi):
    def program():
        from search_cases import SpanTree

        search.solve(SpanTree(10))

    with hub_for(mpi):
        assert "define Problem.encode and decode, or pass across=False" in start(mpi, "a", program).finish(1).stderr


def test_the_hub_writes_no_checkpoint_where_the_program_has_not(tmp_path):
    ledger = SearchLedger("one", {"checkpoint": str(tmp_path / "saved")}, 1, print)
    with pytest.raises(Refused, match="does not see the folder"):
        ledger.begin((entry(0, "root"), {}, "abc"))
    assert not list(tmp_path.iterdir())


def solving(mpi, *arguments):
    return mpi.command(*SYNCHRO, "solve", *arguments, "--json")


def test_solve_with_apps_gives_the_published_optima(mpi, shared):
    job = solving(mpi, "tsp", shared / "tsplib/gr120.tsp", "-n", 2, "--apps", 3, "--tour", "tour").finish()
    result = json.loads(job.stdout)
    assert (result["status"], result["value"], result["bound"]) == ("optimal", 6942, 6942)
    assert sorted(result["solution"]) == list(range(1, 121)) and (mpi.folder / "tour").exists()
    assert len(result["apps"]) == 3 and sum(app["nodes"] for app in result["apps"]) == result["nodes"]
    assert job.stderr.splitlines()[-1].split()[3:6] == ["6942", "6942", "0.00%"]
    file = shared / "knapsack/pisinger-csv/knapPI_11_20_1000.csv"
    optima = [int(line.split()[1]) for line in file.read_text().splitlines() if line.startswith("z ")]
    results = json.loads(solving(mpi, "knapsack", file, "-n", 1, "--apps", 2).finish().stdout)
    assert [(each["status"], each["value"]) for each in results] == [("optimal", value) for value in optima]


def test_solve_with_apps_outlives_a_program_and_keeps_ctrl_c_checkpoints_and_time_limits(mpi):
    mpi.command(sys.executable, "-m", "synchro.apps.tsp.generate", 400, "made.tsp").finish()
    arguments = ["tsp", "made.tsp", "-n", 1, "--apps", 2, "--checkpoint", "saved"]
    job = solving(mpi, *arguments, "--record", "runs")

    def nodes_shown():
        return max(map(int, re.findall(r"^ +[\d.]+ +(\d+) .*%", job.stderr, re.MULTILINE)), default=0)

    job.until(nodes_shown)
    for process in job.processes():
        if process.environ().get("SYNCHRO_NAME") == "app-1" and "synchro.launchers.rank" in process.cmdline()[:4]:
            process.kill()
            break
    job.until(lambda: "app-1 has ended without a result" in job.stderr)
    earlier = nodes_shown()
    job.until(lambda: nodes_shown() > earlier + 1)  # so the other program has begun
    job.process.send_signal(signal.SIGINT)
    stopped = json.loads(job.finish(75).stdout)
    resumed = json.loads(solving(mpi, *arguments, "--time-limit", 0).finish().stdout)
    assert (stopped["status"], resumed["status"]) == ("interrupted", "time_limit")
    assert resumed["bound"] <= resumed["value"] <= stopped["value"] and resumed["nodes"] >= stopped["nodes"] > 0
    assert stopped["bound"] <= resumed["value"]
    assert {path.parent.name for path in mpi.folder.glob("runs/*/*.rec")} >= {"hub", "app-2"}


def test_a_search_ignores_the_hubs_other_signals_and_a_report_draws_its_work_moving(mpi):
    with hub_for(mpi, record=mpi.folder / "runs") as hub:
        jobs = at_work(mpi, "a"), at_work(mpi, "b")
        for name in ("done", "pause", "give", "work", "ledger", "notice"):
            send_signal(hub.file, name)
        assert finish(mpi, *jobs) == {WHOLE}
    for output in ("trace.json", "page.html"):
        mpi.command(*SYNCHRO, "report", "runs", "-o", output).finish()
    events = json.loads((mpi.folder / "trace.json").read_text())["traceEvents"]
    assert next(event for event in events if event.get("cat") == "transfer")["args"] == {"giver": "a"}
    assert "giver to taker" in (mpi.folder / "page.html").read_text()


def test_the_example_of_a_search(mpi):
    alone = mpi.command(sys.executable, EXAMPLES / "tour.py", 11)
    hub = plain_hub(mpi, "--expect", "a", "--expect", "b")
    launchers = {"a": [*SYNCHRO, "run", "-n", 1], "b": [*mpiexec(2), sys.executable]}
    jobs = [
        mpi.command(*launcher, EXAMPLES / "tour.py", 11, env={"SYNCHRO_HUB": "hub.json", "SYNCHRO_NAME": name})
        for name, launcher in launchers.items()
    ]
    [answer] = {job.finish().stdout.split(":")[0] for job in [alone, *jobs]}
    assert answer.endswith("is optimal") and all("visited" in job.stdout for job in jobs)
    hub.finish()


def test_the_example_of_a_late_helper(mpi):
    job = mpi.command(sys.executable, EXAMPLES / "late_helper.py", 150).finish()
    first, second = job.stdout.splitlines()
    assert first == second and first.startswith(f"the sum is {sum(n * n for n in range(150))};")
