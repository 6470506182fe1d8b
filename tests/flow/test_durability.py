"""Whatever befalls the engine, a resume loses nothing and runs nothing twice."""

import json
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from flows import attempts, log, run
from jobs import SYNCHRO, until

from synchro.flow import journal, running
from synchro.flow.engine import Engine
from synchro.flow.net import FlowError
from synchro.flow.reader import Run

HERE = Path(__file__).parent
EVERYTHING = """
    start = flow.command("echo start >> log; echo 2", parse=int, pre=logged("pre"))
    def square(flow, n):
        return flow.command(f"echo square{n} >> log; echo {n * n}", parse=int)
    squares = flow.sweep(square, {"n": start.apply(range)})
    def down(flow, n):
        return flow.command(f"echo down{n} >> log; expr {n} - 1 || true", parse=int)
    loop = flow.loop(down, start, until=lambda n: n == 0)
    again = flow.command("echo again >> log; mkdir again && exit 75; mkdir retried && exit 1; echo third", retries=1)
    hang = flow.parameter("hang", 100)
    handled = flow.command(["sleep", hang], timeout=0.01)
    handled.on("timeout", suspend(), compensate(logged("compensated")), restart({"hang": 0}, timeout=100))
    first = flow.first(flow.command("sleep 100"), again)
    flow.all(squares, loop, first, handled)
"""
TWO = """
    long = flow.command(held("long") + "; echo L", name="long")
    short = flow.command(held("short", "short-go") + "; echo S", name="short")
    flow.command(f"echo {long}{short} >> log", name="last")
"""


@pytest.mark.parametrize("mode", ["written", "torn"])
def test_a_kill_at_every_record(project, mode):
    project.write(EVERYTHING)
    lines = project.jobs.command(sys.executable, HERE / "crashes.py", "flow.py", mode).finish().stdout.splitlines()
    once = dict.fromkeys(["pre", "start", "square0", "square1", "down2", "down1", "compensated"], 1)
    assert len(lines) >= 7  # the batches that must follow one another; ends that come together share one
    for state, values, ran in map(json.loads, lines):
        assert (state, values, Counter(ran)) == ("done", [[0, 1], 0, "third", ""], once | {"again": 3})


def crashed(project, source=TWO, logged=("long", "short")):
    engine = project.start(source)
    project.until_logged(engine, *logged)
    project.kill(engine)
    return engine


def finished_once(project, *words, folder="run"):
    project.touch("short-go")
    project.touch()
    engine = project.flow("resume", folder, *words).finish()
    assert sorted(project.log) == ["LS", "long", "short"]
    return engine


def test_a_resume_adopts_what_runs_and_collects_what_ended_also_in_a_moved_folder(project):
    crashed(project)
    assert Run("run").state == "crashed"
    project.touch("short-go")
    until(lambda: "exited" in Path("run/attempts/short@1/attempt").read_text())
    os.mkdir("deep")
    os.rename("run", "deep/moved")
    engine = project.flow("resume", "deep/moved")
    engine.until(lambda: Run("deep/moved").activities["short"].state == "done")
    assert (Run("deep/moved").state, attempts("long", "deep/moved")) == ("running", ["running"])
    project.touch()
    engine.finish()
    assert sorted(project.log) == ["LS", "long", "short"]


def test_a_whole_project_can_be_moved_and_its_file_renamed(project):
    os.mkdir("old")
    source = 'import synchro, pathlib\nflow = synchro.Flow()\nok = pathlib.Path(__file__).parent / "ok"\n'
    source += 'a = flow.command("echo a >> log; echo A", stdout="a.txt")\nflow.command(f"cat {ok} && echo {a} >> log")'
    Path("old/flow.py").write_text(source)
    project.flow("run", "old/flow.py", "--dir", "old/run").finish(1)
    os.rename("old", "new")
    project.flow("resume", "new/run").finish(1)
    os.rename("new/flow.py", "new/other.py")
    assert "say where it is with --file" in project.flow("resume", "new/run").finish(2).stderr
    Path("new/ok").touch()
    project.flow("resume", "new/run", "--file", "new/other.py").finish()
    assert log("new") == ["a", "A"]


def test_an_engine_whose_folder_is_moved_under_it_stops_and_says_so(project):
    engine = project.start(TWO)
    project.until_logged(engine, "long", "short")
    os.rename("run", "moved")
    assert engine.process.wait(60) == 2
    assert "was moved or removed" in engine.stderr
    finished_once(project, folder="moved")


