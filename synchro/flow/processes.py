"""Makes the work of commands, MPI programs and functions from the builder's options."""

import os
from collections.abc import Iterator
from functools import partial
from numbers import Number
from typing import Any

from synchro.flow import jobs, shell
from synchro.flow.activity import OF_JOB, OF_PROCESS, Now
from synchro.flow.net import FlowError
from synchro.flow.refs import OUTPUT, Ref, Text, copied, inside, scan, secured
from synchro.flow.work import Call, Command, Inline, Outcome, Work
from synchro.launchers import program

_OF_STEP = ("cwd", "private", "env")
_STEPS_AT_ONCE = 8


def as_words(command: Any) -> Any:
    """A string goes to the shell. Values in it are the shell's arguments, so it never reads them as code."""
    command = scan(command)
    if isinstance(command, Text):
        fixed, values = command.operands[::2], command.operands[1::2]
        return scan(["/bin/sh", "-c", shell.script(fixed), "sh", *values])
    if isinstance(command, str):
        return ["/bin/sh", "-c", command]
    if isinstance(command, Ref):
        return command
    if isinstance(command, os.PathLike | list | tuple) and command:
        return list(words(command))
    raise FlowError(
        f"a command is a list of the program and its arguments, or a line for the shell, not {command!r:.80}"
    )


def words(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from (each,) if type(each) is str else words(each)
    elif isinstance(value, str | os.PathLike | Number):
        yield str(value)
    else:
        raise FlowError(f"{value!r:.80} cannot be a word of a command; give text, a path, a number or a list of those")


def _word(value: Any) -> str:
    return " ".join(words(value))


def _fields(now: Now, keys: tuple[str, ...] = (*OF_PROCESS, *OF_JOB)) -> dict[str, Any]:
    given = now.activity.options.keys() | now.state.get("options", {}).keys()
    fields = {key: value for key in given.intersection(keys) if (value := now.option(key)) is not None}
    if not fields:
        return fields
    for key in fields.keys() & {"cwd", "stdin", "stdout", "stderr"}:
        fields[key] = _word(fields[key])
    for key in fields.keys() & {"env", "inputs", "outputs"}:
        fields[key] = {_word(name): _word(value) for name, value in fields[key].items()}
    if "category" in fields:
        fields["category"] = tuple(fields["category"])
    fields["options"] = {key: fields.pop(key) for key in OF_JOB if key in fields}
    return fields


def command(now: Now) -> Work:
    return Command(list(words(now.get(now.activity.inputs))), **_fields(now))


def mpi_program(now: Now) -> Work:
    fields, arguments = _fields(now), list(words(now.get(now.activity.inputs)))
    if fields.get("private") and os.path.isfile(arguments[0]):
        arguments[0] = os.path.abspath(arguments[0])
    workers, predicates = now.option("workers"), list(words(now.option("predicates", ())))
    job = program(*arguments, workers=workers, folder=".", predicates=predicates, env=fields.get("env", {}))
    # The synchronizer sleeps, so it takes no slot.
    fields = {"slots": workers * fields.get("cores", 1), **fields, "env": job.env, "ranks": job.ranks}
    return Command([str(each) for each in job.command], **fields)


def call(now: Now) -> Work:
    inline = now.option("inline")
    function, arguments = copied(now.activity.inputs, now.scope) if inline else now.get(now.activity.inputs)
    changed = now.state.get("parameters", {})
    given = copied(now.activity.options.get("keywords", {}), now.scope) if inline else now.option("keywords", {})
    keywords = {key: changed.get(key, value) for key, value in given.items()}
    if inline:
        return Inline(partial(inside, partial(function, *arguments, **keywords)))
    return Call(function, arguments, keywords, **_fields(now))


def step(part: str, now: Now) -> Work:
    """A pre or post step runs on the engine's host, in the activity's working folder."""
    what = now.option(part)
    fields: dict[str, Any] = _fields(now, _OF_STEP) | {"here": True, "category": ("pre and post steps", _STEPS_AT_ONCE)}
    return Call(what, **fields) if callable(what) else Command(list(words(what)), **fields)


def output_token(now: Now, outcome: Outcome) -> str:
    """Names the file relative to the run's folder, or with "./" to the flow's, so that both can be moved."""
    assert outcome.folder
    if (name := now.option("stdout")) is None:
        token = f"{OUTPUT}{outcome.folder}/stdout"
    else:
        private = now.option("private")
        folder = jobs.private_folder(outcome.folder) if private else os.path.join(".", now.option("cwd", ""))
        token = OUTPUT + os.path.join(folder, name)
    return secured(token, now.scope.binding.run_folder)
