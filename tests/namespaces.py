"""Hosts made of namespaces, with networks and clocks of their own."""

import shutil
import subprocess
import uuid

import pytest
from jobs import mpiexec, open_mpi, until

ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def require(*command):
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip(f"`{' '.join(command)}` does not work here; it needs root on Linux")


def shifted(seconds):
    return ["unshare", "--time", "--monotonic", str(seconds), "--fork", "--kill-child"]


class Hosts:
    """Two hosts, each with a name, a network and a clock of its own. MPI crosses between them over TCP."""

    def __init__(self, mpi):
        self._mpi = mpi
        self.names = [f"synchro-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES]
        self._agent = mpi.folder / "agent"
        self._agent.write_text(
            "#!/bin/sh\n"
            'while case "$1" in -*) true;; *) false;; esac; do shift; done\n'
            "shift\n"
            f"exec ip netns exec {self.names[1]} {' '.join(shifted(5000))} --uts "
            'sh -c "hostname second; $*"\n'
        )
        self._agent.chmod(0o755)

    def on(self, host, *command):
        subprocess.run(["ip", "netns", "exec", self.names[host], *command], check=True)

    def create(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "add", name], check=True)
        self.on(0, "ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", self.names[1])
        for host, address in enumerate(ADDRESSES):
            # First a bridge with the same address on both, as container tools leave them.
            self.on(
                host,
                "sh",
                "-ec",
                "ip link add bridge0 up type bridge; ip address add 172.17.0.1/16 dev bridge0",
            )
            self.on(
                host,
                "sh",
                "-ec",
                f"ip address add {address}/24 dev wire; ip link set wire up; ip link set lo up",
            )
        for name in self.names:  # the kernel takes up to a second to see the carrier
            show = ["ip", "-n", name, "link", "show", "wire"]
            until(lambda show=show: b"state UP" in subprocess.check_output(show))

    def destroy(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "delete", name], check=False, capture_output=True)

    def start(self, *command):
        """Two workers on the first host; one and the synchronizer on the second."""
        hosts = ",".join(f"{address}:2" for address in ADDRESSES)
        if open_mpi():
            flags = [
                "--host",
                hosts,
                "--prtemca",
                "plm_ssh_agent",
                self._agent,
                "--prtemca",
                "prte_if_include",
                "wire",
            ]
            flags += ["-x", "TEST_JOB", "--mca", "btl_tcp_if_include", "wire"]
        else:
            flags = ["-hosts", hosts, "-iface", "wire", "-launcher", "rsh", "-launcher-exec", self._agent]
        env = {
            "OMPI_MCA_btl": "self,sm,tcp",
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": "wire",
            "UCX_NET_DEVICES": "wire",
        }
        return self._mpi.command("ip", "netns", "exec", self.names[0], *mpiexec(4), *flags, *command, env=env)
