"""Flow: describes a workflow in Python, with no word of Petri nets."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synchro.flow import compiling, loading, nesting, processes
from synchro.flow.activity import COMMON, OF_JOB, OF_PROCESS, Activity, Make, Now, check_options, check_visible
from synchro.flow.handlers import Step
from synchro.flow.loading import Definition, Watch
from synchro.flow.net import FlowError, Net
from synchro.flow.refs import Container, Parameter, Ref, scan
from synchro.flow.rules import Body, Rules
from synchro.flow.work import Gate, Inline, Sleep, Value

if TYPE_CHECKING:
    from synchro.flow.policy import Policy
    from synchro.flow.running import Result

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

    def add(
        self, kind: str, stem: str, make: Make | None, inputs: Any, options: dict[str, Any], known: Sequence[str] = ()
    ) -> Activity:
        """What every method here ends in. `stem` is its name if the options have none."""
        known = (*COMMON, *known) if make else known
        check_options(options, known)
        hints = {**(options.pop("hints", None) or {})}
        if unnamed := (name := options.pop("name", None)) is None:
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
            options["after"] = self._several(
                [after] if isinstance(after, Ref | str) or not isinstance(after, Iterable) else after
            )
        for part in options.keys() & {"pre", "post"}:
            if options[part] is not None and not callable(options[part]):
                options[part] = processes.as_words(options[part])
        if options.get("inputs") is not None or options.get("outputs") is not None:
            options.setdefault("private", "cwd" not in options)
        if options.get("private") and "cwd" in options:
            raise FlowError("an activity runs in `cwd` or in a private folder, not in both")
        if (needs := options.pop("needs", None)) is not None:
            hints["needs"] = needs
        hints |= {key: True for key in ("here", "launcher", "category") if _is_set(options.get(key))}
        activity = Activity(self, name, kind, make, scan(inputs), options)
        activity.known, activity.hints, activity.stem = known, hints, stem if unnamed else None
        check_visible(activity.sources(), self)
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
        return self._process(self.add("command", stem, processes.command, words, options, (*_PROCESS, "parse")), stem)

    def program(self, arguments: Any, /, workers: Any, **options: Any) -> Activity:
        """What `synchro run -n WORKERS ARGUMENTS` runs. Its value is like a command's."""
        arguments = list(arguments) if isinstance(arguments, list | tuple) else [arguments]
        script = next((each for each in arguments if isinstance(each, str | Path) and each != "-m"), "program")
        known = [*(key for key in _PROCESS if key != "ranks"), "parse", "workers", "predicates"]
        stem, options["workers"] = Path(script).name.removesuffix(".py"), workers
        return self._process(self.add("command", stem, processes.mpi_program, arguments, options, known), stem, workers)

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Activity:
        """`function(*arguments, **keywords)`, in a process of its own; with `inline`, inside the engine."""
        if not callable(function):
            raise FlowError(f"{function!r:.80} is not a function; write flow.call(f, x), not flow.call(f(x))")
        stem, known = getattr(function, "__name__", "call"), ("keywords", "inline")
        if options.get("inline"):
            return self.add("call", stem, processes.call, (function, arguments), options, known)
        return self._process(
            self.add("call", stem, processes.call, (function, arguments), options, known + _PROCESS), stem
        )

    def sleep(self, seconds: Any, /, **options: Any) -> Activity:
        """A timer. It runs on while no engine does."""
        check_options({"seconds": seconds}, ["seconds"])

        def make(now: Now) -> Sleep:
            check_options({"seconds": (value := float(now.get(seconds)))}, ["seconds"])
            return Sleep(value)

        activity = self.add("sleep", "sleep", make, seconds, options)
        activity.hints |= {} if isinstance(seconds, Ref) else {"seconds": seconds}
        return activity

    def gate(self, name: str, /, **options: Any) -> Activity:
        """Waits until a predicate opens it, and has that data as its value. It is skipped once nothing is left that
        could; with `manual` it waits for `synchro flow steer`."""

        def make(now: Now) -> Gate:
            return Gate(bool(now.option("manual")), now.option("timeout"))

        return self.add("gate", name, make, None, {"name": name, **options}, ("manual", "timeout"))

    def parameter(self, name: str, default: Any) -> Ref:
        """A value that a handler can change, with `restart({name: value})`."""
        return Parameter(name, scan(default))

    # Joins

    def all(self, *activities: Any, **options: Any) -> Activity:
        """The list of their values."""
        return self.add(
            "all", "all", lambda now: Inline(partial(now.get, now.activity.inputs)), list(activities), options
        )

    def taken(self, *activities: Activity, **options: Any) -> Activity:
        """Waits for those that run, and has the list of their values. It is skipped only if all are."""

        def make(now: Now) -> Inline:
            return Inline(lambda: [each.resolve(now.scope) for each in activities if each.was_done(now.scope)])

        return self.add("taken", "taken", make, self._own(activities), options)

    def first(self, *activities: Activity, name: str | None = None, cancel: bool = True) -> Activity:
        """The value of the first that is done. The others are cancelled, with whatever only they needed, unless
        another activity needs them."""
        rivals = list(dict.fromkeys(self._own(activities)))
        join = self.add("first", "first", None, rivals, {"name": name, "cancel": cancel}, ("name", "cancel"))
        join.region = rivals
        return join

    def cancel(self, *activities: Activity, **options: Any) -> Activity:
        """Cancels a region once those in `after` are done, and if `when` holds. What had not ended is skipped."""
        check_options(options, ("name", "after", "when"))
        region = self._own(activities)
        activity = self.add("cancel", "cancel", lambda _: Value(None), [each.name for each in region], options)
        activity.region = region
        return activity

    def _own(self, activities: Iterable[Activity]) -> list[Activity]:
        if not (found := self._several(activities)) or any(each.flow is not self for each in found):
            raise FlowError("give one or more activities of this flow, and none of a flow around it")
        return found

    # Inner flows

    def subflow(self, body: Body, /, *arguments: Any, **options: Any) -> Activity:
        """The activities that `body(flow, *arguments)` adds, as one. Its value is what the body returns."""
        return nesting.subflow(self, body, arguments, options)

    def sweep(self, body: Body, axes: Mapping[str, Any], /, **options: Any) -> Activity:
        """A case of `body(flow, **values)` for each combination of the axes, the last varying fastest. An axis may
        be an activity's value. The sweep's value is the list of what the body returns."""
        return nesting.sweep(self, body, axes, options)

    def loop(self, body: Body, start: Any, /, until: Callable[[Any], object], **options: Any) -> Activity:
        """Runs `body(flow, value)`, first on `start` and then on what it returned, until `until(value)` holds.
        It fails after `limit` rounds, by default 1,000. Its value is the last one."""
        return nesting.loop(self, body, start, until, options)

    def select(self, rules: Rules, context: Any = None, /, **options: Any) -> Activity:
        """The sub-flow that the rules choose for the context, when its turn comes."""
        return nesting.select(self, rules, context, options)

    def compensation(self, step: Step) -> "Flow":
        return nesting.compensating(self, step)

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


def _is_set(option: Any) -> bool:
    return not isinstance(option, Ref) and bool(option)
