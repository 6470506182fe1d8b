"""`synchro flow check` and `export` on every kind of file, and runs of nets and traces."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from synchro.flow.check import check_file
from synchro.flow.formats import drawing
from synchro.flow.formats.export import export

FLOW = """\
import synchro
from synchro.flow.handlers import suspend

print("building")
flow = synchro.Flow()
a = flow.command("touch ran", name="a")
b = flow.command(["echo", a], name="b", retries=2, when=a).on("timeout", suspend())
c = flow.sweep(lambda flow, x: flow.command(["echo", x], name="e"), {"x": a}, name="c")
flow.command("true", name="d", after=[b, c])
"""


def edges(dot):
    """As Graphviz reads them."""
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    graph = json.loads(subprocess.run(["dot", "-Tjson0"], input=dot, text=True, capture_output=True, check=True).stdout)
    labels = [node["label"] for node in graph["objects"]]
    return sorted(labels[edge["tail"]] + labels[edge["head"]] for edge in graph["edges"])


@pytest.mark.parametrize(
    ("name", "status", "facts"),
    [
        (
            "pnml/mcc/Philosophers-PT-000005.pnml",
            1,
            {"places": 25, "transitions": 25, "markings": 243, "dead_markings": 2},
        ),
        ("pnml/woped/MailboxUnbounded.pnml", 1, {"markings": None, "bounded": False}),
        ("pnml/woped/LoanApplication.pnml", 0, {"markings": 24, "dead_markings": 1, "sound": True}),
        ("wfformat/sarek-dirt02-001.json", 0, {"tasks": 26, "dependencies": 50}),
        ("dagman/htcondor-tests/job_dagman_cycle-A.dag", 1, {"tasks": None}),
    ],
)
def test_json(flow, shared, name, status, facts):
    report = json.loads(flow("check", shared / name, "--json").finish(status).stdout)
    assert ({key: report[key] for key in facts}, len(report["problems"])) == (facts, status)


def test_a_python_flow_is_checked_and_drawn_without_running(flow, write, tmp_path):
    write({"f.py": FLOW})
    report = json.loads(flow("check", "f.py", "--json").finish().stdout)
    assert (report["bounded"], report["problems"]) == (True, [])
    assert edges(flow("export", "f.py").finish().stdout) == ["ab", "ac", "bd", "c/ed", "cc/e"]
    flow("export", "f.py", "-o", "f.pnml").finish()
    assert check_file(tmp_path / "f.pnml").markings == report["markings"]
    assert not (tmp_path / "ran").exists()


def test_a_dag_in_each_form(flow, write, tmp_path):
    path = write({"x.dag": "FINAL F f\nJOB A a\nSPLICE S s\nPARENT A CHILD S", "s": "JOB X x\nJOB Y y"})
    assert edges(export(path, "dot")) == ["AS+X", "AS+Y", "S+XF", "S+YF"]
    assert "begin DAGDAG open" in edges(export(path, "dot", as_net=True))
    flow("export", "x.dag", "-o", "x.mmd").finish()
    assert (tmp_path / "x.mmd").read_text().splitlines()[:3] == ["flowchart TD", '  n0["A"]', '  n1["S#43;X"]']
    assert check_file(write({"x.pnml": export(path, "pnml")})).markings == check_file(path).markings


def test_an_abort_on_success_is_no_dead_end(write):
    assert check_file(write({"x.dag": "JOB A a NOOP\nJOB B b\nPARENT A CHILD B\nABORT-DAG-ON A 0"})).problems == []


def test_names_stay_text():
    names = ['a" [shape=x]', "\\N \\", "<b>&amp;</b>", "end", "fa:fa-x `y` #35;", "née 雪"]
    picture = drawing.of_dependencies(names[0], dict.fromkeys(names, ()))
    for line in drawing.mermaid(picture).splitlines()[1:]:
        assert not set(line.split('"', 1)[1][:-2]) & set('"<>&`:\\[]')
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    svg = subprocess.run(["dot", "-Tsvg"], input=drawing.dot(picture).encode(), capture_output=True, check=True).stdout
    assert [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")] == names


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "absent.pnml"], "absent.pnml: there is no such file"),
        (["check", "."], "is not a regular file"),
        (["export", "x.dag", "-o", "x.png"], "give --format"),
        (["export", "x.dag", "-o", "x.dag", "--format", "dot"], "is the file to read"),
        (["export", "x.dag", "-o", "no/x.dot"], "cannot write no/x.dot"),
    ],
)
def test_errors(flow, write, words, message):
    write({"x.dag": "JOB A a NOOP"})
    (line,) = flow(*words).finish(2).stderr.splitlines()
    assert message in line


def test_a_trace_is_replayed(flow, shared, tmp_path):
    path = shared / "wfformat/older/epigenomics-chameleon-hep-1seq-100k-001.v1.3.json"
    flow("run", path, "--dir", "run", "--slots", 8, SYNCHRO_REPLAY_SPEED="1000").finish()
    assert len(list((tmp_path / "run/attempts").iterdir())) == 41


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("prom-pm4py/running-example.pnml", 0, "is done"),
        ("mcc/Philosophers-PT-000005.pnml", 1, "a dead end"),
        ("pipe/ClassicGSPN.xml", 1, "has not stopped"),
    ],
)
def test_a_net_is_played(flow, shared, name, status, words):
    assert words in flow("run", shared / "pnml" / name, "--dir", "run").finish(status).stderr
