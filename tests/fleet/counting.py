"""A quick program without MPI for the fleet's tests. It counts, and checkpoints its count in NAME.count.

Its resource sets FAULT to make it misbehave. It finishes on the signal "stop".
"""

import os
import signal
import sys
import time
from pathlib import Path

import synchro

fault, file = os.environ.get("FAULT"), Path(os.environ["SYNCHRO_NAME"] + ".count")
if fault == "early":
    sys.exit("no licence here")
if fault == "hasty":
    sys.exit(75)
if fault == "deaf":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
count, heard = int(file.read_text()) if file.exists() else 0, []
print(count, os.getpid())
if fault == "damage":
    file.write_text("torn")
    os.kill(os.getpid(), signal.SIGKILL)

while fault == "absent" and not Path("join").exists():
    time.sleep(0.005)
member = synchro.Member()
for name in ("checkpoint", "stop", "freeze"):
    member.on(name)(lambda _, name=name: heard.append(name))
with member:
    while not heard or fault == "deaf":
        member.report(count=(count := count + 1))
        time.sleep(0.005)
    if heard[0] == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    if fault == "slow":
        time.sleep(0.3)
    file.write_text(str(count))
    sys.exit(75 if heard[0] == "checkpoint" else 0)
