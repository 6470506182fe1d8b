"""Makes the net of a DAG.

A node is a small net of its own: start -> PRE script -> job -> POST script, with routes back for a retry. On that
way its token is a dict of what has happened in this try. The tokens that a finished node gives hold its name.
"""

import itertools
import random
from collections.abc import Sequence
from typing import Any

from synchro.flow.formats.dagman import running
from synchro.flow.formats.dagman.dag import Dag, Node
from synchro.flow.formats.dagman.jobs import jobs
from synchro.flow.formats.dagman.reading import read
from synchro.flow.formats.dagman.reports import Reports
from synchro.flow.formats.source import FormatError
from synchro.flow.net import Binding, Net, Transition
from synchro.flow.work import Cases, Outcome, Sleep, Work

# The places of the whole DAG. A node's name has no blank, and its own places are "name: part".
_DONE, _FAILED, _REMOVED = "done nodes", "failed nodes", "removed nodes"
_ABORTING, _ABORTED = "abort asked", "abort status"
_NEW, _OPEN, _CLOSED = "DAG new", "DAG open", "DAG closed"

# Users name files by $(Cluster), so a later run should not repeat it; they seed with it too, so it fits 31 bits.
_clusters = itertools.count(random.SystemRandom().randrange(10**8, 10**9))

_Route = tuple[str, Any]


def build(dag: Dag, depth: int = 0) -> Net:
    return _Whole(dag, depth).net


class _Whole:
    def __init__(self, dag: Dag, depth: int) -> None:
        self.dag, self.depth, self.reports = dag, depth, Reports(dag)
        self.final = next((node for node in dag.nodes.values() if node.kind == "FINAL"), None)
        self.unless = [_ABORTED] if any(node.abort_on is not None for node in dag.nodes.values()) else []
        self.gated = {node.category or "" for node in dag.nodes.values() if node.kind == "SUBDAG"} & set(dag.limits)
        """The categories that a place limits, since the limit of a Command cannot count sub-DAGs."""
        places: dict[str, Sequence[Any]] = {_NEW: [None], _OPEN: (), _DONE: (), _FAILED: (), _REMOVED: (), _ABORTED: ()}
        places |= {f"category {name}": [None] * min(dag.limits[name], len(dag.nodes)) for name in sorted(self.gated)}
        self.net = net = Net(dag.path.stem, places, ends=set(places) - {_NEW, _OPEN}, verdict=self.verdict)
        net.rearm = [_NEW, _OPEN, _CLOSED, _FAILED, _REMOVED, _ABORTING, _ABORTED]
        net.add(Transition("begin DAG", [_NEW], {"done": [_OPEN]}, route=self.begin))
        waiting: dict[str, list[str]] = {name: [] for name in dag.nodes}
        for node in dag.nodes.values():
            for parent in node.parents:
                waiting[parent].append(f"{node.name}: {'waits' if len(node.parents) > 1 else 'ready'}")
        for node in dag.nodes.values():
            self.add(node, waiting[node.name])
        if self.unless:
            working = [each.name for each in net.transitions.values() if each.action and each.unless]
            net.add(Transition("abort DAG", [_ABORTING], cancels=working))
        final = [f"{self.final.name}: ready"] if self.final else []
        net.add(Transition("close DAG", [_OPEN], {"done": [_CLOSED, *final]}, route=self.close, last=True))
        net.add(Transition("end DAG", [_CLOSED], route=self.end, last=True))
        net.rearm = [place for place in net.rearm if place in net.places]

    def add(self, node: Node, onward: list[str]) -> None:
        ready = f"{node.name}: ready"
        if node.kind == "JOIN":
            self.net.add(Transition(node.name, [f"{node.name}: waits"] * len(node.parents), {"done": onward}))
            return
        if len(node.parents) > 1:
            self.net.add(
                Transition(f"{node.name}: join", [f"{node.name}: waits"] * len(node.parents), {"done": [ready]})
            )
        elif not node.parents and node.kind != "FINAL":
            self.net.places[ready] = (None,)
        _Part(self, node).add(onward)

    def facts(self, binding: Binding) -> dict[str, int]:
        failed, aborted = len(binding.tokens(_FAILED)), binding.tokens(_ABORTED)
        status = (3 if self.dag.nodes[aborted[0]].abort_status else 0) if aborted else 2 if failed else 0
        return {"dag_status": status, "failed_count": failed}

    def verdict(self, binding: Binding) -> int:
        if self.final:
            return 0 if binding.tokens(f"{self.final.name}: done") else 1
        if aborted := binding.tokens(_ABORTED):
            return self.dag.nodes[aborted[0]].abort_status
        return 1 if binding.tokens(_FAILED) or binding.tokens(_REMOVED) else 0

    def finished(self, binding: Binding) -> tuple[list[str], list[str]]:
        """The nodes that have succeeded, and those that have not."""
        done = [*binding.tokens(_DONE), *(binding.tokens(f"{self.final.name}: done") if self.final else ())]
        return done, [*binding.tokens(_FAILED), *binding.tokens(_REMOVED)]

    def begin(self, binding: Binding, _: Outcome) -> _Route:
        self.reports.begin(next(_clusters))
        return "done", None

    def close(self, binding: Binding, _: Outcome) -> _Route:
        if self.final:
            self.reports.status(*self.finished(binding))
        return "done", None

    def end(self, binding: Binding, _: Outcome) -> _Route:
        self.reports.end(*self.finished(binding), self.verdict(binding))
        return "done", None