def test_a_power_cut_empties_no_value(flow, monkeypatch):
    synced, sync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), sync(file)))
    short, long = flow.command("echo 42"), flow.command("seq 1000")
    both = flow.command(f"[ -e mended ] && echo {short} {long.apply(len)}")
    assert not run(flow, check=False).ok
    for output in Path("run").glob("attempts/*/stdout"):
        if output.stat().st_ino not in synced:
            output.write_bytes(b"")
    Path("mended").touch()
    assert flow.resume("run", quiet=True)[both] == "42 3892"


def test_a_failed_flow_resumes_from_what_failed_however_deep(flow):
    def inner(flow, n):
        first = flow.command(f"echo a{n} >> log")
        return flow.command(f"echo b{n} >> log; [ {n} != 1 -o -e mended ] && echo {n}", after=first, parse=int)

    def round_(flow, size):
        return flow.sweep(inner, {"n": size.apply(range)}, width=1).apply(len) + 2

    loop = flow.loop(round_, 1, until=lambda size: size > 3)
    flow.command("echo last >> log", after=loop)
    assert not run(flow, check=False).ok
    assert not flow.resume("run", quiet=True, check=False).ok
    Path("mended").touch()
    assert flow.resume("run", quiet=True)[loop] == flow.resume("run", quiet=True)[loop] == 5
    assert log() == ["a0", "b0", "a0", "b0", "a1", "b1", "a2", "b2", "b1", "b1", "last"]


def test_the_cases_that_an_eager_sweep_stopped_go_on_where_they_were(flow):
    def body(flow, n):
        first = flow.command(f"echo a{n} >> log")
        wait = "until [ $(wc -l < log) -ge 4 ]; do sleep 0.02; done"
        flow.command(f"echo b{n} >> log; [ -e mended ] || {{ {wait}; [ {n} = 0 ] && sleep 100; }}", after=first)

    flow.sweep(body, {"n": range(2)}, eager=True)
    run(flow, check=False)
    Path("mended").touch()
    flow.resume("run", quiet=True)
    assert Counter(log()) == {"a0": 1, "a1": 1, "b0": 2, "b1": 2}


def test_a_second_engine_is_refused(project):
    engine = project.start(TWO)
    project.until_logged(engine, "long", "short")
    assert (
        f"already running {project.folder}/run (process {engine.process.pid}"
        in project.flow("resume", "run").finish(2).stderr
    )
    assert "holds a run already" in project.flow("run", "flow.py", "--dir", "run").finish(2).stderr
    project.touch("short-go")
    project.touch()
    engine.finish()
    assert sorted(project.log) == ["LS", "long", "short"]


def test_an_engine_on_another_host_is_known_by_its_snapshot(flow):
    run(flow)
    facts = json.loads((HERE / "version-1/run/status.json").read_text()) | {"state": "running", "time": time.time()}
    assert json.loads(Path("run/status.json").read_text()).keys() == facts.keys()
    Path("run/status.json").write_text(json.dumps(facts))
    with pytest.raises(FlowError, match=r"already running .* on node7"):
        flow.resume("run")
    Path("run/status.json").write_text(json.dumps(facts | {"time": facts["time"] - journal.SILENCE}))
    assert flow.resume("run", quiet=True).ok


def test_a_changed_definition_is_refused_until_it_is_accepted(project):
    crashed(project)
    before = Path("run/journal").read_bytes()
    project.write(TWO.replace("{long}{short}", "{short}{long}") + '    flow.command(logged("new"), name="new")')
    assert "changed last; added new. Nothing was run" in project.flow("resume", "run").finish(2).stderr
    project.write("    flow.command('true')")
    assert '"long" has started' in project.flow("resume", "run", "--accept-changes").finish(2).stderr
    assert Path("run/journal").read_bytes() == before
    project.write("\n    # a remark\n" + TWO)
    finished_once(project)
    project.write(TWO + '    flow.command(f"echo new{long} >> log")')
    project.flow("resume", "run", "--accept-changes").finish()
    assert project.log[3:] == ["newL"]


def test_a_mended_function_is_a_change_and_only_what_failed_runs_again(project):
    source = """
        LIMIT = 0
        def helper(n):
            return 1 / (n - LIMIT)
        def job(n):
            print(n, file=open("log", "a"))
            return helper(n)
        flow.sweep(lambda flow, n: flow.call(job, n), {"n": [0, 1]}, name="sweep")
    """
    project.start(source).finish(1)
    project.write(source.replace("LIMIT = 0", "LIMIT = 9").replace("[0, 1]", "[0, 1, 2]"))
    project.flow("resume", "run", "--accept-changes").finish()
    assert sorted(project.log) == ["0", "0", "1", "2"]
    project.write(source.replace("[0, 1]", "[0, 1, 2]"))
    assert "changed sweep" in project.flow("resume", "run").finish(2).stderr


