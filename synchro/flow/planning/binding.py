"""Turns an activity into the work that runs, once its implementation and its resource are chosen."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from synchro.flow.planning.needs import Way
from synchro.flow.planning.resources import Resource
from synchro.flow.policy import Task
from synchro.flow.work import Call, Process


def bound(task: Task, way: Way, resource: Resource, settings: Mapping[str, Any]) -> Process:
    """What the activity states itself stands over what the resource gives."""
    work = task.work
    if way.implementation and isinstance(work, Call):
        candidate = task.hints["operation"][way.implementation]
        chosen = {key: value for key, value in settings.items() if key in candidate.settings}
        invocation = replace(candidate.invocation, settings={**candidate.invocation.settings, **chosen})
        work = replace(work, function=invocation, cores=candidate.cores, ranks=candidate.ranks)
    options: dict[str, Any] = {"memory": math.ceil(way.needs.memory), "reservation": resource.reservation}
    if resource.start and not resource.local:
        options["start_time"] = resource.start.timestamp()
    options = {key: value for key, value in options.items() if value} | dict(work.options or {})
    return replace(
        work, env={"SYNCHRO_RESOURCE": resource.name, **resource.environment, **(work.env or {})}, options=options
    )
