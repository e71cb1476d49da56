"""Hosts made of network namespaces, on a bridge of their own."""

import secrets
import subprocess

import pytest


def _ip(command, check=True):
    return subprocess.run(["ip", *command.split()], check=check, capture_output=True)


class Hosts:
    """This machine is `gateway` to them. They reach nothing else."""

    def __init__(self, count):
        self._bridge, net = f"ab{secrets.token_hex(3)}", f"10.213.{secrets.randbelow(250)}"
        self.gateway, self.addresses = f"{net}.1", [f"{net}.{n + 2}" for n in range(count)]
        self._names = [f"{self._bridge}-{n}" for n in range(count)]
        try:
            _ip(f"link add {self._bridge} type bridge")
            _ip(f"address add {self.gateway}/24 dev {self._bridge}")
            _ip(f"link set {self._bridge} up")
            for name, address in zip(self._names, self.addresses, strict=True):
                _ip(f"netns add {name}")
                _ip(f"link add {name} type veth peer name eth0 netns {name}")
                _ip(f"link set {name} master {self._bridge} up")
                for step in (
                    f"address add {address}/24 dev eth0",
                    "link set eth0 up",
                    "link set lo up",
                ):
                    _ip(f"-n {name} {step}")
        except FileNotFoundError:
            pytest.skip("needs iproute2")
        except subprocess.CalledProcessError as error:
            self.close()
            pytest.skip(f"needs the right to make network namespaces: {error.stderr.decode()}")

    def prefix(self, host):
        return ["ip", "netns", "exec", self._names[host]]

    def connect(self, host, up):
        """Packets of a host that is cut off vanish, and no connection is told."""
        _ip(f"link set {self._names[host]} " + (f"master {self._bridge}" if up else "nomaster"))

    def close(self):
        for name in self._names:
            _ip(f"netns delete {name}", check=False)
        _ip(f"link delete {self._bridge}", check=False)
