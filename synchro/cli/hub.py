"""`synchro hub`: runs a hub until it is stopped, or until the members that it was told to expect have ended."""

import argparse
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from synchro.cli import CommandError, amount, count
from synchro.cli.signal import value


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--predicates", metavar="FILE", action="append", default=[], help="a module; it may define state and regions")
    add("--field", metavar="NAME=VALUE", action="append", default=[], help="a field and its initial value, in JSON")
    add("--expect", metavar="NAME", action="append", default=[], help="count it as a member before it joins")
    add("--file", default="hub.json", help="the connection file to write (default: %(default)s)")
    add("--bind", default="127.0.0.1", metavar="ADDRESS", help="where to listen (default: %(default)s)")
    add("--advertise", metavar="HOST", help="where members reach it, if that is not the address that it binds to")
    add("--port", type=count, default=0, help="by default any that is free")
    add("--patience", type=amount, default=60, metavar="S", help="out of reach for longer is failed (default: 60)")
    add("--record", metavar="DIR", help="record reports and signals there")


def _declared(options: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    from synchro.system.sources import as_sources, import_file

    as_sources(options.predicates)
    state: dict[str, Any] = {}
    regions: dict[str, Any] = {}
    for module in (import_file(Path(file).resolve()) for file in options.predicates):
        for name, known in (("state", state), ("regions", regions)):
            if not isinstance(more := getattr(module, name, {}), dict):
                raise CommandError(f"in {module.__file__}, {name} must be a dict, not {more!r:.80}")
            known |= more
    for field in options.field:
        name, equals, initial = field.partition("=")
        if not equals:
            raise CommandError(f"--field {field} lacks an initial value, as in --field {name}=0.0")
        state[name] = value(initial)
    return state, regions


def main(options: argparse.Namespace) -> int:
    from synchro import balance, search
    from synchro.hub import Hub

    settings = {name: getattr(options, name) for name in ("file", "bind", "advertise", "port", "patience", "record")}
    with ExitStack() as stack:
        try:
            state, regions = _declared(options)
            hub = Hub(state, options.predicates, regions, members=options.expect, **settings)
            services = [search.serve(hub), balance.serve(hub)]
            stack.enter_context(hub)
        except OSError as error:
            raise CommandError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
        except (TypeError, ValueError) as error:
            raise CommandError(str(error)) from None
        for service in services:
            stack.callback(service.close)
        hub.on_status(lambda member, status: print(f"{member}: {status}", file=sys.stderr, flush=True))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: hub.stop())
        print(f"listening at {hub.address}; programs join with SYNCHRO_HUB={hub.file}", file=sys.stderr, flush=True)
        status = hub.run(None if options.expect else lambda: False)
    return int("failed" in status.values())
