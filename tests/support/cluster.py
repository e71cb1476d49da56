"""Three Kafka brokers, Redis with a replica under three Sentinels, and PostgreSQL.

Standard library only.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.daemons import Daemon, Kafka, Postgres, Redis, cluster_id

MASTER = "adbandit"


class Sentinel(Daemon):
    ready_line = "+monitor master"

    def __init__(self, folder, primary, *lines):
        super().__init__(folder)
        config = [
            "bind 127.0.0.1",
            f"port {self.port}",
            f"sentinel monitor {MASTER} 127.0.0.1 {primary.port} 2",
            f"sentinel down-after-milliseconds {MASTER} 2000",
            f"sentinel failover-timeout {MASTER} 5000",
            *lines,
        ]
        (self.folder / "sentinel.conf").write_text("\n".join(config) + "\n")

    def command(self):
        return ["redis-server", self.folder / "sentinel.conf", "--sentinel"]


class Replicating(Redis):
    """It starts from its last SAVE, and in the role that Sentinel last wrote into its file."""

    def __init__(self, folder, *lines):
        super().__init__(folder)
        lines = ["repl-diskless-sync-delay 0", *lines]
        (self.folder / "redis.conf").write_text("\n".join(lines) + "\n")

    def command(self):
        program, *options = super().command()
        return [program, self.folder / "redis.conf", *options]


def brokers(folder):
    """By name; each is a controller too, so any one may be down."""
    found = {f"kafka-{i}": Kafka(Path(folder, f"kafka-{i}")) for i in (1, 2, 3)}
    voters = ",".join(f"{i}@{one.controller}" for i, one in enumerate(found.values(), 1))
    shared = cluster_id()
    for i, broker in enumerate(found.values(), 1):
        broker.cluster = shared
        broker.properties |= {"node.id": i, "controller.quorum.voters": voters}
    return found


def redis_under_sentinel(folder, *sentinel_lines):
    primary = Replicating(Path(folder, "redis-1"))
    replica = Replicating(Path(folder, "redis-2"), f"replicaof 127.0.0.1 {primary.port}")
    return {"redis-1": primary, "redis-2": replica} | {
        name: Sentinel(Path(folder, name), primary, *sentinel_lines)
        for name in ("sentinel-1", "sentinel-2", "sentinel-3")
    }


def addresses(servers):
    """The settings `log`, `registry` and `database`, for those that are among `servers`."""
    kafka, sentinels = (
        ",".join(f"127.0.0.1:{one.port}" for one in servers.values() if isinstance(one, kind))
        for kind in (Kafka, Sentinel)
    )
    found = {"log": f"kafka://{kafka}"} if kafka else {}
    found |= {"database": servers["postgresql"].url} if "postgresql" in servers else {}
    return found | ({"registry": f"redis+sentinel://{sentinels}/{MASTER}/0"} if sentinels else {})


def start(servers):
    """Brokers wait for each other. Sentinels come last, so that they find the replica at once."""
    for server in servers.values():
        if isinstance(server, Redis | Postgres):
            server.start()
    with ThreadPoolExecutor(len(servers)) as pool:
        for kind in (Kafka, Sentinel):
            list(pool.map(Daemon.start, [one for one in servers.values() if isinstance(one, kind)]))


def stop(servers):
    for server in servers.values():
        server.__exit__()
