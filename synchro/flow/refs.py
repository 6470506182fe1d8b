"""Stand-ins for values that exist only when the flow runs, and what can be made from them beforehand."""

import contextlib
import operator
import os
import re
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from synchro.flow.net import Binding, FlowError

if TYPE_CHECKING:
    from synchro.flow.builder import Flow

RESULT = ": result"
"""Ends the name of the place that holds an activity's value."""
SKIPPED, OUTPUT = "\0skipped", "\0output "
"""The value of an activity that did not run; and the start of a command's, which names the file that has it."""
STAND_IN = "<stand-in for "
"""Starts the repr of one."""
SHORT_OUTPUT, MAX_OUTPUT = 256, 16 << 20
_PASS_IT = "give it as an argument of its own, or in a plain list, tuple or dict"
_MARK = re.compile("\0([0-9]+)\0")
_in_text: list["Ref"] = []


class Absent(Exception):
    """The value of an activity that was skipped."""


class Scope(NamedTuple):
    """A firing, and how deep the flow of its transition is nested."""

    binding: Binding
    depth: int

    def of(self, flow: "Flow") -> Binding:
        binding: Binding | None = self.binding
        for _ in range(self.depth - flow.depth):
            binding = binding and binding.outer
        assert binding
        return binding


def _operation(function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(*operands: Any) -> "Ref":
        return Derived(function, [scan(each) for each in (operands[::-1] if reflected else operands)])

    return method


def _operations(*functions: Any) -> list[Any]:
    return [_operation(each) for each in functions]


def _both(first: Any, second: Any) -> bool:
    return bool(first and second)


def _either(first: Any, second: Any) -> bool:
    return bool(first or second)


class Ref:
    """It can be indexed, compared, calculated with, and written into an f-string or a path."""

    def resolve(self, scope: Scope) -> Any:
        raise NotImplementedError

    def leaves(self) -> Iterator["Ref"]:
        """The activities, items and parameters that it is made of."""
        yield self

    def apply(self, function: Callable[..., Any], *more: Any) -> "Ref":
        """`function(value, *more)`, called inside the engine whenever it is needed."""
        return _Applied(function, [self, *map(scan, more)])

    __getitem__ = _operation(operator.getitem)
    __lt__, __le__, __gt__, __ge__ = _operations(operator.lt, operator.le, operator.gt, operator.ge)
    __eq__, __ne__ = _operations(operator.eq, operator.ne)
    __and__, __or__, __invert__ = _operations(_both, _either, operator.not_)
    __add__, __sub__, __mul__, __truediv__ = _operations(operator.add, operator.sub, operator.mul, operator.truediv)
    __radd__, __rsub__ = _operation(operator.add, True), _operation(operator.sub, True)
    __rmul__, __rtruediv__ = _operation(operator.mul, True), _operation(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _operation(operator.floordiv), _operation(operator.floordiv, True)
    __rmod__, __rpow__, __round__ = _operation(operator.mod, True), _operation(operator.pow, True), _operation(round)
    __rand__, __ror__ = _operation(_both, True), _operation(_either, True)
    __array_ufunc__ = None  # so that numpy leaves `array * value` to the methods here
    __neg__, __abs__, __mod__, __pow__ = _operations(operator.neg, abs, operator.mod, operator.pow)
    __hash__ = object.__hash__

    def __format__(self, specification: str) -> str:
        _in_text.append(Derived(format, [self, specification]))
        return f"\0{len(_in_text) - 1}\0"

    def __str__(self) -> str:
        return format(self)

    __fspath__ = __str__

    def __repr__(self) -> str:
        return f"{STAND_IN}a value of the run>"

    def __float__(self) -> NoReturn:
        raise FlowError("this value exists only when the flow runs; write value.apply(function) for function(value)")

    __index__ = __len__ = __float__

    def __reduce__(self) -> NoReturn:
        raise FlowError(f"a function or an object holds {self!r}; {_PASS_IT}")

    def __deepcopy__(self, _: object) -> "Ref":
        return self

    def __bool__(self) -> NoReturn:
        raise FlowError("this value exists only when the flow runs; give an activity when=..., and use &, | and ~")

    def __iter__(self) -> NoReturn:
        raise FlowError("this value exists only when the flow runs; index it, or use flow.sweep for its items")


def resolve(value: Any, scope: Scope) -> Any:
    return value.resolve(scope) if isinstance(value, Ref) else value


def leniently(value: Any, scope: Scope) -> Any:
    """With None for whatever was skipped."""
    if isinstance(value, Container):
        return value.function(*(leniently(each, scope) for each in value.operands))
    try:
        return resolve(value, scope)
    except Absent:
        return None


def copied(value: Any, scope: Scope) -> Any:
    """For a function inside the engine, which could otherwise change the value that other activities get."""
    if isinstance(value, Container):
        return value.function(*(copied(each, scope) for each in value.operands))
    found = resolve(value, scope)
    shared = isinstance(value, Ref) and not isinstance(value, _Applied)
    return (
        deepcopy(found)
        if shared and (isinstance(found, list | tuple | dict | set) or hasattr(found, "dtype"))
        else found
    )


def inside(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a user's function inside the engine, where a stand-in that it has kept would give a mark for its text."""
    marks, value = len(_in_text), function(*arguments)
    if len(_in_text) > marks:
        raise FlowError(f"a function holds a stand-in; {_PASS_IT}")
    return value


def leaves(value: Any) -> Iterator[Ref]:
    return value.leaves() if isinstance(value, Ref) else iter(())


class Derived(Ref):
    def __init__(self, function: Callable[..., Any], operands: Sequence[Any]) -> None:
        self.function, self.operands = function, operands

    def resolve(self, scope: Scope) -> Any:
        return self.function(*[resolve(each, scope) for each in self.operands])

    def leaves(self) -> Iterator[Ref]:
        for each in self.operands:
            yield from leaves(each)

    def __fingerprint__(self) -> Sequence[Any]:
        return self.function, self.operands


class _Applied(Derived):
    """Its function is the user's."""

    def resolve(self, scope: Scope) -> Any:
        return inside(self.function, *[copied(each, scope) for each in self.operands])


class Container(Derived):
    """A list, a tuple or a dict that holds stand-ins."""


class Text(Derived):
    """Its operands are by turns fixed text and stand-ins."""


class Item(Ref):
    """One part of what a case of an inner flow was opened for."""

    def __init__(self, flow: "Flow", position: int) -> None:
        self.flow, self._position = flow, position

    def resolve(self, scope: Scope) -> Any:
        return scope.of(self.flow).parameters[self._position]

    def __fingerprint__(self) -> Sequence[Any]:
        return self.flow.depth, self._position


class Parameter(Ref):
    """Has its default until a handler restarts the activity, or one around it, with another value."""

    def __init__(self, name: str, default: Any) -> None:
        self.name, self.default = name, default

    def resolve(self, scope: Scope) -> Any:
        binding: Binding | None = scope.binding
        while binding:
            if binding.taken and self.name in (changed := (binding.taken[0] or {}).get("parameters", ())):
                return changed[self.name]
            binding = binding.outer
        return resolve(self.default, scope)

    def leaves(self) -> Iterator[Ref]:
        yield self
        yield from leaves(self.default)

    def __fingerprint__(self) -> Sequence[Any]:
        return self.name, self.default


def _list(*parts: Any) -> list[Any]:
    return list(parts)


def _tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def _dict(*parts: Any) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _text(*parts: str) -> str:
    return "".join(parts)


_BUILDERS: dict[type, Callable[..., Any]] = {list: _list, tuple: _tuple, dict: _dict}


def scan(value: Any) -> Any:
    """The value itself, or a stand-in for it if it holds any."""
    kind = type(value)
    if kind is str:
        if STAND_IN in value:
            raise FlowError(f"{value!r:.200} has the repr of a value of the run; write {{value}}, with no !r or =")
        if "\0" in value and len(parts := _MARK.split(value)) > 1 and max(map(int, parts[1::2])) < len(_in_text):
            return Text(_text, [_in_text[int(part)] if odd % 2 else part for odd, part in enumerate(parts)])
    elif kind in _BUILDERS:
        scanned = [scan(each) for each in ([x for pair in value.items() for x in pair] if kind is dict else value)]
        if any(isinstance(each, Ref) for each in scanned):
            return Container(_BUILDERS[kind], scanned)
    elif isinstance(value, PurePath) and isinstance(text := scan(str(value)), Ref):
        return Derived(Path, [text])
    return value


def is_mark(token: Any, mark: str) -> bool:
    return type(token) is str and token.startswith(mark)


def output_file(token: str, run_folder: Path, base: str | Path = ".") -> Path:
    name = token.removeprefix(OUTPUT).partition("\0")[0]
    return Path(os.path.abspath(os.path.join(base if name.startswith("./") else run_folder, name)))


def secured(token: str, run_folder: Path) -> str:
    """A short output joins its token, and a long one is synced. Else a power cut could empty what the journal names."""
    name = token.removeprefix(OUTPUT)
    with contextlib.suppress(OSError):  # whatever uses the value is told
        file = os.open(name if name.startswith("./") else os.path.join(run_folder, name), os.O_RDONLY | os.O_NONBLOCK)
        try:
            if len(data := os.pread(file, SHORT_OUTPUT + 1, 0)) <= SHORT_OUTPUT and data.isascii():
                return f"{token}\0{data.decode()}"
            os.fsync(file)
        finally:
            os.close(file)
    return token


def plain(token: Any, run_folder: Path, base: str | Path = ".") -> Any:
    """The value that users get for a token in a place of results. A long output is read only now."""
    if not is_mark(token, OUTPUT):
        return None if is_mark(token, SKIPPED) else token
    _, is_short, text = token.removeprefix(OUTPUT).partition("\0")
    if is_short:
        return text.rstrip("\r\n")
    with (path := output_file(token, run_folder, base)).open("rb") as file:
        data = file.read(min(os.fstat(file.fileno()).st_size, MAX_OUTPUT) + 1)
    if len(data) > MAX_OUTPUT:
        raise FlowError(f"{path} is too long to be a value ({MAX_OUTPUT >> 20} MiB); pass on the activity's .stdout")
    return data.decode(errors="surrogateescape").rstrip("\r\n")
