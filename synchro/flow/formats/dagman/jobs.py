"""Turns the commands of a submit description into a job, and refuses those that cannot be honoured."""

import math
import os
import re
from typing import Any, TypedDict, cast

from synchro.flow.formats.dagman import quoting, submit
from synchro.flow.formats.dagman.expressions import holds
from synchro.flow.formats.dagman.macros import Macros
from synchro.flow.formats.source import Where, quoted

_HERE = ("local", "scheduler")
_UNIVERSES = ("vanilla", "standard", *_HERE)
_UNSUPPORTED_IF_TRUE = {"hold", "skip_if_dataflow", "interactive"}
# Each of these changes what runs, when, or where its files go. Other unknown names are macros, as in HTCondor.
_UNSUPPORTED = {
    *("container_image", "docker_image", "my.singularityimage", "my.dockerimage", "my.containerimage"),
    *("grid_resource", "vm_type", "jar_files", "remote_initialdir", "mount_under_scratch", "file_remaps"),
    *("output_destination", "output_directory", "transfer_plugins", "public_input_files", "append_files"),
    *("deferral_time", "cron_minute", "cron_hour", "cron_day_of_month", "cron_month", "cron_day_of_week"),
    *("my.precmd", "my.postcmd", "tool_daemon_cmd", "arguments2", "environment2", "noop_job_exit_signal"),
    *_UNSUPPORTED_IF_TRUE,
}
_PERIODIC = ("periodic_remove", "periodic_hold")
_ALIASES = {
    "arguments": ("args",),
    "environment": ("env",),
    "initialdir": ("initial_dir", "iwd"),
    "input": ("stdin",),
    "output": ("stdout",),
    "error": ("stderr",),
    "priority": ("prio",),
    "request_cpus": ("requestcpus", "my.requestcpus"),
    "request_gpus": ("requestgpus", "my.requestgpus"),
    "request_memory": ("requestmemory", "my.requestmemory"),
    "transfer_input_files": ("transferinputfiles",),
    "transfer_output_files": ("transferoutputfiles",),
    "transfer_output_remaps": ("transferoutputremaps",),
    "should_transfer_files": ("shouldtransferfiles",),
    "allowed_execute_duration": ("allowed_job_duration", "my.maxruntime"),
    "checkpoint_exit_code": ("my.successcheckpointexitcode",),
}
_SIZE = re.compile(r"(\d{1,15}(?:\.\d*)?)\s*([KMGT]?)i?B?", re.IGNORECASE)


class Transfer(TypedDict):
    inputs: list[str]
    outputs: list[str] | None
    """None for every file that is new or changed at the top of the sandbox."""
    remaps: dict[str, str]
    keep_paths: bool
    only_on: int | None
    """The one exit status after which outputs come back."""


class Job(TypedDict, total=False):
    """The program and the folder are relative to the node's folder, and all other paths to `folder`."""

    id: str
    program: str
    arguments: list[str]
    folder: str
    environment: dict[str, str]
    input: str
    output: str
    error: str
    cores: int
    gpus: int
    memory: int
    wall_time: float
    priority: float
    here: bool
    transfer: Transfer
    checkpoint: int
    policy: dict[str, str]
    """on_exit_remove, on_exit_hold and periodic_release, as expressions."""
    noop: int
    """The exit status of a job that only pretends to run."""


