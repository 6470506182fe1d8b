"""Turns a Flow into a net: finds what each activity waits for, and what each join and region cancels."""

from typing import TYPE_CHECKING

from synchro.flow.activity import Activity
from synchro.flow.bulk import in_bulk
from synchro.flow.cancelling import add_canceller
from synchro.flow.handling import Handling
from synchro.flow.net import FlowError, Net
from synchro.flow.refs import RESULT, Ref, Scope, leaves, leniently
from synchro.flow.stages import CANCELLED, Stages
from synchro.flow.values import fingerprint

if TYPE_CHECKING:
    from synchro.flow.builder import Flow


def _expand(flow: "Flow") -> None:
    for activity in flow.activities.values():
        if activity.expand:
            activity.expand()
        for inner in (*activity.inner, *activity.compensations.values()):
            _expand(inner)


@in_bulk()
def net_of(flow: "Flow", name: str) -> Net:
    _expand(flow)
    return _net(flow, name)


def _net(flow: "Flow", name: str) -> Net:
    net, activities = Net(name), list(flow.activities.values())
    needs = {each: _needs(each) for each in activities}
    regions = _regions(flow, needs)
    cancellable = {member for region in regions.values() for member in region}
    working: dict[Activity, list[str]] = {}
    for activity in activities:
        inner = (*activity.inner, *activity.compensations.values())
        activity.nets = {each: _net(each, each.name or activity.name) for each in inner}
        stages = Stages(net, activity, [each.name + RESULT for each in needs[activity]], activity in cancellable)
        if inner:
            stages.signature += fingerprint([each.returns for each in inner])
        if activity in regions:
            cancels = [name for member in regions[activity] for name in working[member]]
            add_canceller(stages, cancels, [member.name + CANCELLED for member in regions[activity]])
        else:
            stages.add_work()
            if activity.handlers:
                Handling(stages).add()
        working[activity] = stages.working
    if flow.outer:
        net.result = lambda binding: leniently(flow.returns, Scope(binding, flow.depth))
    return net


def _needs(activity: Activity) -> list[Activity]:
    found = dict.fromkeys(ref for ref in activity.uses() if isinstance(ref, Activity) and ref.flow is activity.flow)
    for each in found:
        if each.number >= activity.number:
            raise FlowError(
                f'a handler or a rule of "{activity.name}" uses "{each.name}", which does not come before it'
            )
    return list(found)


def _regions(flow: "Flow", needs: dict[Activity, list[Activity]]) -> dict[Activity, list[Activity]]:
    regions = {each: list(each.region) for each in needs if each.region}
    if not regions:
        return regions
    users: dict[Ref, set[Activity | None]] = {each: {None} for each in leaves(flow.returns)}
    for activity, needed in needs.items():
        for each in needed:
            users.setdefault(each, set()).add(activity)
    for join in [each for each in regions if each.kind == "first"]:
        inside, pending = {join: None}, list(join.region) if join.options["cancel"] else []
        for each in pending:
            if each not in inside and all(user in inside for user in users[each]):
                inside[each] = None
                pending += needs[each]
        regions[join] = list(inside)[1:]
    return regions
