"""The fault run of several workers: under torchrun on three hosts, with real Kafka and Redis."""

import re
import signal
from contextlib import closing

import pytest

from tests.faults.cluster.hosts import Hosts
from tests.faults.cluster.run import Run
from tests.support.daemons import Kafka, Redis
from tests.support.processes import alive, eventually
from tests.support.servers import need_servers

pytestmark = [pytest.mark.release, pytest.mark.servers]
HURRY = "last_call_timeout=2,keep_alive_interval=1,keep_alive_max_attempt=8,read_timeout=15"


class WorkersRun(Run):
    def begin(self, folder):
        self.hosts = self.enter_context(closing(Hosts(3)))
        gateway, kafka = self.hosts.gateway, Kafka(folder / "kafka")
        address = f"{gateway}:{kafka.port}"
        kafka.properties["listeners"] = f"PLAINTEXT://{address},CONTROLLER://{kafka.controller}"
        redis = Redis(folder / "redis", "--bind", gateway, "--protected-mode", "no")
        for server in (kafka, redis):
            self.enter_context(server)
        stores = {"log": f"kafka://{address}", "registry": f"redis://{gateway}:{redis.port}/0"}
        self.serve(folder, 0, **stores)

    def start_trainers(self):
        """A single one, from whose checkpoint the workers go on."""
        self.single, self.agents = self.system.start("trainer"), {}
        self.system.env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        self.system.env |= {"GLOO_SOCKET_IFNAME": "eth0", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "5"}

    def join(self, host):
        """As docs/deploy.md has it, but quicker to give up on a host."""
        flags = ["--nnodes=1:3", "--max-restarts=1000", "--rdzv-backend=c10d", "--rdzv-id=adbandit"]
        flags += [f"--rdzv-endpoint={self.hosts.addresses[0]}:29400"]
        flags += [f"--rdzv-conf=is_host={int(not host)},{HURRY}"]
        flags += [f"--local-addr={self.hosts.addresses[host]}"]
        self.agents[host] = self.system.start(
            *(*flags, "-m", "adbandit_services", "trainer"),
            module="torch.distributed.run",
            prefix=self.hosts.prefix(host),
            data_dir=self.system.folder / f"host-{host}",
            trainer={"worker_timeout": 20},
        )

    def worker(self, host):
        (found,) = eventually(lambda: self.agents[host].children("trainer"))
        return found

    def leaders(self):
        """When each process group began, with its size and its leader's host."""
        line = r"(?m)^(\S+ \S+) INFO trainer: leading (\d+) workers"
        found = ((host, re.findall(line, one.output)) for host, one in self.agents.items())
        return sorted((time, int(size), host) for host, own in found for time, size in own)

    def after(self, name, fault, size):
        print(f"  {name}")
        before = self.leaders()[-1:]
        fault()
        eventually(lambda: (last := self.leaders()[-1:]) > before and last[0][1] == size, 180)
        self.settle()


def test_counts_stay_exact_whatever_befalls_a_worker(tmp_path):
    need_servers()
    with WorkersRun() as run:
        run.begin(tmp_path)
        run.settle()
        assert run.single.stop() == 0
        run.after("from one trainer to two hosts", lambda: [run.join(0), run.join(1)], 2)
        run.after("kill the one that publishes", run.worker(run.leaders()[-1][2]).kill, 2)
        run.after("a third host", lambda: run.join(2), 3)
        run.after("kill a worker", run.worker(1).kill, 3)
        frozen = run.worker(2)
        run.after("freeze one", lambda: frozen.send_signal(signal.SIGSTOP), 3)
        assert not alive(frozen)
        run.after("cut one off", lambda: run.hosts.connect(2, up=False), 2)
        run.check(0)
