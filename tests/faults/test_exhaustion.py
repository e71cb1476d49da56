"""A full disk, and more load than a ranker can take."""

import asyncio
import json
import resource
import signal
import threading
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest

from tests.support.processes import eventually

pytestmark = pytest.mark.release


@contextmanager
def disk_full(*processes):
    """No write past a file's first 4 KiB succeeds. Unlike a small file system, it needs no root."""
    if not hasattr(psutil.Process, "rlimit"):
        pytest.skip("needs Linux's prlimit")
    for process in processes:
        process.popen.rlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    yield
    for process in processes:
        process.popen.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def test_with_a_full_disk_rank_answers_and_feedback_is_refused(system):
    ranker, trainer = system.start("ranker"), system.start("trainer")
    ranker.play("a", 20)
    version = ranker.wait_trained(20, 4)
    with disk_full(ranker):
        slates = [ranker.rank(f"lost-{i}") for i in range(10)]
        refused = ranker.click(slates[0])
    assert {slate["model_version"] for slate in slates} == {version}
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert ranker.metric("adbandit_events_dropped_total") == 10

    with disk_full(trainer):
        ranker.play("b", 20)
        eventually(lambda: trainer.metric("adbandit_trainer_errors_total"))
    ranker.wait_trained(40, 8)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_ranker_that_starts_on_a_full_disk_serves_the_stored_model(embedded, how):
    ranker, trainer = embedded.start("ranker"), embedded.start("trainer")
    ranker.play("a", 20)
    version = ranker.wait_trained(20, 4)
    for process in (trainer, ranker):
        process.stop(how)
    assert embedded.start("ranker", prefix=["prlimit", "--fsize=4096"]).rank("b")[
        "model_version"
    ] == (version)


def body_of(candidates):
    features = {f"f{j}": f"value-{j}" for j in range(4)}
    ads = [{"id": f"ad-{i}", "features": features} for i in range(candidates)]
    return json.dumps({"candidates": ads, "shadow": True}).encode()


async def flood(url, body, connections, each):
    """Every connection sends as fast as it is answered. Returns the count of each status."""
    host, port = url.removeprefix("http://").split(":")
    head = b"POST /rank HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body)
    statuses = Counter()

    async def caller():
        reader, writer = await asyncio.open_connection(host, port)
        for _ in range(each):
            writer.write(head)
            writer.write(body)
            answer = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(answer.split(b"content-length: ")[1].split()[0]))
            statuses[int(answer.split()[1]), b"retry-after" in answer] += 1
        writer.close()

    await asyncio.wait_for(asyncio.gather(*(caller() for _ in range(connections))), 120)
    return statuses


@contextmanager
def peak_memory(process):
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], process.popen.memory_info().rss)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(
    ("body", "connections", "each"),
    [(body_of(800), 400, 10), (body_of(800), 800, 1), (body_of(9000) + b" " * 9_000_000, 60, 2)],
    ids=["many requests", "many connections", "huge requests"],
)
def test_overload_gives_503s_in_bounded_memory_and_then_passes(embedded, body, connections, each):
    ranker = embedded.start("ranker", limits={"queue_time": "100ms"})
    ranker.rank("before")
    with peak_memory(ranker) as peak:
        statuses = asyncio.run(flood(ranker.url, body, connections, each))
    assert statuses.keys() == {(200, False), (503, True)}
    assert peak[0] < 400 * 2**20
    assert asyncio.run(flood(ranker.url, body, 1, 3)) == {(200, False): 3}
    assert ranker.metric("adbandit_http_requests_total", status="503") == statuses[503, True]


def test_publishing_under_load_fails_no_request(system):
    system.configure(trainer={"publish_every": "200ms"})
    serve, versions = system.start("serve"), []
    serve.says("training, with")
    while len(set(versions)) < 10:
        assert len(versions) < 100_000
        versions.append(serve.rank(len(versions))["model_version"])
    assert versions == sorted(versions)
