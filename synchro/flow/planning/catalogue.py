"""The operations that are known, and the flows that can be made of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from synchro.core.errors import suggest
from synchro.flow.planning.abstract import Abstraction, Candidate, Invocation
from synchro.flow.planning.composing import compose
from synchro.flow.planning.needs import Needs
from synchro.flow.planning.operation import Goal, Operation, label
from synchro.flow.planning.values import PlanningError
from synchro.flow.refs import Ref

if TYPE_CHECKING:
    from synchro.flow.builder import Flow


class Catalogue:
    def __init__(self) -> None:
        self.operations: dict[str, Operation] = {}
        self._makers: dict[Goal, list[Operation]] = defaultdict(list)

    def operation(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        requires: Iterable[str] = (),
        effects: Iterable[str] = (),
        cores: int = 1,
        ranks: int | None = None,
        **needs: Any,
    ) -> Any:
        """Decorates a function whose annotations say what it takes and gives. It becomes the first implementation.

        `requires` and `effects` are names of conditions: an operation comes after one that has the effect that it
        requires. `cores`, `ranks` and the needs are those of this implementation, except for `affinity` and `together`.
        """

        def add(function: Callable[..., Any]) -> Operation:
            own = Needs(**needs)
            shared = Needs(affinity=own.affinity, together=own.together)
            operation = Operation.described_by(function, requires, effects, shared)
            operation.add(function, cores, ranks, own)
            if self.operations.setdefault(operation.name, operation) is not operation:
                raise PlanningError(f'the catalogue has two operations called "{operation.name}"')
            for goal in operation.gives:
                self._makers[goal].append(operation)
            return operation

        return add(function) if function else add

    def compose(
        self,
        flow: "Flow",
        wanted: Goal | Sequence[Goal],
        given: Iterable[Any] | Mapping[Goal, Any] = (),
        settings: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> Any:
        """Adds the activities that make what is wanted, and returns its activity; for a list, a list of them.

        `given` lists values. As a dict, it maps a class to a value or to the activity that makes one, and an
        effect to the activity that has it, or to None if it holds already. `settings` go by operation.
        """
        goals: list[Any] = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
        supply = _Supply(given)
        if strange := [goal for goal in goals if not isinstance(goal, type | str)]:
            raise PlanningError(f"{strange[0]!r} is wanted; give a class, or the name of an effect")
        for name, values in (settings or {}).items():
            if name not in self.operations:
                raise PlanningError(f'there is no operation "{name}" to set{suggest(name, self.operations)}')
            _check_keys(self.operations[name], values, self.operations[name].settings, "setting")
        composition = compose(goals, supply.has, lambda goal: self._makers.get(goal, ()))
        duties = defaultdict(list)
        for goal, maker in composition.makers.items():
            duties[maker].append(goal)
        for operation in composition.operations:
            rivals = [operation, *composition.alternatives[operation]]
            arguments = {
                each: {key: supply.take(kind) for key, kind in each.inputs.items()}
                | dict((settings or {}).get(each.name, {}))
                for each in rivals
            }
            after = [supply.take(effect) for each in rivals for effect in each.requires]
            kinds = [goal for goal in duties[operation] if isinstance(goal, type)]
            activity = _add(flow, arguments, kinds, after=[a for a in after if a is not None])
            for goal in duties[operation]:
                supply.made[goal] = activity[kinds.index(goal)] if len(kinds) > 1 and goal in kinds else activity
        found = [supply.take(goal) for goal in goals]
        return found if isinstance(wanted, list | tuple) else found[0]

    def use(self, flow: "Flow", operation: Operation, arguments: Mapping[str, Any], **options: Any) -> Any:
        """Adds one abstract activity. `arguments` has values or activities; `options` are those of `flow.call`."""
        _check_keys(operation, arguments, operation.inputs | operation.settings, "parameter")
        if missing := operation.inputs.keys() - arguments.keys():
            raise PlanningError(f'the operation "{operation.name}" lacks its input "{min(missing)}"')
        if theirs := options.keys() & {"cores", "ranks", "slots", "inline", "keywords", "here", "launcher"}:
            raise PlanningError(f'an abstract activity has no option "{min(theirs)}": the plan chooses how it runs')
        return _add(flow, {operation: arguments}, None, **options)


class _Supply:
    """The values and effects at hand, and then those that the flow makes."""

    def __init__(self, given: Iterable[Any] | Mapping[Goal, Any]) -> None:
        self.made: dict[Goal, Any] = {}
        self._given: dict[Goal, list[tuple[Goal, Any]]] = defaultdict(list)
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise PlanningError(f"{given!r} is given; give a list of values, or a dict that has classes as keys")
        for kind, value in given.items() if isinstance(given, Mapping) else ((type(each), each) for each in given):
            if kind is type:
                raise PlanningError(f"{value!r} is given; give a value of it")
            if isinstance(kind, type) and issubclass(kind, Ref):
                raise PlanningError(
                    f"the class of the value of {value!r} is not known; give a dict, {{class: activity}}"
                )
            if not isinstance(kind, type | str):
                raise PlanningError(f"{kind!r} is a key of what is given; give a class, or the name of an effect")
            for goal in [kind] if isinstance(kind, str) else kind.__mro__:
                self._given[goal].append((kind, value))

    def has(self, goal: Goal) -> bool:
        return goal in self._given

    def take(self, goal: Goal) -> Any:
        if goal in self.made:
            return self.made[goal]
        fitting = [pair for pair in self._given[goal] if pair[0] == goal] or self._given[goal]
        if len(fitting) > 1:
            kinds = ", ".join(label(kind) for kind, _ in fitting)
            raise PlanningError(f"{label(goal)} is needed, and several given values would do ({kinds}); give one")
        return fitting[0][1]


def _check_keys(operation: Operation, given: Iterable[str], known: Mapping[str, Any], noun: str) -> None:
    for key in given:
        if key not in known:
            raise PlanningError(f'the operation "{operation.name}" has no {noun} "{key}"{suggest(key, known)}')


def _add(
    flow: "Flow", arguments: Mapping[Operation, Mapping[str, Any]], kinds: Sequence[type] | None, **options: Any
) -> Any:
    """One activity that any of the operations can do. Its result has these `kinds` of output; by default, all."""
    values: list[Any] = []
    positions: dict[int, int] = {}
    candidates: dict[str, Candidate] = {}
    for operation, given in arguments.items():
        for value in given.values():
            if positions.setdefault(id(value), len(values)) == len(values):
                values.append(value)
        sources = {key: positions[id(value)] for key, value in given.items()}
        defaults = {key: value for key, value in operation.settings.items() if key not in given}
        kept = range(len(operation.outputs)) if kinds is None else map(operation.position_of, kinds)
        shape = operation.outputs, tuple(kept)
        for each in operation.implementations:
            name = f"{operation.name}.{each.name}" if each.name in candidates else each.name
            invocation = Invocation(each.function, sources, defaults, *shape)
            candidates[name] = Candidate(each.cores, each.ranks, each.needs, invocation, frozenset(operation.settings))
    function = Abstraction(next(iter(arguments)).name, [each.invocation for each in candidates.values()])
    return flow.call(function, *values, hints={**options.pop("hints", {}), "operation": candidates}, **options)