def test_a_full_disk(project):
    project.write('flow.sweep(lambda flow, n: flow.command(logged(n)), {"n": range(40)})')
    engine = project.jobs.command(
        "prlimit", "--fsize=9000", *SYNCHRO, "flow", "run", "flow.py", "--dir", "run", "--slots", 2
    )
    assert "File too large. Nothing is lost" in engine.finish(2).stderr
    assert 0 < len(project.log) < 40
    project.flow("resume", "run").finish()
    assert sorted(map(int, project.log)) == list(range(40))


@pytest.mark.parametrize("ending", [b"", bytes(5000)])
def test_a_torn_journal_finds_even_the_jobs_whose_start_it_lost(project, ending):
    crashed(project)
    header = next(journal.frames(Path("run")))[2]
    Path("run/journal").write_bytes(Path("run/journal").read_bytes()[: header + 40] + ending)
    assert "last record is torn" in finished_once(project).stderr


def test_damage_is_named_and_left_alone(flow):
    flow.sweep(lambda flow, n: flow.command("true"), {"n": range(3)})
    run(flow)
    whole, chance = Path("run/journal").read_bytes(), random.Random(1)
    for position in chance.sample(range(len(whole) - 300), 40):
        damaged = whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :]
        Path("run/journal").write_bytes(damaged)
        for use in (Run, flow.resume):
            with pytest.raises(FlowError, match=r"damaged at byte|is not a synchro journal"):
                use("run")
        assert Path("run/journal").read_bytes() == damaged
    Path("run/journal").write_bytes(whole.replace(b"journal 1", b"journal 2", 1))
    with pytest.raises(FlowError, match="upgrade synchro"):
        flow.resume("run")


def test_a_stored_run_of_version_1_is_read_and_resumed(project):
    """Its run failed in the second of two cases, and in an activity beside them."""
    shutil.copytree(HERE / "version-1", ".", dirs_exist_ok=True)
    assert Run("run").counts() == {"done": 2, "failed": 3, "waiting": 1}
    assert "case/1/command" in project.jobs.command(*SYNCHRO, "top", "run", "--once").finish().stdout
    planned = json.loads(project.flow("plan", "flow.py", "--resources", 2, "--json").finish().stdout)
    stored = json.loads(Path("run/plan.json").read_text())
    assert (stored["version"], stored.keys(), stored["schedule"][0].keys()) == (
        planned["version"],
        planned.keys(),
        planned["schedule"][0].keys(),
    )
    project.touch("mended")
    result = running.resume("run", settings=running.Settings(quiet=True), accept_changes=True)
    assert (result["all"], project.log) == ([(1.5, {2}), [0, 1], ""], ["1"])


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "cancel", "cancel with no engine"])
def test_stopping_leaves_no_process_and_can_be_resumed(project, how):
    source = TWO.replace('held("long")', '"setsid sleep 100 & " + held("long")').replace(
        "; echo L", "; kill $!; echo L"
    )
    source += """
    suspended = flow.command(held("suspended"), timeout=0.01)
    suspended.on("timeout", suspend(), compensate(held("compensating")), complete())
    """
    engine = project.start(source)
    project.until_logged(engine, "long", "short", "compensating")
    if how == "cancel with no engine":
        project.kill(engine)
    if how.startswith("cancel"):
        assert "is cancelled" in project.flow("cancel", "run").finish().stdout
    else:
        os.killpg(engine.process.pid, signal.SIGINT if how == "Ctrl-C" else signal.SIGTERM)
    engine.finish(-signal.SIGKILL if how == "cancel with no engine" else 130)
    assert (Run("run").state, project.states["long"]) == (
        "cancelled" if "cancel" in how else "interrupted",
        "interrupted",
    )
    project.touch("short-go")
    project.touch()
    project.flow("resume", "run").finish()
    assert (attempts("long"), project.log.count("LS")) == (["interrupted", "done"], 1)


def test_a_second_ctrl_c_kills_a_job_that_ignores_the_first(project):
    engine = project.start('flow.command("trap \'\' TERM; " + held("job"), grace=1000)')
    project.until_logged(engine, "job")
    engine.process.send_signal(signal.SIGINT)
    engine.until(lambda: "stopping the jobs" in engine.stderr)
    engine.process.send_signal(signal.SIGINT)
    engine.finish(130)


def test_jobs_that_died_with_their_host_run_again(project):
    crashed(project).kill()
    project.touch("short-go")
    project.touch()
    project.flow("resume", "run").finish()
    assert attempts("long") == ["interrupted", "done"]


def test_a_timer_runs_on_while_no_engine_does(flow, monkeypatch):
    flow.sleep(3600)
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "_sleep", lambda engine, _: engine.halt("cancelled"))
        assert run(flow, check=False).state == "cancelled"
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert flow.resume("run", quiet=True).ok


