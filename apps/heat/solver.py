"""Steps the plate until a predicate says that it has converged, or that time is running out."""

import json
import math
import sys
from argparse import Namespace
from typing import Any

import synchro
from synchro.apps.heat import files
from synchro.apps.heat.strip import Strip
from synchro.predicates import converged, time_budget
from synchro.storage import StorageError

CHECKPOINTED = 75
REMEMBER_EVERY = 256


def solve(options: Namespace) -> str | None:
    """Collective over the world. Gives every rank the reason, if a file could not be used."""
    predicates = [converged("change", options.tolerance)]
    if options.checkpoint:
        predicates.append(time_budget(options.time_limit, options.margin))
    os_signals = {"SIGTERM": "checkpoint"} if options.checkpoint else None
    app = synchro.App({"change": math.inf, "step": 0}, predicates, name="heat", os_signals=os_signals)

    def main(comm: Any) -> str | None:
        try:
            _work(app, Strip(comm, options.rows, options.columns), options)
        except StorageError as error:
            return str(error)
        return None

    return app.share(app.run(main))


def _work(app: synchro.App, strip: Strip, options: Namespace) -> None:
    for path in filter(None, (options.checkpoint, options.output)):
        files.check_writable(strip, path)
    if options.checkpoint:
        files.resume(strip, options.checkpoint)
    first = strip.step
    met = _advance(app, strip, options)
    status = "converged" if met else "step_limit" if strip.step >= options.max_steps else "checkpointed"
    if options.checkpoint:
        files.save(strip, options.checkpoint)
    if options.output and status != "checkpointed":
        files.export(strip, options.output)
    if strip.comm.rank == 0:
        result = {"status": status, "step": strip.step, "first_step": first, "converged_at": met}
        print(json.dumps(result) if options.json else _sentence(status, strip.step))
    if status == "checkpointed":
        sys.exit(CHECKPOINTED)


def _advance(app: synchro.App, strip: Strip, options: Namespace) -> int | None:
    """Gives the step at which the plate has converged, if it has, and leaves the plate at that step.

    No rank waits for the verdict on a step, so all go some way past it. Going back makes the answer the
    same for any timing, number of ranks and checkpoints.
    """

    def steady() -> bool:  # the largest change never grows, so this holds from the first such step on
        return bool(max(strip.comm.allgather(change)) < options.tolerance)

    first, change, signals = strip.step, math.inf, dict[str, Any]()
    while not signals and strip.step < options.max_steps:
        if (strip.step - first) % REMEMBER_EVERY == 0 and not steady():
            strip.remember()
        change = strip.advance()
        app.report(change=change, step=strip.step)
        signals = app.safepoint("stop", "checkpoint")
    if not signals.get("stop") and not steady():
        return None
    strip.rewind(first + (signals.get("stop") or app.wait("stop")))
    return strip.step


def _sentence(status: str, step: int) -> str:
    return {
        "converged": f"converged at step {step}",
        "step_limit": f"reached the limit at step {step}",
        "checkpointed": f"checkpointed at step {step}; run the same command again to go on",
    }[status]
