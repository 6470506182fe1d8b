"""DAG files: their graphs, the ways in which people save them, and what is refused."""

import pytest

from synchro.flow.check import check_file
from synchro.flow.formats import FormatError, read_dag, task_graph


def test_published_graphs(answers):
    for path, row in answers("dagman").items():
        report = check_file(path, limit=2000)
        if "cycle" in row["outcome"]:
            assert report.problems == [f'{path}: the dependencies form a cycle: "B" -> "C" -> "B"']
            continue
        assert (report.tasks, report.dependencies, report.problems) == (int(row["nodes"]), int(row["edges"]), []), path
        assert row["submit_files_absent"] in "".join(report.notes)


DAG = """\
# Ørsted's workflow
PARENT A CHILD B
JOB A a.sub DIR sub
JOB B a.sub DIR sub
VARS A x="1  2" y = "\\"\\\\"
RETRY ALL_NODES 2 UNLESS-EXIT 3
"""
SUBMIT = "executable = p\narguments = $(x)\nrequest_cpus = 4\nqueue\n"
SAVED = {
    "clean": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Latin-1 comment": lambda text: text.encode("latin-1"),
    "no last newline": lambda text: text.rstrip().encode(),
    "blanks and tabs": lambda text: text.replace("\n", " \t\n\n  ").replace(" a.sub", "\ta.sub").encode(),
    "case": lambda text: text.replace("JOB", "job").replace("CHILD", "Child").replace("queue", "QUEUE").encode(),
    "continued": lambda text: text.replace(" CHILD", " \\\n  CHILD").encode(),
}


@pytest.mark.parametrize("saved", SAVED)
def test_however_it_is_saved(write, saved):
    path = write({"x.dag": SAVED[saved](DAG), "sub/a.sub": SAVED[saved](SUBMIT)})
    a, b = task_graph(path).tasks.values()
    assert (a.cores, a.arguments, b.parents) == (4, ("1", "2"), ("A",))
    node = read_dag(path).nodes["A"]
    assert (node.retries, node.unless_exit, node.variables["y"].value) == (2, 3, '"\\')


def test_splices_includes_and_inline_descriptions(write, tmp_path):
    files = {
        "x.dag": "INCLUDE more\nSPLICE S s.spl DIR d\nPARENT A CHILD S\nPARENT S CHILD B\nMAXJOBS S+c 5\nFINAL F D\n",
        "more": "NODE A {\n executable = a\n} DIR e\nJOB B D\nSUBMIT-DESCRIPTION D @=end\nexecutable = d\n@end",
        "d/s.spl": 'JOB X x.sub DIR "f g"\nJOB Y x.sub\nJOB Z x.sub NOOP\nPARENT X CHILD Y\nCATEGORY X c\nMAXJOBS c 1',
    }
    tasks = task_graph(path := write(files)).tasks
    assert {name: (task.program, task.parents) for name, task in tasks.items()} == {
        "A": ("a", ()),
        "S+X": ("", ("A",)),
        "S+Y": ("", ("S+X",)),
        "S+Z": ("", ("A",)),
        "B": ("d", ("S+Y", "S+Z")),
        "F": ("d", ("B",)),
    }
    dag = read_dag(path)
    assert [dag.nodes[name].folder for name in ("A", "S+X")] == [tmp_path / "e", tmp_path / "d/f g"]
    assert dag.throttle(dag.nodes["S+X"])[1] == 5


def test_many_parents_of_many_children_take_little_room(write):
    parents, children = ([f"{letter}{n}" for n in range(300)] for letter in "pc")
    nodes = "".join(f"JOB {name} a.sub\n" for name in parents + children)
    dag = read_dag(write({"x.dag": f"{nodes}PARENT {' '.join(parents)} CHILD {' '.join(children)}"}))
    assert sum(len(node.parents) for node in dag.nodes.values()) == 600
    assert (dag.parents(dag.nodes["c7"]), dag.dependencies()) == (parents, 90_000)


