"""The fault run: a real cluster under traffic, with a seeded schedule of kills and freezes.

`make fault-run` gives it more seeds and passes.
"""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, closing

import pytest

from tests.faults.cluster.run import Run
from tests.faults.cluster.schedule import rounds
from tests.faults.cluster.servers import Servers
from tests.support.daemons import postgres_program
from tests.support.processes import eventually
from tests.support.servers import need_servers

pytestmark = [pytest.mark.release, pytest.mark.servers]
SEEDS = [int(seed) for seed in os.environ.get("FAULT_SEEDS", "0").split()]
PASSES = int(os.environ.get("FAULT_PASSES", "1"))


class ClusterRun(Run):
    def begin(self, folder, seed):
        self.servers = self.enter_context(closing(Servers()))
        self.serve(folder, seed, **self.servers.settings)
        self.billers, self.dumps = [self.start_biller() for _ in range(2)], []
        self.back_up()

    def start_biller(self):
        return self.system.start("biller", "--port=0")

    def back_up(self):
        command = [
            postgres_program("pg_dump"),
            "--format=custom",
            self.servers.settings["database"],
        ]
        self.dumps.append(subprocess.check_output(command))

    def restore(self):
        """Under the running processes, with which it may deadlock and lose."""
        command = [postgres_program("pg_restore"), "--clean", "--single-transaction"]
        command += ["--dbname", self.servers.settings["database"]]
        eventually(lambda: not subprocess.run(command, input=self.dumps[-2]).returncode)

    def start_trainers(self):
        self.trainers = {name: self.start_trainer(name) for name in ("trainer-1", "trainer-2")}

    def start_trainer(self, name):
        return self.system.start("trainer", data_dir=self.system.folder / name)

    def play(self, round):
        self.settle()
        primary = eventually(self.servers.primary)
        with self.servers.client(primary) as server:
            server.save()
        self.back_up()
        self.order(round.order)
        with ExitStack() as repairs:
            for pause, part, how, pick in round.faults:
                time.sleep(pause)
                repairs.callback(self.fail(part, how, pick, primary))
            until = time.monotonic() + round.seconds
            while time.monotonic() < until:
                self.catalog()
                time.sleep(0.25)

    def order(self, command):
        catalog, promises = eventually(self.catalog), self.promises
        good = [known.version for known in catalog.versions if not known.held]
        version = [number for number in good if number != catalog.serving][-1]
        print(f"  {command} {version if command != 'unpin' else ''}")
        promises.pinned = None
        args = ["models", command, *([] if command == "unpin" else [version])]
        process = self.system.start(*args)
        assert process.popen.wait(60) == 0, process.output
        pinned = version if command == "pin" or (command == "rollback" and catalog.pinned) else None
        undone = {number for number in good if number > version and command == "rollback"}
        for ranker in self.rankers:

            def obeys(ranker=ranker):
                shown = ranker.process.http.get("/status").json()
                serving, arm = (
                    shown["arms"]["default"]["model_version"],
                    shown["experiment"]["arms"],
                )
                told = arm["default"]["pinned"] == (pinned is not None)
                return told and serving not in undone and pinned in (None, serving)

            eventually(obeys)
        promises.pinned, promises.rolled_back = pinned, promises.rolled_back | undone

    def fail(self, part, how, pick, primary):
        """Returns the repair."""
        if part == "ranker":
            ranker = self.rankers[pick % 2]
            print(f"  {how} {ranker.name}")
            return freeze(ranker.process) if how == "freeze" else ranker.kill() or ranker.start
        if part == "trainer":
            return self.fail_trainer(how)
        if part == "biller":
            return self.fail_biller(how)
        name = {"redis": primary, "broker": f"kafka-{1 + pick % 3}"}.get(part, part)
        print(f"  {how} {name}")
        if how == "restore":
            return self.restore() or (lambda: None)
        self.servers.tell("freeze" if how == "freeze" else "kill", name)
        if how == "set back":
            self.servers.tell("start", name)
            return lambda: None
        return lambda: self.servers.tell("thaw" if how == "freeze" else "start", name)

    def fail_trainer(self, how):
        name = max(self.trainers, key=lambda n: self.trainers[n].metric("adbandit_trainer_active"))
        print(f"  {how} {name}")
        if how == "freeze":
            return freeze(self.trainers[name])
        self.trainers[name].kill()
        return lambda: self.trainers.update({name: self.start_trainer(name)})

    def fail_biller(self, how):
        print(f"  {how} the biller")
        self.billers.sort(key=lambda b: b.metric("adbandit_biller_billed_until_timestamp_seconds"))
        if how == "freeze":
            return freeze(self.billers[-1])
        self.billers.pop().kill()
        return lambda: self.billers.append(self.start_biller())


def freeze(process):
    process.popen.send_signal(signal.SIGSTOP)
    return lambda: process.popen.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_call_fails_no_order_is_undone_and_everything_counts_once(seed, tmp_path):
    need_servers()
    print(f"\nSeed {seed}; again with: make fault-run SEEDS={seed} PASSES={PASSES}")
    with ClusterRun() as run:
        run.begin(tmp_path, seed)
        for number, round in enumerate(rounds(seed, PASSES), 1):
            print(f"Round {number}")
            run.play(round)
        run.check(seed)
        assert not any("Traceback" in process.output for process in run.system.processes)
