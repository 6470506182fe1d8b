"""A script that hangs is suspended, cleaned up after, and restarted with more time, until it gets through.

synchro flow run timeout.py
"""

import synchro
from synchro.flow.handlers import compensate, restart, suspend


def count_restart(flow, context):
    """The compensation is a flow of its own."""
    return flow.call(lambda count: count, context["count"], name="count")


def more_time(context):
    return 0.2 * 10 ** context["compensation"]


flow = synchro.Flow()
restarts = flow.parameter("restarts", 0)
script = flow.command(
    f"[ {restarts} -ge 2 ] || sleep 1000; echo through after {restarts} restarts", timeout=0.2, name="script"
)
script.on(
    "timeout",
    suspend(),
    compensate(flow=count_restart),
    restart(lambda context: {"restarts": context["compensation"]}, timeout=more_time),
    times=3,
)
flow.call(print, script, inline=True)
