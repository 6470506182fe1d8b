"""Makes the transitions of one node of a DAG.

A node is a small net of its own: PRE script -> job -> POST script, with routes back for a retry. On that
way its token is a dict of what has happened in this try. A node starts by reading the places "parent: done", which
keep their tokens, so a node that an edit adds before a resume finds them too.
"""

import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from synchro.flow.formats.dagman import running
from synchro.flow.formats.dagman.cluster import Cluster
from synchro.flow.formats.dagman.dag import Node, Script
from synchro.flow.formats.dagman.jobs import Job
from synchro.flow.net import Binding, Route, Transition
from synchro.flow.work import Cases, Outcome, Sleep, Work

if TYPE_CHECKING:
    from synchro.flow.formats.dagman.nets import Whole

# Places of the whole DAG. A node's name has no blank, and its own places are "name: part".
FAILED_NODES, ABORTING, ABORTER = "failed nodes", "abort asked", "aborting node"

# Users name files by $(Cluster), so a later run should not repeat it; they seed with it too, so it fits 31 bits.
clusters = itertools.count(10**8 + int.from_bytes(os.urandom(8)) % (9 * 10**8))


@cache
def _hints(source: str) -> dict[str, str]:
    return {"kind": os.path.basename(source)}


@dataclass(slots=True)
class _Submission:
    """What the action `job` leaves for its route. After a crash the action is called again."""

    state: dict[str, Any]
    job: Job | None = None
    size: int = 1
    postponed: bool = False


def _state(binding: Binding) -> dict[str, Any]:
    return binding.taken[0] if isinstance(binding.taken[0], dict) else {"retry": 0}


