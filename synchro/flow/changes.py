"""Tells whether a definition has changed, and puts a run's cases under a net: on a resume, or while it runs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from synchro.core.errors import listed
from synchro.flow.bulk import in_bulk
from synchro.flow.case import Case, Firing
from synchro.flow.groups import continues
from synchro.flow.mistakes import summary
from synchro.flow.net import FlowError, Net, Transition
from synchro.flow.stepper import Stepper, work_of
from synchro.flow.values import digest, fingerprint
from synchro.flow.work import Cases, Process, Work


@in_bulk()
def signatures(net: Net, folder: Path) -> dict[str, str]:
    """By activity. They stay the same when the flow's folder is moved."""
    texts: dict[str, str] = {}
    for each in net.transitions.values():
        action = each.action
        work = fingerprint(action) if isinstance(action, Work) and not isinstance(action, Cases) else ""
        inner = [signatures(inner, folder) for inner in each.nets]
        marks = [len(net.places[place]) for place in each.takes[:100]]
        shape = (each.takes, marks, each.routes, each.reads, each.unless, each.resets, each.cancels, each.events)
        name = each.activity or each.name
        texts[name] = f"{texts.get(name, '')}{shape}{each.signature}{work}{inner}"
    here = f"{folder}/" if folder != folder.parent else "\0"
    return {name: digest(text.replace(here, "").replace(here[:-1] + "'", "'")) for name, text in texts.items()}


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Empty if there are none."""
    sorts = {
        "changed": [name for name in new if name in old and old[name] != new[name]],
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
    }
    return "; ".join(f"{sort} {listed(names, 'part').partition(' ')[2]}" for sort, names in sorts.items() if names)


def unnamed(net: Net, prefix: str = "") -> dict[str, list[str]]:
    """The activities that are told apart only by their order: for each, the stem of its name and its digest."""
    found = {}
    for each in net.transitions.values():
        if each.hints and (mark := each.hints.get("unnamed")):
            found[f"{prefix}{each.activity}"] = [prefix + mark[0], digest(mark[1])]
        for inner in each.nets:
            found |= unnamed(inner, f"{prefix}{each.activity}/{inner.name + '/' if len(each.nets) > 1 else ''}")
    return found


def check_names(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> None:
    """Adding, removing or moving one of several unnamed activities would hand its result to another."""
    resized = {(old.get(name) or new[name])[0] for name in old.keys() ^ new.keys()}
    earlier = {tuple(each) for each in old.values()}
    for name, each in new.items():
        if old.get(name, each) != each and (each[0] in resized or tuple(each) in earlier):
            raise FlowError(
                f'"{name}" may now be another activity, since those without a name are numbered in their order. '
                "Nothing was changed. Give each new one a name, and those that have moved the names that they had"
            )


def take_up(stepper: Stepper, net: Net, changed: bool) -> None:
    """Work that has started goes on as it is. Work that has not is made afresh. If this raises, nothing has changed."""
    survey = list(_survey(stepper.state.cases[0], net, changed))
    firings = [firing for _, _, found in survey for firing, _, _ in found]
    for case, inner, found in survey:  # outer ones first, since they name the inner ones
        for firing, _, work in found:
            if not work and firing.acting:
                stepper.retire(firing)
            firing.work, firing.acting = work, bool(work)
        stepper.bind(case, inner)
        for firing, transition, _ in found:
            if transition:
                stepper.attach(firing, transition)
            else:
                stepper.state.commit("undo", case.number, firing.name)
    for firing in firings:
        if firing.attempt and firing not in stepper.attempts.running:
            stepper.attempts.adopt(firing)
            if firing.stop:
                stepper.attempts.cancel(firing)
        elif firing.group:
            firing.group.next = 0
            stepper.offer(firing)
    for firing in firings:
        if stepper.is_open(firing) and not firing.acting:
            stepper.proceed(firing)


def retry_failed(stepper: Stepper, case: Case) -> None:
    """In a case that is still open, and in those inside it. A net that must be rearmed waits for its end."""
    if not (case.net.rearm or case.stopping):
        stepper.retry(case)
        for firing in case.firings.values():
            if firing.group and isinstance(firing.work, Cases) and not (firing.stop or firing.work.eager):
                stepper.state.commit("forgive", case.number, firing.name)
                for inner in firing.group.open.values():
                    retry_failed(stepper, inner)


_Found = tuple[Firing, Transition | None, Work | None]


def _survey(case: Case, net: Net, changed: bool) -> Iterator[tuple[Case, Net, list[_Found]]]:
    """Each open case with its net, and each firing with its transition and, if that has started, its work."""
    found: list[_Found] = []
    for firing in case.firings.values():
        transition = net.transitions.get(firing.name)
        if transition and list(transition.takes) != list(firing.takes):
            transition = None
        # Tokens cannot go back to a place in the middle of an activity that the new net lacks.
        stranded = not transition and any(each not in net.places and each not in case.seeded for each in firing.takes)
        started = firing.attempt or firing.group or stranded
        found.append((firing, transition, _started_work(firing, transition, changed) if started else None))
    yield case, net, found
    for firing, transition, work in found:
        if firing.group and transition and isinstance(work, Cases):
            for inner in firing.group.open.values():
                inner.situate(case.prefix + (transition.activity or transition.name), work)
                yield from _survey(inner, work.net, changed)


def _started_work(firing: Firing, transition: Transition | None, changed: bool) -> Work:
    name = firing.prefix + firing.name
    try:
        work = work_of(firing, transition) if transition else None
    except Exception as error:
        raise FlowError(f'"{name}" has started, and its work cannot be made again: {summary(error)}') from None
    if group := firing.group:
        if isinstance(work, Cases) and group.size <= len(work.items) and (not changed or continues(group, work)):
            return work
    elif isinstance(work, Process):
        return work
    raise FlowError(
        f'"{name}" has started, and the change removes it, or alters its steps or its items; let it end first'
    )
