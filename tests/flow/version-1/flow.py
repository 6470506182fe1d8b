"""The flow of the stored journal."""

import synchro


def case(flow, n):
    return flow.command(f"[ {n} = 0 -o -e mended ] && echo {n} | tee -a log", parse=int)


flow = synchro.Flow()
flow.all(flow.call(lambda: (1.5, {2})), flow.sweep(case, {"n": range(2)}), flow.command("[ -e mended ]"))