class _Part:
    """The transitions of one node. Their methods are the actions and routes."""

    __slots__ = ("node", "whole")

    def __init__(self, whole: _Whole, node: Node) -> None:
        self.whole, self.node = whole, node

    def add(self, onward: list[str]) -> None:
        whole, node, net = self.whole, self.node, self.whole.net
        parts = ("ready", "before", "queued", "after", "failed", "done")
        ready, before, queued, after, failed, done = (f"{node.name}: {part}" for part in parts)
        final, success = node.kind == "FINAL", (_DONE, *onward)
        ends: dict[str, Sequence[str]] = {"done": (done,) if final else success, "failed": (failed, _FAILED)}
        net.failures[failed] = ready
        if final:
            # A resume runs it again at the end, not at once.
            net.failures[failed] = done
            net.places[done] = ()
            net.rearm += [done, failed]
            net.ends.add(done)
        if node.retries:
            ends["retry"] = (ready,)
        if node.abort_on is not None:
            ends["abort"] = (*(ends["failed"] if node.abort_on else success), _ABORTING, _ABORTED)
        removed = {"removed": (failed, _REMOVED)}
        unless = () if final else whole.unless
        gate = [f"category {node.category}"] if node.category in whole.gated else []
        signature = repr((node.source, node.noop, node.done, {name: each[1:] for name, each in node.variables.items()}))

        def add(part: str, takes: list[str], routes: dict[str, Any], action: Any, route: Any, **more: Any) -> None:
            name, activity = f"{node.name}: {part}", node.name if action else None
            net.add(Transition(name, takes, routes, action, route, unless=unless, activity=activity, **more))

        first = {"go": (before if node.pre else queued,)}
        # Always there, since a rescue file that appears before a resume must not change the net.
        add("start", [ready], first | {"done": ends["done"]}, None, self.started)
        for part, script, place in (("PRE", node.pre, before), ("POST", node.post, after)):
            if script:
                routes = ends | removed
                if part == "PRE":
                    routes["go"] = (queued,)
                    if node.post and whole.dag.always_run_post:
                        routes["after"] = (after,)
                if script.defer:
                    routes["defer"] = (deferred := f"{node.name}: {part} deferred",)
                    back = {"done": (place,)} | removed
                    add(f"{part} delay", [deferred], back, Sleep(script.defer[1]), self.delayed)
                action, route = (self.pre, self.pre_ended) if part == "PRE" else (self.post, self.post_ended)
                add(part, [place], routes, action, route, signature=repr(script[1:]))
        routes = ({"after": (after,)} if node.post else ends) | removed | {"again": (queued,)}
        if gate:
            routes = {label: (*places, *gate) for label, places in routes.items()}
        add("job", [queued, *gate], routes, self.job, self.job_ended, signature=signature)

    def started(self, binding: Binding, _: Outcome) -> _Route:
        node, token = self.node, binding.taken[0]
        if node.done or node.name in self.whole.dag.rescued:
            return "done", node.name
        state = token if isinstance(token, dict) else {"retry": 0}
        return "go", state if node.pre else self.submitted(binding, state)

    def submitted(self, binding: Binding, state: dict[str, Any]) -> dict[str, Any]:
        """Reads the description as late as DAGMan does. The token keeps the jobs, so a resume finds the same ones."""
        state = {**state, "cluster": next(_clusters)}
        if self.node.kind != "SUBDAG" and not self.node.noop:
            facts = self.whole.facts(binding) | {"cluster": state["cluster"], "retry": state["retry"]}
            try:
                state["jobs"] = list(jobs(self.whole.dag, self.node, facts))
            except FormatError as error:
                state["error"] = str(error)
        self.event("SUBMIT_FAILURE" if "error" in state else "SUBMIT", f"{state['cluster']}.0", state)
        return state

    def job(self, binding: Binding) -> Work | None:
        node, dag, state = self.node, self.whole.dag, binding.taken[0]
        if "error" in state:
            raise FormatError(state["error"])
        if node.noop:
            return None
        if node.kind == "SUBDAG":
            inner = read(node.folder / node.source, node.folder, self.whole.depth + 1)
            inner.environment = dag.environment | inner.environment
            for each in inner.nodes.values():
                each.priority += node.priority
            return Cases(build(inner, self.whole.depth + 1), labels=[""])
        if len(state["jobs"]) > 1:
            return running.cluster_work(dag, node, state["jobs"])
        return running.job_work(dag, node, state["jobs"][0], binding)

    def job_ended(self, binding: Binding, outcome: Outcome) -> _Route:
        state = binding.taken[0]
        if outcome.cancelled:
            return "removed", self.node.name
        queued, starts = state.get("jobs", ()), state.get("starts", 1)
        status: int | None = outcome.status or (0 if outcome.ok else running.NOT_SUBMITTED)
        if len(queued) == 1 and (status := running.job_status(queued[0], outcome, starts, binding)) is None:
            return "again", {**state, "starts": starts + 1}
        self.event("JOB_FAILURE" if status else "JOB_SUCCESS", status, state)
        if not self.node.post:
            return self.ended(binding, status or 0)
        kept = {key: state[key] for key in ("retry", "cluster", "pre") if key in state}
        return "after", kept | {"status": status, "count": len(queued) or 1}

    def macros(self, binding: Binding) -> dict[str, object]:
        node, state = self.node, binding.taken[0]
        known: dict[str, object] = {
            **self.whole.facts(binding),
            "job": node.name,
            "node": node.name,
            "retry": state["retry"],
            "max_retries": node.retries,
            "done_count": len(binding.tokens(_DONE)),
            "node_count": self.whole.reports.count,
        }
        if "status" in state:
            cluster, count = state.get("cluster", -1), state.get("count", 0)
            known |= {"return": state["status"], "success": not state["status"], "job_count": count}
            known |= {
                "jobid": f"{cluster}.{count - 1}",
                "clusterid": cluster,
                "pre_script_return": state.get("pre", -1),
            }
        return {f"${name.upper()}": value for name, value in known.items()}

    def pre(self, binding: Binding) -> Work:
        assert self.node.pre
        return running.script_work(self.whole.dag, self.node, self.node.pre, self.macros(binding))

    def post(self, binding: Binding) -> Work:
        assert self.node.post
        return running.script_work(self.whole.dag, self.node, self.node.post, self.macros(binding))

    def pre_ended(self, binding: Binding, outcome: Outcome) -> _Route:
        node, state = self.node, binding.taken[0]
        if not isinstance(status := self.script_ended("PRE", binding, outcome), int):
            return status
        if status == node.pre_skip:
            return self.ended(binding, 0, aborts=False)
        if not status:
            return "go", self.submitted(binding, {**state, "pre": 0})
        if node.post and self.whole.dag.always_run_post and status != node.abort_on:
            return "after", {**state, "pre": status, "status": running.SKIPPED}
        return self.ended(binding, status)

    def post_ended(self, binding: Binding, outcome: Outcome) -> _Route:
        status = self.script_ended("POST", binding, outcome)
        return self.ended(binding, status) if isinstance(status, int) else status

    def script_ended(self, part: str, binding: Binding, outcome: Outcome) -> int | _Route:
        """The exit status, or the route if the script has not really ended."""
        script, state = getattr(self.node, part.lower()), binding.taken[0]
        if outcome.cancelled:
            return "removed", self.node.name
        status = running.script_status(self.node, script, outcome, binding)
        if script.defer and status == script.defer[0]:
            return "defer", state
        self.event(f"{part}_SCRIPT_{'FAILURE' if status else 'SUCCESS'}", "-", state)
        return status

    def delayed(self, binding: Binding, outcome: Outcome) -> _Route:
        return ("removed", self.node.name) if outcome.cancelled else ("done", binding.taken[0])

    def ended(self, binding: Binding, status: int, aborts: bool = True) -> _Route:
        """The last part of this try has ended with `status`."""
        node, retry = self.node, binding.taken[0]["retry"]
        if aborts and status == node.abort_on:
            return "abort", node.name
        if status and retry < node.retries and status != node.unless_exit:
            return "retry", {"retry": retry + 1}
        if self.whole.reports.status_is_due:
            done, failed = self.whole.finished(binding)
            (failed if status else done).append(node.name)
            self.whole.reports.status(done, failed)
        return "failed" if status else "done", node.name

    def event(self, name: str, detail: object, state: dict[str, Any]) -> None:
        self.whole.reports.event(self.node, name, detail, state["retry"])
