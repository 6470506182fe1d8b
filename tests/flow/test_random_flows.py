"""Random flows give what a plain interpreter gives and run no job twice, through failures, crashes and resumes.

FLOW_SEEDS=1000 tries more of them.
"""

import contextlib
import os
import random
from collections import Counter
from pathlib import Path

import pytest
from flows import log

import synchro
from synchro.flow import journal
from synchro.flow.handlers import restart

KINDS = ["call", "call", "job", "all", "taken", "first", "cancel", "subflow", "sweep", "loop"]


def invent(chance, depth=0, known=1):
    """Steps of a flow. Each names earlier values by position: those of the flows around it, and then its own."""
    steps = []
    for own in range(chance.randint(1, 5 - depth)):
        kind = chance.choice(KINDS[: 3 if not own else 7 if depth == 2 else None])
        first = known if kind in ("taken", "first", "cancel") else 0
        steps.append(
            {
                "kind": kind,
                "sources": [chance.randrange(first, known + own) for _ in range(chance.randint(1, 3))],
                "when": chance.randrange(known + own) if chance.random() < 0.25 else None,
                "salt": chance.randrange(100),
                "fault": chance.choice([None, None, "resume", "retry", "handler", "checkpoint", "post"]),
                "body": invent(chance, depth + 1, known + own + 1) if kind in KINDS[7:] else None,
            }
        )
    return steps


def mix(value, salt=0):
    return (sum(mix(each) * at for at, each in enumerate(value, 2)) if type(value) is list else value or 0) % 97 + salt


def outer_uses(step, known):
    inner = [each for part in step["body"] or () for each in outer_uses(part, known)]
    return [each for each in (*step["sources"], step["when"], *inner) if each is not None and each < known]


def interpret(steps, values, path, jobs):
    """None is what was skipped."""
    values = list(values)
    for number, step in enumerate(steps):
        kind, name, given = step["kind"], f"{path}s{number}", [values[each] for each in step["sources"]]
        needed = [step["when"]] if kind == "taken" else outer_uses(step, len(values))
        condition = 1 if step["when"] is None else values[step["when"]]
        if kind in ("first", "cancel"):  # of values that are all the same, and of a job that never ends
            value = 0 if any(each is not None for each in given) else None
        elif any(each is not None and values[each] is None for each in needed) or condition % 3 == 0:
            value = None
        elif kind == "taken":
            value = mix(given) if (given := [each for each in given if each is not None]) else None
        elif kind in ("call", "job", "all"):
            value = mix(given, step["salt"])
            jobs.update([name] * (kind == "job"))
        elif kind == "loop":
            value = mix(given)
            for turn in range(2):
                value = mix(interpret(step["body"], [*values, value], f"{name}/{turn}/", jobs)[-1])
        else:
            items = [mix(given)] if kind == "subflow" else range(mix(given) % 3)
            value = mix([interpret(step["body"], [*values, each], f"{name}/{each}/", jobs)[-1] for each in items])
        values.append(value)
    return values


def once(name):
    """False the first time."""
    with contextlib.suppress(FileExistsError):
        Path(name.replace("/", "-")).touch(exist_ok=False)
        return False
    return True


def work(name, given, salt, faulty):
    assert not faulty or once(name)
    return mix(given, salt)


def build(flow, steps, values, path):
    values = list(values)
    for number, step in enumerate(steps):
        values.append(add(flow, step, values[:], f"{path}s{number}"))
    return values


def add(flow, step, values, name):
    kind, fault, given = step["kind"], step["fault"], [values[each] for each in step["sources"]]
    options = {"when": None if step["when"] is None else values[step["when"]] % 3 != 0}
    if kind == "first":
        return settled(flow, flow.first(*given, cancel=False) * 0)
    if kind == "cancel":
        due = flow.taken(some := flow.taken(*given), flow.all())
        stop = flow.cancel(flow.command("sleep 600", after=due), after=flow.command("true", after=due))
        return flow.call(lambda *_: 0, some, stop, inline=True)
    options["retries"] = int(fault == "retry")
    if kind == "taken":
        return settled(flow, flow.taken(*given, **options).apply(mix))
    if kind == "all":
        return settled(flow, flow.all(*given, **options).apply(mix, step["salt"]))
    total = given[0].apply(lambda _, given: mix(given), given)
    if kind == "call":
        made = flow.call(
            work, name, given, step["salt"], fault in ("resume", "retry", "handler"), inline=True, **options
        )
    elif kind == "job":
        status, mark = {None: 0, "post": 0, "checkpoint": 75}.get(fault, 1), f"$(echo {name} | tr / -)"
        line = f"[ {status} = 0 -o -e {mark} ] || {{ touch {mark}; exit {status}; }}; echo {name} >> log"
        post = f"[ -e {mark} ] || ! touch {mark}" if fault == "post" else None
        made = flow.command(f"{line}; echo {total + step['salt']}", parse=int, post=post, **options)
    elif kind == "loop":

        def turn(inner, state):
            last = build(inner, step["body"], [*values, state[1]], f"{name}/{state[0]}/")[-1]
            return state[0] + 1, inner.taken(last, inner.all()).apply(lambda found: mix(found[0] or 0))

        made = flow.loop(turn, (0, total), until=lambda state: state[0] == 2, **options)
    else:

        def case(inner, item):
            return build(inner, step["body"], [*values, item], f"{name}/{item}/")[-1]

        if kind == "subflow":
            made = flow.subflow(case, total, **options)
        else:
            items = (total % 3).apply(range)
            made = flow.sweep(case, {"item": items}, width=step["salt"] % 3 or None, **options)
    if fault == "handler":
        made.on("timeout" if step["body"] else "failure", restart())
    ending = {"loop": lambda state: state[1], "subflow": lambda value: mix([value]), "sweep": mix}.get(kind)
    return settled(flow, made.apply(ending)) if ending else made


def settled(flow, value):
    return flow.call(lambda value: value, value, inline=True)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLOW_SEEDS", 12))))
def test_a_random_flow(flow, monkeypatch, seed):
    chance, jobs = random.Random(seed), Counter()
    expected = interpret(steps := invent(chance), [seed], "", jobs)
    write = journal.Journal.write

    def dying(self, records, notes):
        if (luck := chance.random()) > 0.05:
            write(self, records, notes)
        if luck < 0.1:
            raise Crash

    if seed % 2:
        monkeypatch.setattr(journal.Journal, "write", dying)
        monkeypatch.setattr("synchro.flow.engine._STEPS", 5)
    for _ in range(500):
        flow = synchro.Flow()
        made = build(flow, steps, [settled(flow, seed)], "")
        with contextlib.suppress(Crash):
            if (result := (flow.resume if Path("run").exists() else flow.run)("run", check=False, slots=4)).ok:
                break
    assert ([result[each] for each in made], Counter(log())) == (expected, jobs)