def test_an_absent_file_is_a_problem_unless_an_earlier_step_can_write_it(write):
    nodes = f"JOB A a.sub\nJOB B {'b' * 200}\nJOB C c.sub\nSCRIPT PRE C p\nSUBDAG EXTERNAL D y.dag\nPARENT A CHILD B D"
    report = check_file(write({"x.dag": nodes, "y.dag": "JOB E e.sub"}))
    assert [text.split('"')[1] for text in report.problems] == ["A"]
    assert sorted(text.split('"')[1] for text in report.notes) == ["B", "C", "E"]


def test_paths_start_where_the_files_are(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"dags/near.dag": "JOB A a.sub", "dags/a.sub": SUBMIT, "dags/far.dag": "JOB A dags/a.sub"})
    assert [read_dag(f"dags/{name}.dag").folder for name in ("near", "far")] == [tmp_path / "dags", tmp_path]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("JOBS B a.sub", 'not a DAGMan keyword; did you mean "JOB"'),
        ("PROVISIONER P a.sub", "PROVISIONER is not supported"),
        ("SERVICE P a.sub", "SERVICE is not supported"),
        ("INCLUDE " + "x" * 5000, "there is no file"),
        ("REJECT", "must not run"),
        ("JOB A a.sub", '"A" is defined twice'),
        ("JOB B a.sub DIR", "expected JOB name submit-file"),
        ("JOB B {", 'no closing "}"'),
        ("JOB child a.sub", "reserved word"),
        ("PARENT A CHILD", "expected PARENT"),
        ("PARENT A CHILD AA", 'no node "AA"; did you mean "A"'),
        ("PARENT A CHILD F\nFINAL F a.sub", "cannot apply to the FINAL node"),
        ("RETRY A many", "must be a whole number"),
        ("RETRY S 1\nSPLICE S s.dag", "cannot apply to the splice"),
        ("VARS A x=1", 'expected name="value"'),
        ('VARS A universe="grid"', "universe .* is not supported"),
        ("SCRIPT POST A p $EXIT_CODES", "EXIT_CODES is not supported"),
        ("SPLICE S x.dag", "would contain itself"),
        ("INCLUDE x.dag", "would contain itself"),
        ("INCLUDE absent", "there is no file"),
        ("CONFIG c", "DAGMAN_NODE_JOB_FAILURE_TOLERANCE is not supported"),
        (b"JOB \xe9 a.sub", "save the file as UTF-8"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_refusals_name_the_line(write, line, message):
    text = b"JOB A a.sub\n" + (line if isinstance(line, bytes) else line.encode())
    others = {"a.sub": SUBMIT, "s.dag": "JOB A a.sub", "c": "\nDAGMAN_NODE_JOB_FAILURE_TOLERANCE = 2"}
    with pytest.raises(FormatError, match=f", line 2: .*{message}"):
        read_dag(write({"x.dag": text, **others}))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.dag": DAG.encode("utf-16")}, "x.dag: is not plain text"),
        ({"x.dag": "# nothing"}, "x.dag: has no nodes"),
        ({"x.dag": "JOB A a.sub", "a.sub": "executable = p"}, 'a.sub: has no "queue"'),
        ({"x.dag": "JOB A a.sub", "a.sub": "queue"}, 'a.sub: there is no "executable"'),
        ({"x.dag": "SUBDAG EXTERNAL A y.dag", "y.dag": "DATA B b"}, "y.dag, line 1: DATA is not supported"),
        ({"x.dag": "JOB A a.sub", "x.dag.rescue001": "DONE B"}, "rescue001, line 1: .* does not fit x.dag"),
        ({f"{n}.dag": f"SUBDAG EXTERNAL A {n + 1}.dag" for n in range(60)}, "nested more than 40 deep"),
    ],
)
def test_other_refusals(write, files, message):
    with pytest.raises(FormatError, match=message):
        read_dag(write(files))
