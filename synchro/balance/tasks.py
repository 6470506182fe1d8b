"""`map`, and a pool whose tasks add tasks."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import synchro
from synchro import HubError
from synchro.balance.across.partner import is_served, relays
from synchro.balance.across.tasks import TOPIC, TaskPartner
from synchro.balance.balancer import Balancer
from synchro.balance.failures import Failure
from synchro.balance.lists import Load, Numbered, Split, Tasks
from synchro.balance.phases import FIELDS, steering
from synchro.balance.policy import Policy, feed_idle

if TYPE_CHECKING:
    from synchro import App

Task = TypeVar("Task")
Result = TypeVar("Result")


def map(
    function: Callable[[Task], Result],
    items: Iterable[Task] | None,
    *,
    app: "App | None" = None,
    across: bool = False,
    fingerprint: Any = None,
    load: Load | None = None,
    policy: Policy = feed_idle,
    split: Split | None = None,
) -> list[Result] | None:
    """Collective. Rank 0 gets `function(item)` for each of its `items`, in order; other ranks get None.

    app          the running App, when its workers call this
    across       share the items with the other programs of the hub, which make the same call
    fingerprint  plain data that those programs compare, in place of the function and all that it can reach
    load         `load(waiting)` measures a rank's waiting items; by default their number
    policy       a predicate that judges imbalance, and signals "give" to a giver with the taker as the data
    split        `split(waiting)` gives the positions of the items to hand over; by default the second half

    If a task raises, the others stop, and every rank raises that exception, from a TaskError.
    """
    return _run(Numbered(function, load, split), items, app, policy, across, fingerprint)


def pool(
    function: Callable[[Task, Callable[[Task], None]], Result | None],
    tasks: Iterable[Task] | None,
    *,
    app: "App | None" = None,
    across: bool = False,
    fingerprint: Any = None,
    load: Load | None = None,
    policy: Policy = feed_idle,
    split: Split | None = None,
) -> list[Result] | None:
    """Like `map`, but calls `function(task, add)`, where `add(task)` adds a task.

    Rank 0 gets the results that are not None, in no particular order. A rank runs its newest task first.
    """
    return _run(Tasks(function, load, split), tasks, app, policy, across, fingerprint)


def _run(
    work: Tasks, tasks: Iterable[Any] | None, outer: "App | None", policy: Policy, across: bool, fingerprint: Any
) -> list[Any] | None:
    app = synchro.App(
        FIELDS, [*steering(policy, outer is not None), *(relays(TOPIC) if across else ())], name="balance"
    )
    results: list[list[Any]] = []

    def main(comm: Any) -> Failure | HubError | None:
        failures: list[Failure] = []

        def failed(task: Any, error: Exception) -> None:
            failures.append(Failure.of(task, error, comm.rank))
            balancer.pause()

        work.failed = failed
        if comm.rank == 0 and tasks is None:
            raise TypeError("rank 0 must give the tasks; only the other ranks may give None")
        given = list(tasks) if comm.rank == 0 and tasks is not None else []
        shared = across and is_served(app, TOPIC)
        work.start([] if shared else given)
        balancer, outcome = Balancer(app, comm, work), None
        if shared:
            outcome = TaskPartner(app, comm, balancer, work, given, failures).share(fingerprint)
        else:
            balancer.run()
        everyones: list[Failure] = comm.allreduce(failures)
        if everyones:
            return everyones[0]
        if isinstance(outcome, HubError):
            return outcome
        outcome = outcome if shared else _gather(comm, work)
        if outcome is not None and comm.rank == 0:
            results.append(outcome)
        return None

    trouble = app.run(main, inside=outer)
    trouble = trouble if outer else app.share(trouble)
    if isinstance(trouble, Failure):
        trouble.raise_here()
    if trouble:
        raise trouble
    return results[0] if results else None


def _gather(comm: Any, work: Tasks) -> list[Any] | None:
    from mpi4py.util import pkl5  # it has no limit of 2 GiB; and its import starts MPI, which a hub must not

    parts = pkl5.Intracomm(comm).gather(None if comm.rank == 0 else work.outcome())
    return None if parts is None else work.combine([work.outcome(), *parts[1:]])
