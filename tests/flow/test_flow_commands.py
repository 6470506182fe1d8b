"""`synchro flow run` and `status`, and flows as scripts."""

import json
import sys
from pathlib import Path

import pytest


def test_a_plain_run_imports_nothing_heavy_and_gets_a_folder_of_its_own(project):
    project.write('flow.command(["echo", flow.command("true")])')
    code = "import sys, synchro.cli; synchro.cli.main(['flow', 'run', 'flow.py']); print(*sys.modules)"
    for folder in ("flow.run", "flow.run-2"):
        job = project.jobs.command(sys.executable, "-c", code).finish()
        assert not {"numpy", "zmq", "psutil", "cloudpickle", "mpi4py", "rich"} & set(job.stdout.split())
        assert job.stderr.endswith(f"the flow is done (2 done); its logs are in {folder}\n")


def test_status_shows_what_failed_and_where_to_look(project):
    source = 'flow.command("true", after=flow.command("printf \'bad \\\\033[2J input\' >&2; exit 3", name="mesh"))'
    errors = project.start(source).finish(1).stderr
    assert "mesh failed: exit status 3: bad  [2J input; see run/attempts/mesh@1\n" in errors
    assert project.flow("status", "run").finish().stdout.splitlines() == [
        "flow: failed, 1 failed, 1 waiting",
        "  mesh  failed      run/attempts/mesh@1  exit status 3: bad  [2J input",
        "  true  waiting",
        "go on with `synchro flow resume run`",
    ]
    facts = json.loads(project.flow("status", "run", "--json").finish().stdout)
    assert (facts["state"], facts["activities"][0]["attempts"][0]["status"]) == ("failed", 3)
    assert "the run is failed" in project.flow("cancel", "run").finish().stdout


def test_a_script_that_runs_its_flow_can_be_resumed_by_the_command(project):
    project.write('import sys\nflow.command(logged(sys.argv[1]) + "; [ -e go ]")\nflow.run("run")\nprint("after")')
    assert "FlowError" in project.jobs.command(sys.executable, "flow.py", "word").finish(1).stderr
    project.touch()
    assert project.flow("resume", "run").finish().stdout == ""
    assert project.log == ["word", "word"]


def test_functions_use_the_modules_beside_the_flow_from_any_folder(project):
    Path("inner").mkdir()
    Path("inner/near.py").write_text("def twice(x):\n    return 2 * x\n")
    source = "import synchro, near\r\nclass Box:\r\n\tsize = 4\r\nwork = synchro.Flow()\r\nbox = work.call(Box)\r\n"
    source += "work.call(lambda box: print(near.twice(box.size), file=open('out', 'w')), box)\r\n"
    Path("inner/FLOW.PY").write_text(source, encoding="utf-8-sig")
    project.flow("run", "inner/FLOW.PY").finish()
    assert Path("inner/out").read_text() == "8\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot read flow.py: No such file"),
        ("x = 1", "it defines no flow"),
        ("import synchro\na, b = synchro.Flow(), synchro.Flow()", "it defines several flows"),
        ("\n\n1 / 0", "flow.py, line 3: ZeroDivisionError: division by zero\n"),
        ("import synchro\nsynchro.Flow().command('x', core=1)", "flow.py, line 2: this kind of activity has no option"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_file_that_cannot_be_loaded(project, source, message):
    if source:
        Path("flow.py").write_text(source)
    errors = project.flow("run", "flow.py").finish(2).stderr
    assert message in errors
    assert errors.count("\n") == 1
    assert not Path("flow.run").exists()


@pytest.mark.parametrize("command", ["resume", "status", "cancel", "update"])
def test_a_folder_that_is_no_run(project, command):
    assert "is not the folder of a flow's run" in project.flow(command, ".").finish(2).stderr