class Commands:
    """The submit commands among the macros."""

    def __init__(self, macros: Macros) -> None:
        self.macros = macros

    def key(self, name: str) -> str:
        if name not in self.macros:
            for alias in _ALIASES.get(name, ()):
                if alias in self.macros:
                    return alias
        return name

    def text(self, name: str) -> str:
        return self.macros.get(self.key(name))

    def where(self, name: str) -> Where:
        return self.macros.where(self.key(name))

    def flag(self, name: str, default: bool = False) -> bool:
        return submit.truth(text, self.macros, self.where(name)) if (text := self.text(name)) else default

    def choice(self, name: str, choices: tuple[str, ...]) -> str:
        """The first choice is the default."""
        if (word := self.text(name).lower() or choices[0]) not in choices:
            raise self.where(name).error(f"{name} = {quoted(word)} is not supported; only {', '.join(choices)} are")
        return word

    def number(self, name: str, least: int = 0) -> int | None:
        if not (text := self.text(name)) or (value := self.macros.evaluate(text, self.where(name))) is None:
            return None
        if not isinstance(value, int | float) or not least <= value < 2**31:
            raise self.where(name).error(f"{name} must be a number, {least:,} or more, not {quoted(text)}")
        return math.ceil(value)

    def names(self, name: str) -> list[str]:
        return [word for part in self.text(name).strip('"').split(",") if (word := part.strip())]

    def refuse_unsupported(self) -> None:
        self.choice("universe", _UNIVERSES)
        for name in sorted(_UNSUPPORTED.intersection(self.macros.names())):
            if self.flag(name) if name in _UNSUPPORTED_IF_TRUE else self.text(name):
                raise self.where(name).error(f"{name.replace('my.', '+')} is not supported")
        for name in _PERIODIC:
            # The common kind only clears away held jobs, and those fail here anyway.
            if not (text := self.text(name)):
                continue
            where = self.where(name)
            if any(holds(text, {"jobstatus": status}, where) is not False for status in (1, 2)):
                raise where.error(f"{name} is supported for held jobs only; limit time by allowed_execute_duration")

    def job(self, identity: str, priority: int) -> Job:
        self.refuse_unsupported()
        here = self.choice("universe", _UNIVERSES) in _HERE
        if shell := self.text("shell"):
            program, arguments = "/bin/sh", ["-c", shell]
        elif program := self.text("executable"):
            arguments = quoting.arguments(self.text("arguments"), self.where("arguments"))
        else:
            raise self.where("executable").error('there is no "executable"')
        found: dict[str, Any] = {
            "id": identity,
            "program": program,
            "arguments": arguments,
            "folder": self.text("initialdir"),
            "environment": quoting.environment(self.text("environment"), self.where("environment")),
            **{stream: self.text(stream) for stream in ("input", "output", "error")},
            "cores": self.number("request_cpus"),
            "gpus": self.number("request_gpus"),
            "memory": self.memory(),
            "wall_time": self.number("allowed_execute_duration"),
            "priority": self.number("priority", -(2**31)) or priority,
            "here": here,
            "transfer": None if here else self.transfer(),
            "checkpoint": self.number("checkpoint_exit_code", 1),
            "policy": self.policy(),
        }
        job = cast(Job, {key: value for key, value in found.items() if value})
        if self.flag("noop_job"):
            job["noop"] = self.number("noop_job_exit_code") or 0
        return job

    def memory(self) -> int | None:
        """In bytes. A bare number counts MiB."""
        if match := _SIZE.fullmatch(self.text("request_memory")):
            return math.ceil(float(match[1]) * (1024 << 10 * "KMGT".index(match[2].upper() or "M")))
        return (self.number("request_memory") or 0) << 20

    def transfer(self) -> Transfer | None:
        """None if the job runs in its initial folder, as HTCondor runs it on a shared file system."""
        wish = self.choice("should_transfer_files", ("if_needed", "yes", "no", "true", "false"))
        when = self.choice("when_to_transfer_output", ("on_exit", "on_exit_or_evict", "on_success"))
        inputs, remaps = self.names("transfer_input_files"), self.remaps()
        outputs = self.names("transfer_output_files") if self.text("transfer_output_files") else None
        if wish in ("no", "false") or (wish == "if_needed" and not (inputs or remaps or outputs is not None)):
            return None
        return Transfer(
            inputs=inputs,
            outputs=outputs,
            remaps=remaps,
            keep_paths=self.flag("preserve_relative_paths"),
            only_on=self.number("success_exit_code") or 0 if when == "on_success" else None,
        )

    def remaps(self) -> dict[str, str]:
        remaps = {}
        for entry in filter(str.strip, re.split(r"(?<!\\);", self.text("transfer_output_remaps").strip('"'))):
            sides = [re.sub(r"\\([;=])", r"\1", side.strip()) for side in re.split(r"(?<!\\)=", entry, maxsplit=1)]
            if len(sides) != 2 or not all(sides):
                raise self.where("transfer_output_remaps").error(f"{quoted(entry)} must have the form name = new name")
            remaps[os.path.normpath(sides[0])] = sides[1]
        return remaps

    def policy(self) -> dict[str, str]:
        policy = {name: text for name in ("on_exit_remove", "on_exit_hold") if (text := self.text(name))}
        if policy.get("on_exit_hold") and self.text("periodic_release"):
            policy["periodic_release"] = self.text("periodic_release")
        retries, success, until = self.number("max_retries"), self.number("success_exit_code"), self.text("retry_until")
        for name, text in {**policy, "retry_until": until or "0"}.items():
            holds(text, {}, self.where(name))  # a mistake in it should not wait for the job to end
        if retries is not None or success is not None or until:
            reasons = [
                f"NumJobCompletions > {2 if retries is None else retries}",
                f"ExitCode =?= {success or 0}",
                f"ExitCode =?= {until}" if until.isdigit() else until,
                policy.get("on_exit_remove"),
            ]
            policy["on_exit_remove"] = " || ".join(f"({reason}) =?= true" for reason in reasons if reason)
        return policy
