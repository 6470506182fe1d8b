"""Loads a flow from a Python file, or from a file of another system."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from synchro.flow.bulk import in_bulk
from synchro.flow.mistakes import OF_USERS, summary_in
from synchro.flow.net import FlowError, Net

MODULE = "__flow__"
loading: list[Path] = []
"""The Python files that are being loaded."""


@dataclass
class Watch:
    """What the engine's hub is made of."""

    state: Mapping[str, Any]
    predicates: Sequence[Any]
    regions: Mapping[str, Sequence[str]]


@dataclass
class Definition:
    """`folder` is where relative paths start, and `arguments` what the file finds in `sys.argv`."""

    net: Net
    folder: Path
    file: Path | None = None
    watch: Watch | None = None
    arguments: Sequence[str] = ()


class Found(BaseException):
    """Ends the loading of a file that calls `flow.run()`."""


@in_bulk()
def load(path: str | os.PathLike[str], arguments: Sequence[str] = (), folder: Path | None = None) -> Definition:
    """A Python file is executed in its own folder. No activity runs. `folder` is where the paths of a DAG start."""
    file = Path(os.path.abspath(path))
    if file.suffix.lower() != ".py":
        from synchro.flow import formats

        folder = folder or formats.start_folder(Path(path))
        return Definition(formats.load(path, folder), folder, file)
    try:
        source = file.read_bytes()
    except OSError as error:
        raise FlowError(f"cannot read {path}: {error.strerror}") from None
    from synchro.flow.builder import Flow

    module = sys.modules[MODULE] = ModuleType(MODULE)
    module.__file__ = str(file)
    try:
        with _as_script(file, arguments):
            try:
                exec(compile(source, file, "exec"), vars(module))
                flows = [each for each in vars(module).values() if isinstance(each, Flow) and each.is_outermost]
                flows = [module.flow] if isinstance(getattr(module, "flow", None), Flow) else list(dict.fromkeys(flows))
            except Found as found:
                flows = list(found.args)
            if len(flows) != 1:
                raise FlowError(f'it defines {"several flows" if flows else "no flow"}; give one the name "flow"')
            return flows[0].definition(file, arguments)
    except OF_USERS as error:
        raise FlowError(summary_in(str(file), str(path), error)) from None


@contextlib.contextmanager
def _as_script(file: Path, arguments: Sequence[str]) -> Iterator[None]:
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    earlier = sys.argv, sys.dont_write_bytecode
    sys.argv, sys.dont_write_bytecode = [str(file), *arguments], True
    loading.append(file)
    try:
        with contextlib.chdir(file.parent):
            yield
    finally:
        loading.pop()
        sys.argv, sys.dont_write_bytecode = earlier
