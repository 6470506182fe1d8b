"""How a command reaches a running engine, from any host: a file in the run's folder, answered by another."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from synchro.flow.journal import engine_of, require_run
from synchro.flow.net import FlowError

FOLDER = "requests"
_ASKED, _ANSWERED = ".asked", ".answered"


class NoEngine(FlowError):
    """Nothing has taken the request."""


def _leave(path: Path, content: dict[str, Any]) -> None:
    (partial_file := path.with_suffix(".partial")).write_text(json.dumps({"version": 1, **content}))
    partial_file.replace(path)


def ask(run_folder: Path, do: str, **details: Any) -> str:
    """Returns once the journal has what was asked."""
    require_run(run_folder)
    asked = run_folder / FOLDER / f"{time.time_ns()}-{os.urandom(4).hex()}{_ASKED}"
    answered = asked.with_suffix(_ANSWERED)
    try:
        asked.parent.mkdir(exist_ok=True)
        _leave(asked, {"do": do, **details})
        while not answered.exists():
            if not engine_of(run_folder) and not answered.exists():
                raise NoEngine(f"no engine is running {run_folder}; start one with `synchro flow resume {run_folder}`")
            time.sleep(0.05)
        answer = json.loads(answered.read_bytes())
    except OSError as error:
        raise FlowError(f"cannot write in {asked.parent}: {error.strerror}") from None
    finally:
        for file in (asked, answered):
            with contextlib.suppress(OSError):
                file.unlink()
    if answer["error"]:
        raise FlowError(answer["error"])
    return str(answer["text"])


def take(run_folder: Path) -> Iterator[tuple[dict[str, Any], Callable[[str | None, str | None], None]]]:
    """Each request, oldest first, with the function that takes its answer or its error."""
    folder = f"{run_folder}/{FOLDER}"
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if name.endswith(_ASKED):
            path = Path(folder, name)
            try:
                request = json.loads(path.read_bytes())
                path.unlink()
            except (OSError, ValueError, RecursionError):
                continue
            answer = partial(_answer, path.with_suffix(_ANSWERED))
            match request:
                case (
                    {"version": 1, "do": "halt" | "update"}
                    | {"version": 1, "do": "open" | "block" | "cancel", "activity": str(), "data": _}
                    | {"version": 1, "do": "throw", "activity": str(), "event": str(), "data": _}
                ):
                    yield request, answer
                case _:  # as from a later synchro
                    answer(None, f"the engine does not know the request {request!r:.80}; ask with the same synchro")


def _answer(path: Path, text: str | None, error: str | None) -> None:
    with contextlib.suppress(OSError):
        _leave(path, {"text": text, "error": error})
