"""Keeps the result of work whose checks have failed, so that mending a check does not cost the work."""

from typing import Any

from synchro.flow.activity import Activity, Now
from synchro.flow.values import digest, fingerprint

KEPT = "kept"
"""The key in an activity's state."""
CHECKS = ("parse", "ensure", "post", "until", "limit")
_WITHOUT_EFFECT = ("after", "when", "require", "retries", "retry_delay", "timeout", "wall_time", "priority", "width")


def keep(activity: Activity, result: Any) -> dict[str, Any]:
    return {KEPT: {"result": result, "work": _of_work(activity), "checks": _of_checks(activity)}}


def result(now: Now) -> Any:
    return now.state[KEPT]["result"]


def holds(now: Now) -> bool:
    """Whether there is a result, of the work as it is now defined."""
    return KEPT in now.state and bool(now.state[KEPT]["work"] == _of_work(now.activity))


def is_to_blame(now: Now) -> bool:
    """Checks that reject a result again without having been changed are taken to be right."""
    return bool(now.state[KEPT]["checks"] == _of_checks(now.activity))


def _of_checks(activity: Activity) -> str:
    return digest(fingerprint([activity.options.get(key) for key in CHECKS]))


def _of_work(activity: Activity) -> str:
    options = {key: value for key, value in activity.options.items() if key not in (*CHECKS, *_WITHOUT_EFFECT)}
    return digest(fingerprint((activity.kind, activity.inputs, options, _inside(activity))))


def _inside(activity: Activity) -> list[Any]:
    return [
        (inner.returns, [(each, each.inputs, each.options, _inside(each)) for each in inner.activities.values()])
        for inner in activity.inner
    ]
