"""WfFormat traces: the published instances, and damaged ones."""

import json

import pytest

from synchro.flow.formats import wfformat
from synchro.flow.formats.source import FormatError


def test_published_traces(answers):
    for path, row in answers("wfformat").items():
        graph = wfformat.read(path)
        tasks, level, end = graph.tasks.values(), {}, {}
        for task in tasks:
            level[task.name] = 1 + max((level[parent] for parent in task.parents), default=0)
            end[task.name] = task.runtime + max((end[parent] for parent in task.parents), default=0)
        found = {
            "tasks": len(tasks),
            "edges": sum(len(task.parents) for task in tasks),
            "roots": sum(not task.parents for task in tasks),
            "sinks": len(tasks) - len({parent for task in tasks for parent in task.parents}),
            "levels": max(level.values()),
            "sum_runtime_s": sum(task.runtime for task in tasks),
            "critical_path_s": max(end.values()),
            "recorded_makespan_s": graph.makespan,
        }
        assert found == pytest.approx({key: float(row[key]) for key in found}, abs=1e-3), row["file"]


@pytest.mark.parametrize(
    ("trace", "version"),
    [
        ("montage-chameleon-2mass-005d-001", "1.4"),
        ("epigenomics-chameleon-hep-1seq-100k-001", "1.3"),
        ("1000genome-chameleon-2ch-100k-001", "1.2"),
        ("seismology-chameleon-100p-001", "1.0"),
    ],
)
def test_older_versions_give_the_same_tasks(shared, trace, version):
    def facts(name):
        tasks = wfformat.read(shared / "wfformat" / name).tasks.values()
        return {t.name: (set(t.parents), t.runtime, t.cores, t.inputs, t.outputs, t.arguments) for t in tasks}

    assert facts(f"older/{trace}.v{version}.json") == facts(f"{trace}.json")


SMALL = {
    "workflow": {
        "specification": {
            "tasks": [{"id": "b", "inputFiles": ["x"]}, {"id": "a", "children": ["b"], "outputFiles": ["x"]}],
            "files": [{"id": "x", "sizeInBytes": 12}],
        },
        "execution": {"tasks": [{"id": "a", "runtimeInSeconds": 2, "coreCount": 1.5}]},
    }
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_small_trace_however_it_is_saved(tmp_path, encoding):
    (tmp_path / "t.json").write_text(json.dumps(SMALL, indent="\t"), encoding=encoding, newline="\r\n")
    a, b = wfformat.read(tmp_path / "t.json").tasks.values()
    assert (a.runtime, a.cores, a.outputs) == (2, 2, {"x": 12})
    assert (b.runtime, b.parents, b.inputs) == (None, ("a",), {"x": 12})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["b"]', '["bb"]', 'task "a" names the unknown task "bb"; did you mean "b"'),
        ('["b"]', '["a"]', 'cycle: "a" -> "a"'),
        ('["b"]', '"b"', '"children" of task "a" must be a list'),
        ('"id": "b"', '"id": "a"', 'task "a" is defined twice'),
        ('"id": "b"', '"name": "b"', 'task 1 of .* has no "id"'),
        (": 2,", ": -2,", '"runtimeInSeconds" of task "a" must be a number'),
        (": 2,", ": NaN,", "must be a number"),
        (": 2,", ": 2,,", "line 1: is not valid JSON"),
        (": 2,", ": " + "[" * 100_000, "is not valid JSON"),
        ('{"workflow"', '{"schemaVersion": "2.0", "workflow"', 'schema version "2.0"'),
        ("workflow", "other", "is not a WfFormat trace"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(tmp_path, old, new, message):
    (tmp_path / "t.json").write_text(json.dumps(SMALL).replace(old, new))
    with pytest.raises(FormatError, match=f"t.json.*{message}"):
        wfformat.read(tmp_path / "t.json")
