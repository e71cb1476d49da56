"""Real Kafka, Redis, PostgreSQL and Prometheus on loopback. `scripts/servers` runs one of each.

Standard library only, so that the script needs no virtual environment.
"""

import atexit
import base64
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / ".servers"
STATE = HOME / "state.json"
KAFKA_LIBS = HOME / "kafka-libs"
_PORTS = range(10_000, 16_000)  # below those that the kernel gives to other sockets


def free_port():
    """It stays free while its server is down: holding its UDP twin keeps other tests off it."""
    for port in random.SystemRandom().sample(_PORTS, 100):
        with suppress(OSError), ExitStack() as stack:
            stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            atexit.register(stack.pop_all().close)
            return port
    raise RuntimeError(f"no free port was found in {_PORTS}")


def cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Daemon:
    """A server with a folder and a port, which it keeps when it is killed and started again."""

    ready_line = ""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.process = None

    def command(self):
        raise NotImplementedError

    def surroundings(self):
        return {"cwd": self.folder}

    def start(self):
        output = self.folder / "output.log"
        with output.open("w") as file:
            self.process = subprocess.Popen(
                self.command(),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                **self.surroundings(),
            )
        deadline = time.monotonic() + 180
        while self.ready_line not in (said := output.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{said[-3000:]}")
            time.sleep(0.05)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        """The kernel still accepts its connections."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Redis(Daemon):
    """Keeps nothing on disk: a restart empties it."""

    ready_line = "Ready to accept connections"

    def __init__(self, folder, *options):
        super().__init__(folder)
        self.options = options
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        where = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return ["redis-server", *where, "--save", "", "--databases", "1024", *self.options]


def postgres_program(name):
    """Debian keeps the server's programs off the path. None if it is not installed."""
    found = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    newest = max(found, key=lambda path: float(path.parts[-3]), default=None)
    return newest or shutil.which(name)


class Postgres(Daemon):
    """It refuses to run as root, and its user may not reach `folder`: the data lie elsewhere."""

    ready_line = "ready to accept connections"

    def __init__(self, folder, *options, user="adbandit", password="sesame", durable=False):
        super().__init__(folder)
        self.options = [*options, *([] if durable else ["-c", "fsync=off"])]
        self._user, self._password = user, password
        self.url = f"postgresql://{user}:{password}@127.0.0.1:{self.port}/postgres"
        self.home = Path(tempfile.mkdtemp(prefix="adbandit-postgres-"))
        self._owner = {}
        if os.geteuid() == 0:
            shutil.chown(self.home, "nobody")
            self._owner = {"user": "nobody", "group": 65534, "extra_groups": []}

    def surroundings(self):
        return {"cwd": self.home, "env": os.environ | {"LC_ALL": "C"}} | self._owner

    def command(self):
        data = self.home / "data"
        if not data.exists():
            (password := self.home / "password").write_text(self._password)
            password.chmod(0o644)
            flags = ["--no-sync", "--encoding=UTF8", "--auth=scram-sha-256", f"--pwfile={password}"]
            command = [postgres_program("initdb"), *flags, "-U", self._user, data]
            done = subprocess.run(command, capture_output=True, text=True, **self.surroundings())
            if done.returncode:
                raise RuntimeError(f"PostgreSQL could not make its files:\n{done.stderr[-3000:]}")
        where = ["-D", data, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        leaving_nothing = ["-c", "dynamic_shared_memory_type=mmap"]
        return [postgres_program("postgres"), *where, *leaving_nothing, *self.options]

    def kill(self):
        if self.process and self.process.poll() is None:
            self._signal_all(signal.SIGKILL)
            self.process.wait()

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def close(self):
        """Unlike `kill`, it frees the shared memory, and deletes the data."""
        if self.process and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
        shutil.rmtree(self.home, ignore_errors=True)

    def __exit__(self, *_):
        self.close()

    def _signal_all(self, number):
        """Each connection has a process, in a group of its own."""
        self.process.send_signal(signal.SIGSTOP)  # so that it starts no more
        command = ["pgrep", "--parent", str(self.process.pid)]
        for pid in subprocess.run(command, capture_output=True).stdout.split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)
        self.process.send_signal(number)


class Kafka(Daemon):
    """One KRaft node. Change `properties` and `format_options` before the first start."""

    ready_line = "Kafka Server started"

    def __init__(self, folder):
        super().__init__(folder)
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"kafka://{self.address}"
        self.cluster = cluster_id()
        self.controller = controller = f"127.0.0.1:{free_port()}"
        self.format_options = []
        self.properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.dirs": self.folder / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "log.index.size.max.bytes": 2**20,
            "log.cleaner.dedupe.buffer.size": 2**22,
        }

    def command(self):
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        java += ["-cp", f"{KAFKA_LIBS}/*"]
        config = self.folder / "server.properties"
        if not config.exists():
            config.write_text("".join(f"{k}={v}\n" for k, v in self.properties.items()))
            tool = [
                "kafka.tools.StorageTool",
                "format",
                f"--cluster-id={self.cluster}",
                "-c",
                config,
            ]
            done = subprocess.run(
                [*java, *tool, *self.format_options], capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(f"Kafka could not format its storage:\n{done.stderr[-3000:]}")
        return [*java, "kafka.Kafka", config]


class Prometheus(Daemon):
    """By default it scrapes, every second, the targets that files in `targets/` name."""

    ready_line = "Server is ready to receive web requests"

    def __init__(self, folder, config=None):
        super().__init__(folder)
        self.url = f"http://127.0.0.1:{self.port}"
        self.targets = self.folder / "targets"
        self.targets.mkdir(exist_ok=True)
        found = [{"files": [f"{self.targets}/*.json"], "refresh_interval": "1s"}]
        self.config = config or {
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [{"job_name": "tests", "file_sd_configs": found}],
        }

    def command(self):
        config = self.folder / "prometheus.yml"
        config.write_text(json.dumps(self.config))
        return [
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={self.folder / 'data'}",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]


def fetch_kafka():
    """Maven brings the broker's jars, once for each version of the pom."""
    pom, fetched = ROOT / "scripts" / "kafka-pom.xml", KAFKA_LIBS / "pom.xml"
    if fetched.exists() and fetched.read_bytes() == pom.read_bytes():
        return
    shutil.rmtree(KAFKA_LIBS, ignore_errors=True)
    goal = ["dependency:copy-dependencies", f"-DoutputDirectory={KAFKA_LIBS}"]
    subprocess.run(
        ["mvn", "--quiet", "--batch-mode", "-f", pom, *goal], check=True, stdout=sys.stderr
    )
    shutil.copy(pom, fetched)


def running():
    """Name to address, port and process id, for the servers of `scripts/servers` that are up."""
    servers = json.loads(STATE.read_text()) if STATE.exists() else {}
    return {name: server for name, server in servers.items() if listening(server["port"])}
