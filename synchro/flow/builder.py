"""Flow: describes a workflow in Python, with no word of Petri nets."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count, product
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synchro.flow import compiling, loading, processes
from synchro.flow.activity import COMMON, OF_JOB, OF_PROCESS, Activity, Make, Now, check_options
from synchro.flow.handlers import Step
from synchro.flow.loading import Definition, Watch
from synchro.flow.net import FlowError, Net
from synchro.flow.refs import Container, Derived, Item, Parameter, Ref, leaves, scan
from synchro.flow.rules import Body, Rules
from synchro.flow.work import Cases, Gate, Sleep, Value

if TYPE_CHECKING:
    from synchro.flow.policy import Policy
    from synchro.flow.running import Result

MAX_CASES = 5_000_000
_PROCESS = (*OF_PROCESS, *OF_JOB)
_NAME = re.compile(r"[^\W\d][\w.+=,@ -]{0,199}")


class Flow:
    """Each method adds an activity and returns it. An activity that is given to another one stands for its value,
    and makes that one wait. Whatever waits for a skipped activity is skipped too.

    state, predicates, regions  as for Hub; the members are the activities that join it, by their full names
    """

    def __init__(
        self,
        name: str | None = None,
        state: Mapping[str, Any] | None = None,
        predicates: Any = (),
        regions: Mapping[str, Iterable[Any]] | None = None,
    ) -> None:
        self.name = name
        self.activities: dict[str, Activity] = {}
        self.outer: Flow | None = None
        self.depth = 0
        self.numbers: Iterator[int] = count()
        self.returns: Any = None
        """What the body of an inner flow returned."""
        self._next: dict[str, int] = {}
        self._folded: set[str] = set()
        self._watch = Watch({}, [], {})
        self.watch(state, predicates, regions)

    @property
    def is_outermost(self) -> bool:
        return self.outer is None

    def watch(
        self,
        state: Mapping[str, Any] | None = None,
        predicates: Any = (),
        regions: Mapping[str, Iterable[Any]] | None = None,
    ) -> None:
        """Adds to what the constructor was given. Regions may list activities."""
        if self.outer:
            raise FlowError("predicates belong to the outermost flow")
        old, several = self._watch, isinstance(predicates, list | tuple)
        named = {
            region: [getattr(each, "name", each) for each in members] for region, members in (regions or {}).items()
        }
        sources = [*old.predicates, *(predicates if several else [predicates])]
        self._watch = Watch({**old.state, **(state or {})}, sources, {**old.regions, **named})

    def _add(
        self, kind: str, stem: str, make: Make | None, inputs: Any, options: dict[str, Any], known: Sequence[str] = ()
    ) -> Activity:
        known = (*COMMON, *known) if make else known
        check_options(options, known)
        if (name := options.pop("name", None)) is None:
            stem = name = re.sub(r"^[\W\d]+|[^\w.+-]+", "", stem)[:100] or kind
            while name.casefold() in self._folded:
                self._next[stem] = self._next.get(stem, 1) + 1
                name = f"{stem}-{self._next[stem]}"
        elif not isinstance(name, str) or not _NAME.fullmatch(name):
            raise FlowError(
                f"{name!r:.80} cannot name an activity; start with a letter, and go on with at most 199 letters, "
                "digits, blanks and _.+=,@-"
            )
        elif name.casefold() in self._folded:
            raise FlowError(f'the flow has an activity "{name}" already')
        if (after := options.get("after")) is not None:
            options["after"] = self._several([after] if isinstance(after, Ref | str) else after)
        for part in options.keys() & {"pre", "post"}:
            if options[part] is not None and not callable(options[part]):
                options[part] = processes.as_words(options[part])
        if options.get("inputs") is not None or options.get("outputs") is not None:
            options.setdefault("private", "cwd" not in options)
        if options.get("private") and "cwd" in options:
            raise FlowError("an activity runs in `cwd` or in a private folder, not in both")
        hints = {**(options.pop("hints", None) or {})}
        if (needs := options.pop("needs", None)) is not None:
            hints["needs"] = needs
        activity = Activity(self, name, kind, make, scan(inputs), options)
        activity.known, activity.hints = known, hints
        compiling.check_sources(activity)
        self._folded.add(name.casefold())
        self.activities[name] = activity
        return activity

    def _several(self, activities: Iterable[Any]) -> list[Activity]:
        found = list(activities)
        for each in found:
            if not isinstance(each, Activity):
                raise FlowError(f"{each!r:.80} is not an activity; give what a method of the flow has returned")
        return found

    def _process(self, activity: Activity, kind: str, width: Any = 1) -> Activity:
        cores = [activity.options.get("cores", 1), activity.options.get("ranks", width)]
        known = {} if any(isinstance(each, Ref) for each in cores) else {"cores": prod(cores)}
        activity.hints = {"kind": kind, **known, **activity.hints}
        return activity

    # Work

    def command(self, command: Any, /, **options: Any) -> Activity:
        """A list of the program and its arguments, or a line for the shell. Its value is its standard output, or
        `parse` of that. With `ranks` it is started by the MPI launcher."""
        words = processes.as_words(command)
        first = words.operands[0] if isinstance(words, Container) else words[0] if isinstance(words, list) else None
        if isinstance(command, str):
            first = next(iter(command.partition("\0")[0].split()), None)
        stem = os.path.basename(first) if isinstance(first, str | Path) else "command"
        return self._process(self._add("command", stem, processes.command, words, options, (*_PROCESS, "parse")), stem)

    def program(self, arguments: Any, /, workers: Any, **options: Any) -> Activity:
        """What `synchro run -n WORKERS ARGUMENTS` runs. Its value is like a command's."""
        arguments = list(arguments) if isinstance(arguments, list | tuple) else [arguments]
        script = next((each for each in arguments if isinstance(each, str | Path) and each != "-m"), "program")
        known = [*(key for key in _PROCESS if key != "ranks"), "parse", "workers", "predicates"]
        stem, options["workers"] = Path(script).name.removesuffix(".py"), workers
        return self._process(
            self._add("command", stem, processes.mpi_program, arguments, options, known), stem, workers
        )

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Activity:
        """`function(*arguments, **keywords)`, in a process of its own; with `inline`, inside the engine."""
        if not callable(function):
            raise FlowError(f"{function!r:.80} is not a function; write flow.call(f, x), not flow.call(f(x))")
        stem, known = getattr(function, "__name__", "call"), ("keywords", "inline")
        if options.get("inline"):
            return self._add("call", stem, processes.call, (function, arguments), options, known)
        return self._process(
            self._add("call", stem, processes.call, (function, arguments), options, known + _PROCESS), stem
        )

    def sleep(self, seconds: Any, /, **options: Any) -> Activity:
        """A timer. It runs on while no engine does."""
        check_options({"seconds": seconds}, ["seconds"])
        activity = self._add("sleep", "sleep", lambda now: Sleep(float(now.get(seconds))), seconds, options)
        activity.hints |= {} if isinstance(seconds, Ref) else {"seconds": seconds}
        return activity

    def gate(self, name: str, /, **options: Any) -> Activity:
        """Waits until a predicate opens it, and has that data as its value. It is skipped once nothing is left that
        could; with `manual` it waits for `synchro flow steer`."""

        def make(now: Now) -> Gate:
            return Gate(bool(now.option("manual")), now.option("timeout"))

        return self._add("gate", name, make, None, {"name": name, **options}, ("manual", "timeout"))

    def parameter(self, name: str, default: Any) -> Ref:
        """A value that a handler can change, with `restart({name: value})`."""
        return Parameter(name, scan(default))

    def parameters_of(self, activity: Activity) -> list[Parameter]:
        return [each for each in compiling.used_by(activity) if isinstance(each, Parameter)]

    # Joins

    def all(self, *activities: Any, **options: Any) -> Activity:
        """The list of their values."""
        return self._add("all", "all", lambda now: Value(now.get(now.activity.inputs)), list(activities), options)

    def taken(self, *activities: Activity, **options: Any) -> Activity:
        """Waits for those that run, and has the list of their values. It is skipped only if all are."""

        def make(now: Now) -> Value:
            return Value([each.resolve(now.scope) for each in activities if each.was_done(now.scope)])

        return self._add("taken", "taken", make, self._own(activities), options)

    def first(self, *activities: Activity, name: str | None = None, cancel: bool = True) -> Activity:
        """The value of the first that is done. The others are cancelled, with whatever only they needed, unless
        another activity needs them."""
        rivals = list(dict.fromkeys(self._own(activities)))
        join = self._add("first", "first", None, rivals, {"name": name, "cancel": cancel}, ("name", "cancel"))
        join.region = rivals
        return join

    def cancel(self, *activities: Activity, **options: Any) -> Activity:
        """Cancels a region once those in `after` are done, and if `when` holds. What had not ended is skipped."""
        check_options(options, ("name", "after", "when"))
        region = self._own(activities)
        activity = self._add("cancel", "cancel", lambda _: Value(None), [each.name for each in region], options)
        activity.region = region
        return activity

    def _own(self, activities: Iterable[Activity]) -> list[Activity]:
        if not (found := self._several(activities)) or any(each.flow is not self for each in found):
            raise FlowError("give one or more activities of this flow, and none of a flow around it")
        return found

    # Inner flows

    def _inner(self, body: Body, arguments: Callable[["Flow"], tuple[Sequence[Any], Mapping[str, Any]]]) -> "Flow":
        if not callable(body):
            raise FlowError(f"{body!r:.80} is not the body of a flow: a function whose first parameter is the flow")
        if self.depth >= compiling.MAX_NESTING:
            raise FlowError(f"flows are nested more than {compiling.MAX_NESTING} deep; use flow.loop to repeat one")
        inner = Flow(_name_of(body))
        inner.outer, inner.depth, inner.numbers = self, self.depth + 1, self.numbers
        positional, named = arguments(inner)
        inner.returns = scan(body(inner, *positional, **named))
        compiling.check_visible(leaves(inner.returns), inner)
        return inner

    def _of_one(self, body: Body) -> "Flow":
        return self._inner(body, lambda inner: ([Item(inner, 0)], {}))

    def _opening(
        self, kind: str, inner: "Flow", make: Make, inputs: Any, options: dict[str, Any], *known: str
    ) -> Activity:
        activity = self._add(kind, inner.name or kind, make, inputs, options, ("timeout", *known))
        activity.inner = [inner]
        return activity

    def subflow(self, body: Body, /, *arguments: Any, **options: Any) -> Activity:
        """The activities that `body(flow, *arguments)` adds, as one. Its value is what the body returns."""
        inner = self._inner(body, lambda _: (arguments, {}))

        def make(now: Now) -> Cases:
            return _cases(now, inner, [()], [""])

        activity = self._opening("subflow", inner, make, arguments, options)
        activity.hints["labels"] = [""]
        return activity

    def sweep(self, body: Body, axes: Mapping[str, Any], /, **options: Any) -> Activity:
        """A case of `body(flow, **values)` for each combination of the axes, the last varying fastest. An axis may
        be an activity's value. The sweep's value is the list of what the body returns."""
        if not isinstance(axes, Mapping) or not axes:
            raise FlowError('give a sweep its axes in a dict, such as {"size": [1, 2, 4]}')
        listed = {key: each if isinstance(each, Ref) else scan(_axis(key, each)) for key, each in axes.items()}
        # These may come out differently a second time, as a list of files does, so the journal must have them.
        derived = [key for key, each in listed.items() if isinstance(each, Derived)]
        inner = self._inner(body, lambda inner: ((), {key: Item(inner, place) for place, key in enumerate(axes)}))

        def make(now: Now) -> Cases:
            chosen = now.state["choice"] if derived else {}
            values = [chosen[key] if key in chosen else _axis(key, now.get(each)) for key, each in listed.items()]
            if (size := prod(map(len, values))) > MAX_CASES:
                raise FlowError(f"the sweep has {size:,} cases, and the limit is {MAX_CASES:,}")
            return _cases(now, inner, list(product(*values)))

        activity = self._opening("sweep", inner, make, listed, options, "width", "eager")
        if derived:
            activity.choose = lambda now: Value({key: _axis(key, now.get(listed[key])) for key in derived})
        if type(width := activity.options.get("width")) is int:
            activity.hints["width"] = width
        if not isinstance(activity.inputs, Ref):
            activity.hints["labels"] = _Labels(prod(map(len, activity.inputs.values())))
        return activity

    def loop(self, body: Body, start: Any, /, until: Callable[[Any], object], **options: Any) -> Activity:
        """Runs `body(flow, value)`, first on `start` and then on what it returned, until `until(value)` holds.
        It fails after `limit` rounds, by default 1,000. Its value is the last one."""
        inner = self._of_one(body)

        def make(now: Now) -> Cases:
            value = now.state["carried"] if "round" in now.state else now.get(now.activity.inputs)
            return _cases(now, inner, [(value,)], [str(now.state.get("round", 0))])

        def repeat(now: Now, value: Any) -> dict[str, Any] | None:
            if until(value):
                return None
            if (rounds := now.state.get("round", 0) + 1) >= now.option("limit", 1000):
                raise FlowError(f"it has not ended after {rounds:,} rounds; raise its limit if it needs more")
            return {"round": rounds, "carried": value}

        activity = self._opening("loop", inner, make, start, {**options, "until": until}, "limit", "until")
        activity.repeat = repeat
        return activity

    def select(self, rules: Rules, context: Any = None, /, **options: Any) -> Activity:
        """The sub-flow that the rules choose for the context, when its turn comes."""
        if not isinstance(rules, Rules):
            raise FlowError("select takes a synchro.flow.rules.Rules, and the context for its conditions")
        bodies: dict[str, Flow] = {}

        def expand() -> None:  # only now, since rules may have been added meanwhile
            conclusions = list(dict.fromkeys(rules.conclusions()))
            if len({*map(_name_of, conclusions)}) < len(conclusions):
                raise FlowError(f'the conclusions of the rules of "{activity.name}" need different names')
            bodies.update({_name_of(each): self._of_one(each) for each in conclusions if _name_of(each) not in bodies})
            activity.inner = list(bodies.values())

        def choose(now: Now) -> Value:
            if not (body := rules.choose(now.get(now.activity.inputs)[1])):
                raise FlowError("no rule applies, and the rules have no default")
            return Value(_name_of(body))

        def make(now: Now) -> Cases:
            item = (now.get(now.activity.inputs)[1], name := now.state["choice"])
            return _cases(now, bodies[name], [item], [name])

        activity = self._add("select", "select", make, (rules, context), options, ["timeout"])
        activity.choose, activity.expand = choose, expand
        return activity

    def compensation(self, step: Step) -> "Flow":
        def compensation(flow: Flow, context: Ref) -> Any:
            if isinstance(body := (step.options or {})["flow"], Rules):
                return flow.select(body, context)
            if body:
                return body(flow, context)
            return flow.call(step.value, context) if callable(step.value) else flow.command(step.value)

        return self._of_one(compensation)

    # Running

    def net(self) -> Net:
        return compiling.net_of(self, self.name or "flow")

    def definition(self, file: Path | None = None, arguments: Sequence[str] = ()) -> Definition:
        """Without a file, that of the running script counts, if the flow is one of its globals."""
        main = sys.modules.get("__main__")
        if not file and main and getattr(main, "__file__", None) and any(each is self for each in vars(main).values()):
            file, arguments = Path(os.path.abspath(str(main.__file__))), sys.argv[1:]
        net = compiling.net_of(self, self.name or (file.stem if file else "flow"))
        watch = self._watch if self._watch.predicates or self._watch.state else None
        return Definition(net, file.parent if file else Path.cwd(), file, watch, arguments)

    def run(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        policy: "Policy | None" = None,
        check: bool = True,
        **settings: Any,
    ) -> "Result":
        """Like `synchro flow run`, whose options are the settings. With `check`, a run that is not done raises."""
        from synchro.flow import running

        return self._checked(running.run(self._runnable(), folder, running.Settings(**settings), policy), check)

    def resume(
        self,
        folder: str | os.PathLike[str],
        *,
        policy: "Policy | None" = None,
        check: bool = True,
        accept_changes: bool = False,
        **settings: Any,
    ) -> "Result":
        from synchro.flow import running

        result = running.resume(folder, self._runnable(), running.Settings(**settings), policy, accept_changes)
        return self._checked(result, check)

    def _runnable(self) -> Definition:
        if loading.loading:
            raise loading.Found(self)
        return self.definition()

    def _checked(self, result: "Result", check: bool) -> "Result":
        if check and result.state == "interrupted":
            raise KeyboardInterrupt
        if check and not result.ok:
            raise FlowError(
                f"the run in {result.folder} {f'failed: {result.error}' if result.error else 'was cancelled'}"
            )
        return result


def _cases(now: Now, inner: Flow, items: Sequence[Any], labels: Sequence[str] | None = None) -> Cases:
    """A retry goes on from what failed, while a handler's restart begins afresh."""
    net, width, eager = now.activity.nets[inner], now.option("width"), bool(now.option("eager"))
    return Cases(net, items, labels, width, eager, resumes="tries" in now.state, timeout=now.option("timeout"))


def _name_of(body: Body) -> str:
    return str(getattr(getattr(body, "func", body), "__name__", "")).strip("<>_")


def _axis(key: str, values: Any) -> Sequence[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise FlowError(f'the axis "{key}" is {values!r:.80}; give a list, such as `command.apply(str.split)`')
    if isinstance(values, set | frozenset):  # their order differs from one process to the next
        return sorted(values, key=repr)
    return values if isinstance(values, range) else list(values)


class _Labels(Sequence[str]):
    def __init__(self, size: int) -> None:
        self._numbers = range(size)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        return [*map(str, self._numbers[index])] if isinstance(index, slice) else str(self._numbers[index])
