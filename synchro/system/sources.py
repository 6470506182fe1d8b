"""Where predicates come from: functions, modules and files."""

import os
import sys
from collections.abc import Iterable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from synchro.core.errors import SynchroError
from synchro.core.predicate import Function, Predicate, as_predicate

Source = Function | ModuleType | str | os.PathLike[str]


def as_sources(predicates: Source | Iterable[Source]) -> list[Source]:
    """Checks what can be checked without running a file."""
    single = callable(predicates) or isinstance(predicates, (ModuleType, str, os.PathLike))
    sources: list[Any] = [predicates] if single else list(predicates)  # type: ignore[arg-type]
    for source in sources:
        if isinstance(source, (str, os.PathLike)):
            if not Path(source).is_file():
                raise FileNotFoundError(f"there is no predicate file {os.fspath(source)}")
        elif callable(source) or isinstance(source, ModuleType):
            load([source])
        else:
            raise TypeError(f"{source!r} is not a predicate, a module of predicates or the path of one")
    return [Path(each).resolve() if isinstance(each, (str, os.PathLike)) else each for each in sources]


def load(sources: Iterable[Source]) -> list[Predicate]:
    """The predicates, each once."""
    found: list[Predicate] = []
    for source in sources:
        if isinstance(source, (str, os.PathLike)):
            source = import_file(Path(source).resolve())
        found += _in_module(source) if isinstance(source, ModuleType) else [as_predicate(source)]
    return list(dict.fromkeys(found))


def _in_module(module: ModuleType) -> list[Predicate]:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    found = [value for value in public.values() if isinstance(value, Predicate)]
    if not found:
        raise SynchroError(
            f"{getattr(module, '__file__', module.__name__)} holds no predicate; "
            "mark a function with @synchro.predicate, or give a ready-made one a name"
        )
    # One that was imported only to make a copy with `using` is not meant to be attached as well.
    copied = {each.function for each in found if each.copy}
    return [each for each in found if not (each.function in copied and _is_imported(each, module))]


def _is_imported(predicate: Predicate, into: ModuleType) -> bool:
    home = sys.modules.get(getattr(predicate.function, "__module__", ""), into)
    return home is not into and any(value is predicate for value in vars(home).values())


def import_file(path: Path) -> ModuleType:
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get("__file__") == str(path):
            return module
    name = f"synchro_predicates_{len(sys.modules)}"
    spec = spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise SynchroError(f"the predicate file {path} is not a Python file")
    sys.modules[name] = module = module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for its neighbours
    spec.loader.exec_module(module)
    return module
