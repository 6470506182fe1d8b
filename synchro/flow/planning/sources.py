"""The steps of the files that `synchro flow plan` takes."""

from collections.abc import Sequence
from os.path import basename

from synchro.flow import formats, loading
from synchro.flow.formats.tasks import TaskGraph
from synchro.flow.planning.history import kind_of
from synchro.flow.planning.matching import Step
from synchro.flow.planning.needs import Needs, Way
from synchro.flow.planning.outline import Outline
from synchro.flow.planning.values import PlanningError

MAX_STEPS = 250_000


def steps_of_file(path: str, arguments: Sequence[str] = ()) -> tuple[list[Step], list[str]]:
    """With the activities that are open-ended."""
    if (kind := formats.kind_of(path)) == "pnml":
        raise PlanningError(f"{path} is a Petri net, with no fixed tasks to plan; `synchro flow check` examines it")
    if kind != "python":
        return _steps_of_graph(formats.task_graph(path)), []
    outline = Outline(loading.load(path, arguments).net, MAX_STEPS)
    if outline.abridged:
        raise PlanningError(f"{path} has over {MAX_STEPS:,} activities; it can be run, but no plan can be shown")
    outline.check_groups()
    return list(outline.steps.values()), list(outline.open_ended)


def _steps_of_graph(graph: TaskGraph) -> list[Step]:
    steps = []
    for name, task in graph.tasks.items():
        needs, traced = Needs(seconds=task.runtime), task.runtime is not None
        way = Way(kind_of(graph.name, name), basename(task.program), task.cores, needs, traced=traced)
        steps.append(Step(name, (way,), dict(graph.handed_to(task))))
    return steps
