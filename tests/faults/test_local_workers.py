"""`--workers` on one machine, as real processes."""

import json
import signal
from contextlib import closing

import psutil
import pytest

from tests.support.processes import SMALL_ARMS, System, alive, eventually

pytestmark = pytest.mark.release


@pytest.fixture
def system(tmp_path):
    with closing(System(tmp_path, arms=SMALL_ARMS)) as made:
        yield made


def test_workers_are_restarted_save_on_leaving_and_end_with_their_parent(system):
    ranker, trainer = system.start("ranker"), system.start("trainer", "--workers", 2)
    ranker.play("a", 50)
    ranker.wait_trained(50, 10)
    family = [trainer.popen, *trainer.popen.children()]
    sockets = [one for process in family for one in process.net_connections()]
    assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
    for number, worker in enumerate((1, 0), 2):
        trainer.children("trainer")[worker].kill()
        ranker.play(f"after-{worker}", 50)
        ranker.wait_trained(50 * number, 10 * number)
    assert trainer.stop() == 0 and "Traceback" not in trainer.output

    trainer = system.start("trainer", "--workers", 3)
    ranker.play("b", 50)
    ranker.wait_trained(200, 40)
    workers = trainer.children("trainer")
    trainer.stop(signal.SIGKILL)
    try:
        eventually(lambda: not any(map(alive, workers)))
    finally:
        for worker in filter(alive, workers):
            psutil.Process(worker.pid).kill()

    changed = system.start("trainer", "--workers", 2, arms={"default": {"hash_bits": 13}})
    assert changed.popen.wait(90) == 1 and changed.output.count("hash_bits is 13") == 1


def test_train_gives_a_short_file_s_model_with_any_workers_and_under_torchrun(system, tmp_path):
    rows = (f"ad{n % 7},s{n % 5},{int(n * n % 11 < n % 7)}\n" for n in range(25_000))
    (path := tmp_path / "log.csv").write_text("ad_id,site,click\n" + "".join(rows))
    args, figures = ["train", path, "--no-publish", "--json"], []
    torchrun = ["--standalone", "--nproc-per-node=2", "-m", "adbandit_services", *args]
    for start in (
        lambda: system.start(*args),
        lambda: system.start(*args, "--workers", 3),
        lambda: system.start(*torchrun, module="torch.distributed.run"),
    ):
        process = start()
        assert process.popen.wait(120) == 0
        (line,) = (line for line in process.output.splitlines() if line.startswith("{"))
        figures.append(json.loads(line))
    assert figures[0] == figures[1] == figures[2]
    failing = system.start("train", tmp_path / "none.csv", "--workers", 2)
    assert failing.popen.wait(60) == 1 and "Traceback" not in failing.output


def test_train_leaves_no_folder_when_it_is_stopped(system, tmp_path, monkeypatch):
    rows = (f"ad{n % 7},s{n % 5},{int(n * n % 11 < n % 7)}\n" for n in range(25_000))
    (path := tmp_path / "log.csv").write_text("ad_id,site,click\n" + "".join(rows))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    train = system.start("train", path, "--no-publish", "--epochs", 100_000, "--workers", 2)
    eventually(lambda: "order:" in train.output)
    assert list(temporary.iterdir())
    train.popen.terminate()
    assert train.popen.wait(60) == 128 + signal.SIGTERM and not list(temporary.iterdir())


@pytest.mark.parametrize("victim", [0, 2])
def test_train_s_workers_end_when_one_is_killed(system, tmp_path, victim):
    rows = (f"ad{n % 7},s{n % 5},{int(n * n % 11 < n % 7)}\n" for n in range(25_000))
    (path := tmp_path / "log.csv").write_text("ad_id,site,click\n" + "".join(rows))
    train = system.start("train", path, "--no-publish", "--epochs", 100_000, "--workers", 3)
    eventually(lambda: "order:" in train.output)
    first = psutil.Process(train.popen.pid)
    workers = [first, *first.children()]
    workers[victim].kill()
    assert train.popen.wait(60) == (1 if victim else -signal.SIGKILL)
    eventually(lambda: not any(map(alive, workers)))
    assert ("a worker has died" in train.output) == bool(victim)
    assert "Traceback" not in train.output
