"""What Linux says of where this process runs. Each answer is empty on a system that cannot give it."""

import contextlib
import os


def boot() -> str:
    """Differs between hosts, and after every restart of one."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def namespace(kind: str) -> str:
    """Such as "pid" or "net". It tells namespaces apart only within one boot."""
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/self/ns/{kind}")
    return ""
