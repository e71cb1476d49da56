"""The cluster that `scripts/servers cluster` runs, steered through that script's input."""

import json
import subprocess
import sys
from contextlib import suppress

import redis

from tests.support.cluster import MASTER
from tests.support.daemons import ROOT


class Servers:
    """The script stops them all when its input ends, so also if this process is killed."""

    def __init__(self):
        command = [sys.executable, ROOT / "scripts" / "servers", "cluster"]
        self._script = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        found = json.loads(self._script.stdout.readline())
        self.settings, self._ports = found["settings"], found["ports"]

    def tell(self, action, name):
        print(action, name, file=self._script.stdin, flush=True)
        assert self._script.stdout.readline() == "done\n"

    def client(self, name):
        return redis.Redis("127.0.0.1", self._ports[name], socket_timeout=5, retry=None)

    def primary(self):
        """Its name, once the other Redis is its replica and the Sentinels agree, or None."""
        with suppress(redis.RedisError):
            ports = set()
            for name in ("sentinel-1", "sentinel-2", "sentinel-3"):
                with self.client(name) as sentinel:
                    replicas = sentinel.execute_command("SENTINEL", "REPLICAS", MASTER)
                    ports.add(int(sentinel.sentinel_get_master_addr_by_name(MASTER)[1]))
                    if not replicas:
                        return None
            first, second = sorted(["redis-1", "redis-2"], key=lambda n: {self._ports[n]} != ports)
            with self.client(second) as replica:
                linked = replica.info("replication").get("master_link_status") == "up"
            return first if linked and {self._ports[first]} == ports else None
        return None

    def close(self):
        self._script.communicate(timeout=60)
