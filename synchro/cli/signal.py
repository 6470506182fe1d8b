"""`synchro signal`: steers the programs of a hub by hand."""

import argparse
import json
import os
from typing import Any

from synchro.cli import CommandError


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME")
    add("data", nargs="?", default="null", metavar="DATA", help="JSON, or plain text")
    add("--to", metavar="MEMBER", action="append", help="a member or a region; by default all")
    add("--retain", action="store_true", help="also give it to members that join later")
    add("--hub", metavar="FILE", help="the connection file (default: SYNCHRO_HUB, or hub.json)")


def value(text: str) -> Any:
    try:
        return json.loads({"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}.get(text, text))
    except (ValueError, RecursionError) as error:
        if text.startswith(("{", "[", '"')) or text in ("True", "False", "None"):
            raise CommandError(
                f"{text:.80} is not JSON, which has true, false, null and double quotes: {error}"
            ) from None
        return text


def main(options: argparse.Namespace) -> int:
    from synchro.core.errors import listed
    from synchro.hub import send_signal

    file = options.hub or os.environ.get("SYNCHRO_HUB") or "hub.json"
    try:
        members = send_signal(file, options.name, value(options.data), options.to, options.retain)
    except (TypeError, ValueError) as error:
        raise CommandError(str(error)) from None
    if members is None:
        print("taken by the hub")
    elif members:
        print(f"sent to {listed(members, 'the program')}")
    elif options.retain:
        print("kept for members that join later")
    else:
        raise CommandError("no such program is running; --retain keeps a signal for those that join later")
    return 0