def test_a_gate_that_a_failed_job_might_have_opened_is_not_skipped(flow):
    flow.command("[ -e mended ]", name="opener")
    flow.command("echo behind >> log", after=flow.gate("gate"))
    result = run(flow, check=False)
    assert (result.error, Run("run").activities["gate"].state) == ("opener: exit status 1", "waiting")
    Path("mended").touch()
    flow.resume("run", quiet=True)
    assert (Run("run").activities["gate"].state, log()) == ("cancelled", [])


def test_a_retry_of_a_sweep_and_a_result_that_is_too_large_repeat_no_case(flow, monkeypatch):
    def body(flow, n):
        return flow.command(f"echo {n} >> log; [ {n} = 0 ] || ! mkdir once && seq 50")

    sweep = flow.sweep(body, {"n": range(2)}, retries=1, width=1)
    with monkeypatch.context() as patch:
        patch.setattr("synchro.flow.values.MAX_BYTES", 200)
        assert "the limit is 200; pass such data in a file" in run(flow, check=False).error
    assert len(flow.resume("run", quiet=True)[sweep]) == 2
    assert log() == ["0", "1", "1"]


def test_conditions_and_axes_are_not_asked_again_of_work_that_has_begun(project):
    source = """
        import glob, os
        here = flow.command("touch b.in")
        absent = ~here.apply(lambda _: os.path.exists("out"))
        flow.command("touch out; " + held("made") + "; mkdir once && exit 1; true", when=absent, retries=1)
        files = here.apply(lambda _: sorted(glob.glob("*.in")))
        flow.sweep(lambda flow, file: flow.command(held(file)), {"file": files})
    """
    crashed(project, source, ("made", "b.in"))
    project.touch("a.in")
    project.touch()
    project.flow("resume", "run").finish()
    assert sorted(project.log) == ["b.in", "made", "made"]


@pytest.mark.parametrize("limit", ["size=200k", "nr_inodes=50"])
def test_a_disk_that_really_fills(project, limit):
    os.mkdir("disk")
    if project.jobs.command("unshare", "-m", "mount", "-t", "tmpfs", "none", "disk").finish(None).status:
        pytest.skip("a small file system cannot be mounted here")
    project.write('flow.sweep(lambda flow, n: flow.command(logged(n)), {"n": range(60)})')
    script = f"""mount -t tmpfs -o {limit} none disk; "$@" run flow.py --dir disk/run --slots 2; echo $? >&2
        mount -o remount,size=10m,nr_inodes=1000 disk; "$@" resume disk/run"""
    errors = project.jobs.command("unshare", "-m", "sh", "-c", script, "sh", *SYNCHRO, "flow").finish().stderr
    assert "No space left on device" in errors
    assert "`synchro flow resume " in errors.partition("\n2\n")[0]
    assert sorted(map(int, project.log)) == list(range(60))


SPY = """import os
def fsync(file, sync=os.fsync):
    with open(os.environ["SYNCED"], "a") as synced:
        print(os.fstat(file).st_ino, file=synced)
    sync(file)
os.fsync = fsync
"""
MAKES = "mkdir -p tree/deep; touch a b tree/deep/c"
DELIVERING = {
    "x.py": f"""import os, synchro
flow = synchro.Flow()
outputs = {{"a": "out/new/a", "b": "file://" + os.path.abspath("out/b"), "tree": "out/tree"}}
flow.command("{MAKES}", inputs={{"given": "x.py"}}, outputs=outputs)
""",
    "x.dag": f"""JOB A {{
shell = {MAKES}
transfer_output_files = a, b, tree
transfer_output_remaps = "a = out/new/a; b = out/b; tree = out/tree"
}}
""",
}


@pytest.mark.parametrize("file", DELIVERING)
def test_outputs_and_their_folders_are_synced(mpi, tmp_path, file):
    (tmp_path / file).write_text(DELIVERING[file])
    (spy := tmp_path / "spy").mkdir()
    (spy / "sitecustomize.py").write_text(SPY)
    env = {"PYTHONPATH": str(spy), "SYNCED": str(tmp_path / "synced")}
    mpi.command(*SYNCHRO, "flow", "run", file, "--dir", "run", env=env).finish()
    synced = set(map(int, (tmp_path / "synced").read_text().split()))
    assert len(delivered := [tmp_path, tmp_path / "out", *(tmp_path / "out").rglob("*")]) == 8
    assert [path for path in delivered if path.stat().st_ino not in synced] == []
    assert not any(path.stat().st_ino in synced for path in tmp_path.glob("run/work/*/given"))