class Part:
    """The transitions of one node. Their methods are the actions and routes."""

    __slots__ = ("node", "submission", "whole")

    def __init__(self, whole: "Whole", node: Node) -> None:
        self.whole, self.node = whole, node
        self.submission: _Submission | None = None

    def add(self) -> None:
        whole, node, net = self.whole, self.node, self.whole.net
        ready, after, failed, done = (f"{node.name}: {part}" for part in ("ready", "after", "failed", "done"))
        queued = f"{node.name}: queued" if node.pre else ready
        final, parents = node.kind == "FINAL", [f"{parent}: done" for parent in node.parents]
        net.places[ready] = () if final else (None,)
        net.ends.add(done)
        if node.kind == "JOIN":
            net.add(Transition(node.name, (ready,), {"done": (done,)}, reads=parents, activity=node.name))
            return
        ends: dict[str, Sequence[str]] = {"done": (done,), "failed": (failed, FAILED_NODES)}
        net.failures[failed] = ready
        if final:  # a resume runs it again at the end, not at once
            net.failures[failed] = failed
            net.rearm += [done, failed]
        if node.retries:
            ends["retry"] = (ready,)
        if node.abort_on is not None:
            ends["abort"] = (*ends["failed" if node.abort_on else "done"], ABORTING, ABORTER)
        removed = {"removed": (failed,)}
        unless = () if final else whole.unless
        gate = [f"category {node.category}"] if node.category in whole.gated else []

        def add(part: str, takes: Sequence[str], routes: dict[str, Any], action: Any, route: Any, **more: Any) -> None:
            name, reads = f"{node.name}: {part}", parents if parents and takes[0] == ready else ()
            net.add(Transition(name, takes, routes, action, route, reads, unless, activity=node.name, **more))

        for part, script, place in (("PRE", node.pre, ready), ("POST", node.post, after)):
            if script:
                routes = ends | removed
                if part == "PRE":
                    routes["go"] = (queued,)
                    if node.post and whole.dag.always_run_post:
                        routes["after"] = (after,)
                if script.defer:
                    routes["defer"] = (deferred := f"{node.name}: {part} deferred",)
                    back = {"done": (place,)} | removed
                    add(f"{part} delay", (deferred,), back, Sleep(script.defer[1]), self.delayed)
                action, route = (self.pre, self.pre_ended) if part == "PRE" else (self.post, self.post_ended)
                add(part, (place,), routes, action, route, signature=repr(script[1:]))
        routes = ({"after": (after,), "done": (done,)} if node.post else ends) | removed | {"again": (queued,)}
        if gate:
            routes = {label: (*places, *gate) for label, places in routes.items()}
        hints = None if node.noop or node.kind == "SUBDAG" else _hints(node.source)
        add("job", (queued, *gate), routes, self.job, self.job_ended, signature=node.signature(), hints=hints)

    @property
    def skipped(self) -> bool:
        """The first step looks at this, since a rescue file that appears before a resume must not change the net."""
        return self.node.done or self.node.name in self.whole.dag.rescued

    def job(self, binding: Binding) -> Work | None:
        """Reads the description as late as DAGMan does, and again on a resume, so that a correction counts."""
        node, dag, state = self.node, self.whole.dag, _state(binding)
        if self.skipped:
            return None
        if fresh := "cluster" not in state:
            state = state | self.whole.facts(binding) | {"cluster": next(clusters), "submit_time": int(time.time())}
            self.event("SUBMIT", f"{state['cluster']}.0", state)
        self.submission = submission = _Submission(state)
        if node.noop:
            return None
        if node.kind == "SUBDAG":
            return Cases(self.whole.sub_dag(node), labels=[""], resumes=True)
        cluster = Cluster(dag, node, state, state.get("lists", ()))
        submission.size, first = cluster.size, cluster.samples()[0]
        work = running.job_work(dag, node, first, binding) if cluster.size == 1 else None
        # A resume must find the same work. So if that depends on the number, or on lists that the jobs may change,
        # these go into the token first, by a firing that does nothing.
        if fresh and (not work or cluster.lists or str(cluster.number) in repr(work)):
            state["lists"], submission.postponed = cluster.lists, True
            return None
        submission.job = first if work else None
        return work or running.cluster_work(dag, node, cluster)

    def job_ended(self, binding: Binding, outcome: Outcome) -> Route:
        submission, self.submission = self.submission, None
        if outcome.cancelled:
            return "removed", None
        if not submission:
            return self.done()
        state, job = submission.state, submission.job
        if submission.postponed:
            return "again", state
        starts = state.get("starts", 1)
        status: int | None = outcome.status or (0 if outcome.ok else running.NOT_SUBMITTED)
        if job and (status := running.job_status(self.node, job, outcome, starts, binding)) is None:
            return "again", state | {"starts": starts + 1}
        self.event("JOB_FAILURE" if status else "JOB_SUCCESS", status, state)
        if not self.node.post:
            return self.ended(binding, status or 0)
        kept = {key: state[key] for key in ("retry", "cluster", "pre") if key in state}
        return "after", kept | {"status": status, "count": submission.size, "error": outcome.error}

    def script(self, script: Script | None, binding: Binding) -> Work:
        assert script
        node, state = self.node, _state(binding)
        known: dict[str, object] = {
            **self.whole.facts(binding),
            "job": node.name,
            "node": node.name,
            "retry": state["retry"],
            "max_retries": node.retries,
            "node_count": len(self.whole.reports.nodes),
        }
        if "$DONE_COUNT" in map(str.upper, script.words):
            known["done_count"] = self.whole.count_done(binding)
        if "status" in state:
            cluster, count = state.get("cluster", -1), state.get("count", 0)
            known |= {"return": state["status"], "success": not state["status"], "job_count": count}
            known |= {
                "jobid": f"{cluster}.{count - 1}",
                "clusterid": cluster,
                "pre_script_return": state.get("pre", -1),
            }
        macros = {f"${name.upper()}": value for name, value in known.items()}
        return running.script_work(self.whole.dag, node, script, macros)

    def pre(self, binding: Binding) -> Work | None:
        return None if self.skipped else self.script(self.node.pre, binding)

    def post(self, binding: Binding) -> Work:
        return self.script(self.node.post, binding)

    def pre_ended(self, binding: Binding, outcome: Outcome) -> Route:
        node, state = self.node, _state(binding)
        if self.skipped:
            return self.done()
        if not isinstance(status := self.script_ended("PRE", binding, outcome), int):
            return status
        if status == node.pre_skip:
            return self.ended(binding, 0, aborts=False)
        if not status:
            return "go", {**state, "pre": 0}
        if node.post and self.whole.dag.always_run_post and status != node.abort_on:
            return "after", {**state, "pre": status, "status": running.SKIPPED}
        return self.ended(binding, status)

    def post_ended(self, binding: Binding, outcome: Outcome) -> Route:
        status = self.script_ended("POST", binding, outcome)
        return self.ended(binding, status) if isinstance(status, int) else status

    def script_ended(self, part: str, binding: Binding, outcome: Outcome) -> int | Route:
        """The exit status, or the route if the script has not really ended."""
        script, state = getattr(self.node, part.lower()), _state(binding)
        if outcome.cancelled:
            return "removed", None
        status = running.script_status(self.node, script, outcome, binding)
        if script.defer and status == script.defer[0]:
            return "defer", state
        if status:
            cause = f", after its job: {state['error']}" if state.get("error") else ""
            outcome.error = f"its {part} script: {outcome.error}{cause}"
        self.event(f"{part}_SCRIPT_{'FAILURE' if status else 'SUCCESS'}", "-", state)
        return status

    def delayed(self, binding: Binding, outcome: Outcome) -> Route:
        return ("removed", None) if outcome.cancelled else ("done", binding.taken[0])

    def ended(self, binding: Binding, status: int, aborts: bool = True) -> Route:
        """The last part of this try has ended with `status`."""
        node, retry = self.node, _state(binding)["retry"]
        if aborts and status == node.abort_on:
            if not status:
                self.whole.note_done(node)
            return "abort", node.abort_status
        if status and retry < node.retries and status != node.unless_exit:
            return "retry", {"retry": retry + 1}
        if self.whole.reports.status_is_due:
            done, failed = self.whole.nodes(binding, "done"), self.whole.nodes(binding, "failed")
            (failed if status else done).append(node.name)
            self.whole.reports.status(done, failed)
        return ("failed", None) if status else self.done()

    def done(self) -> Route:
        self.whole.note_done(self.node)
        return "done", None

    def event(self, name: str, detail: object, state: dict[str, Any]) -> None:
        self.whole.reports.event(self.node, name, detail, state["retry"])
