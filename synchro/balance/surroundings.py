"""Marks the code of a function or an object, and all that it can reach, so that programs can compare their work."""

import dis
import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from synchro.balance.contents import attributes_of, graph_digest, is_leaf, parts_of
from synchro.balance.digests import UNKNOWN

_MACHINERY = re.compile(r"(synchro|mpi4py|pybnb|tqdm|logging|os|itertools|threading|random|numpy\.random)(\.|$)")
"""The objects of these modules differ between programs that do the same work."""
_WRAPPERS = {staticmethod: "__func__", classmethod: "__func__", property: "fget", cached_property: "func"}
_NAMED_DEPTH = 3
_SETUP = ("__init__", "__post_init__")
"""What these read has gone into an object's attributes, if it matters."""

_scratch: set[str] = set()
"""The names whose values have changed during shared work: caches and counters, which hold this program's share."""


@contextmanager
def surroundings(subject: object, known: Collection[str] = ()) -> Iterator[dict[str, str]]:
    """Gives a mark for each name, around the shared work. The attributes in `known` are compared in another way."""
    before = _Walk(subject, known).marks
    try:
        yield before | dict.fromkeys(_scratch, UNKNOWN)
    finally:
        after = _Walk(subject, known).marks
        _scratch.update(name for name in before.keys() | after if before.get(name) != after.get(name))


class _Walk:
    """Follows the user's own code. Of a library it takes the data that its objects and closures hold."""

    def __init__(self, subject: object, known: Collection[str]) -> None:
        self._subject, self._known = subject, known
        self._home = _package(getattr(subject.func if type(subject) is partial else subject, "__module__", None))
        """It is the user's own, even if it is installed."""
        self._own: dict[object, bool] = {}
        self._queue: list[tuple[str, Any]] = []
        self._names: dict[int, str] = {}
        self._followed: set[object] = set()
        self._add(f"callable {_title(subject)}" if callable(subject) else f"object {_title(subject)}", subject)
        marks: defaultdict[str, Any] = defaultdict(hashlib.sha256)
        digests: dict[int, bytes] = {}
        for name, value in self._queue:  # it grows; and closures from one definition share their names
            if id(value) not in digests:
                digests[id(value)] = graph_digest(value, self._parts, self._names)
            marks[name].update(digests[id(value)])
        self.marks: dict[str, str] = {name: mark.hexdigest() for name, mark in marks.items()}

    def _add(self, name: str, value: Any) -> None:
        self._queue.append((name, value))
        if not is_leaf(value):
            self._names.setdefault(id(value), name)

    def _is_new(self, key: object) -> bool:
        new = key not in self._followed
        self._followed.add(key)
        return new

    def _is_own(self, module: object) -> bool:
        if module not in self._own:
            package = _package(module)
            installed = "-packages/" in str(getattr(sys.modules.get(package), "__file__", ""))
            foreign = package in sys.stdlib_module_names or _is_machinery(module)
            self._own[module] = not foreign and (package == self._home or not installed)
        return self._own[module]

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple, dict):
            return parts_of(value) or []
        if kind is FunctionType:
            self._follow_function(value)
            return [value.__qualname__]
        if issubclass(kind, type):
            self._follow_class(value, ())
            return [value.__qualname__]
        if issubclass(kind, ModuleType):
            own = vars(value) if self._is_own(value.__name__) else {}
            return [value.__name__, {name: each for name, each in own.items() if not name.startswith("__")}]
        if kind is MethodType:
            self._add(f"object behind {_title(value)}", value.__self__)
            return [value.__func__]
        if kind is partial:
            for key, each in [*enumerate(value.args, 1), *sorted(value.keywords.items())]:
                self._add(f"argument {key} to {_title(value.func)}", each)
            return [value.func]
        if kind in _WRAPPERS:
            return [getattr(value, _WRAPPERS[kind])]
        if kind.__module__ == "abc" or self._is_own(kind.__module__):  # that is where type() puts an abstract class
            return self._own_parts(value)
        if _is_machinery(kind.__module__):
            return []
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):  # by a cache or a compiler
            return [value.__wrapped__]
        return parts_of(value) or []

    def _own_parts(self, value: Any) -> list[Any]:
        kind = type(value)
        self._follow_class(kind, _SETUP)
        name, known = self._names.get(id(value), ""), self._known if value is self._subject else ()
        # Each attribute gets a name, so that one that is a cache does not keep the others from being compared.
        if name and name.count(" of ") < _NAMED_DEPTH and _is_only_attributes(kind):
            for attribute, each in attributes_of(value).items():
                if attribute not in known:
                    self._add(f"attribute {attribute} of {kind.__qualname__ if value is self._subject else name}", each)
            return []
        return parts_of(value) or [attributes_of(value)]

    def _follow_class(self, kind: type, omitted: Collection[str]) -> None:
        for base in kind.__mro__:
            if self._is_new((id(base), omitted)) and self._is_own(base.__module__):
                for name, value in vars(base).items():
                    if name not in omitted and (not name.startswith("__") or type(value) is FunctionType):
                        self._add(f"class attribute {name} of {base.__qualname__}", value)

    def _follow_function(self, function: FunctionType) -> None:
        if not self._is_new(id(function)):
            return
        code, module = function.__code__, function.__globals__.get("__name__")
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                if name != "__class__":
                    self._add(f"variable {name} in {code.co_qualname}", cell.cell_contents)
        if not self._is_own(module):
            return
        self._add(f"code of {code.co_qualname}", code)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        for name, value in [*defaults, *(function.__kwdefaults__ or {}).items()]:
            self._add(f"default of {name} in {code.co_qualname}", value)
        for name, *attributes in _globals_read(code):
            if name in function.__globals__:
                self._follow_global(name, function.__globals__[name], attributes, module)

    def _follow_global(self, name: str, value: Any, attributes: list[str], module: object) -> None:
        """Of `settings.scale` only the scale counts, and not the other settings."""
        for attribute in attributes:
            if value is sys and attribute == "argv":
                name, value = "sys.argv", sys.argv[1:]
                break
            if isinstance(value, ModuleType) and not self._is_own(value.__name__):
                return
            if isinstance(value, type) or attribute not in (held := getattr(value, "__dict__", {})):
                break
            name, value = f"{name}.{attribute}", held[attribute]
        if self._is_new(name := f"variable {name} in {module}"):
            self._add(name, value)


def _title(value: Any) -> str:
    value = value.__func__ if type(value) is MethodType else value
    return str((value if type(value) is FunctionType else type(value)).__qualname__)


def _is_only_attributes(kind: type) -> bool:
    """Unlike a named tuple, say, or a subclass of dict."""
    return not any("__new__" in vars(base) for base in kind.__mro__[:-1])


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_machinery(module: object) -> bool:
    return bool(_MACHINERY.match(str(module)))


@lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> list[list[str]]:
    """Each name, with the attributes that are then taken from it."""
    paths: list[list[str]] = []
    following = False
    for each in dis.get_instructions(code):
        if each.opname == "LOAD_GLOBAL":
            paths.append([each.argval])
            following = True
        elif following and each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            paths[-1].append(each.argval)
        elif each.opname != "EXTENDED_ARG":
            following = False
    return paths + [path for each in code.co_consts if isinstance(each, CodeType) for path in _globals_read(each)]
