"""A second run beats the first, because the history has shown which activity is long and which resource slow.

synchro flow run learning.py --resources unequal.toml      # twice
synchro flow plan learning.py --resources unequal.toml     # before and after
"""

import synchro


def compute(flow, tenths, **options):
    """Stands for a computation, which takes SLOWNESS times as long on a resource that sets it."""
    return flow.command(["sh", "-c", "sleep $(($0 * ${SLOWNESS:-1}))e-1", tenths], **options)


flow = synchro.Flow()
compute(flow, 8, name="solve")
flow.sweep(lambda flow, seed: compute(flow, 1, name="sample"), {"seed": range(6)}, name="samples")

if __name__ == "__main__":
    flow.run()
