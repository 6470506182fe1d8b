"""Chains backwards from the wanted results to the data at hand."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from synchro.flow.planning.operation import Goal, Operation, label
from synchro.flow.planning.values import PlanningError


@dataclass
class Composition:
    """`makers` has the operation for each goal that is not at hand; parents come first in `operations`.

    `alternatives` has, for an operation, others that give all that is used of it, from what the flow has by then.
    """

    operations: list[Operation]
    makers: dict[Goal, Operation]
    alternatives: dict[Operation, list[Operation]] = field(default_factory=dict)


def compose(
    wanted: Sequence[Goal], at_hand: Callable[[Goal], bool], makers_of: Callable[[Goal], Sequence[Operation]]
) -> Composition:
    """Takes for each goal the quickest chain, then the one of fewest operations, then the first declared.

    Goals are settled from the data forwards, cheapest first (Knuth's form of Dijkstra's algorithm). So an
    operation never rests on its own result, and a cycle that the data at hand breaks does no harm.
    """
    serves: dict[Operation, list[Goal]] = defaultdict(list)
    users: dict[Goal, list[Operation]] = {goal: [] for goal in wanted}
    settled: dict[Goal, tuple[float, int]] = {}  # the seconds of its longest chain, and its operations as bits
    goals = list(users)
    for goal in goals:
        if at_hand(goal):
            settled[goal] = (0, 0)
            continue
        for operation in makers_of(goal):
            if operation not in serves:
                for want in operation.wants:
                    if want not in users:
                        goals.append(want)
                    users.setdefault(want, []).append(operation)
            serves[operation].append(goal)

    operations = list(serves)
    numbers = {operation: number for number, operation in enumerate(operations)}
    lacking = {operation: sum(want not in settled for want in operation.wants) for operation in operations}
    queue: list[tuple[float, int, int, int]] = []

    def offer(operation: Operation) -> None:
        seconds, bits = 0.0, 1 << numbers[operation]
        for want in operation.wants:
            seconds, bits = max(seconds, settled[want][0]), bits | settled[want][1]
        heapq.heappush(queue, (seconds + operation.seconds, bits.bit_count(), numbers[operation], bits))

    for operation in operations:
        if not lacking[operation]:
            offer(operation)
    makers: dict[Goal, Operation] = {}
    order = []
    while queue:
        seconds, _, number, bits = heapq.heappop(queue)
        order.append(operations[number])
        for goal in serves[operations[number]]:
            if goal not in settled:
                settled[goal], makers[goal] = (seconds, bits), operations[number]
                for user in users[goal]:
                    lacking[user] -= 1
                    if not lacking[user]:
                        offer(user)

    if unmet := [goal for goal in wanted if goal not in settled]:
        raise PlanningError(_why_not(unmet[0], settled.__contains__, makers_of))
    used = 0
    for goal in wanted:
        used |= settled[goal][1]
    chosen = [operation for operation in order if used >> numbers[operation] & 1]
    needed = {*wanted, *(want for operation in chosen for want in operation.wants)}
    composition = Composition(chosen, {goal: maker for goal, maker in makers.items() if goal in needed})
    for operation in reversed(chosen):  # what its alternatives use becomes a duty of those upstream
        duties = [goal for goal in serves[operation] if composition.makers.get(goal) is operation]
        # Only what is there when the operation is ready may be used, so that an alternative never delays it.
        upstream = settled[duties[0]][1] & ~(1 << numbers[operation])
        composition.alternatives[operation] = [
            other
            for other in makers_of(duties[0])
            if not used >> numbers[other] & 1
            and set(duties) <= set(serves[other])
            and all(want in settled and not settled[want][1] & ~upstream for want in other.wants)
        ]
        for other in composition.alternatives[operation]:
            composition.makers |= {want: makers[want] for want in other.wants if want in makers}
    return composition


def _why_not(wanted: Goal, available: Callable[[Goal], bool], makers_of: Callable[[Goal], Sequence[Operation]]) -> str:
    """Names the inputs that nothing makes, nearest first, and a cycle if one is in the way."""
    needed_by: dict[Goal, Operation | None] = {wanted: None}
    goals, missing = [wanted], []
    for goal in goals:
        if not makers_of(goal):
            user = needed_by[goal]
            missing.append(label(goal) + (f' (for "{user.name}")' if user else ""))
        for operation in makers_of(goal):
            for want in operation.wants:
                if want not in needed_by and not available(want):
                    needed_by[want] = operation
                    goals.append(want)
    if missing:
        more = f" and {len(missing) - 6} more" if len(missing) > 6 else ""
        return f"cannot make {label(wanted)}: nothing gives or makes {', '.join(missing[:6])}{more}"
    # Every goal here has a maker, and every maker lacks one of them, so any walk comes back on itself.
    walk: dict[Goal, str] = {}
    goal = wanted
    while goal not in walk:
        operation = makers_of(goal)[0]
        following = next(want for want in operation.wants if not available(want))
        walk[goal], goal = f'"{operation.name}" needs {label(following)}', following
    cycle = list(walk.values())[list(walk).index(goal) :]
    story = ", for which ".join(cycle if len(cycle) <= 12 else [*cycle[:10], "...", cycle[-1]])
    return f"cannot make {label(wanted)}: the catalogue has a cycle. For {label(goal)}, {story}; give one of these"
