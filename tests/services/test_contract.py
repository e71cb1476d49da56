"""The running ranker against its own OpenAPI document and its own clients."""

import asyncio
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from adbandit import AdbanditError, AsyncClient, Client
from adbandit.core.errors import InvalidRequest
from adbandit.training.pipeline import Pipeline
from tests.support.loop import ads, click
from tests.support.processes import eventually
from tests.support.stores import values


@pytest.fixture(scope="module")
def ranker(shared_system):
    return shared_system.start("ranker", api_key="secret")


def test_the_client_ranks_and_sends_feedback(ranker):
    with Client(ranker.url, timeout=60, api_key="secret", fallback=False) as client:
        slate = client.rank(ads("a", "b") | {"k": 2})
        client.feedback(click(slate.request_id, "a"))
        assert {ad.id for ad in slate.ads} == {"a", "b"}
        assert client.status()["arms"][slate.arm]["model_version"] == 0


def test_the_async_client_does_the_same(ranker):
    async def run():
        async with AsyncClient(ranker.url, timeout=60, api_key="secret") as client:
            slates = await asyncio.gather(*[client.rank(ads(f"ad{i}")) for i in range(20)])
            await client.feedback([click(slate.request_id, slate.ads[0].id) for slate in slates])
            return slates

    assert [(s.arm, s.ads[0].id) for s in asyncio.run(run())] == [
        ("default", f"ad{i}") for i in range(20)
    ]


def test_the_callers_own_mistakes_never_fall_back(ranker):
    with Client(ranker.url, timeout=60) as client, pytest.raises(AdbanditError, match="401"):
        client.rank(ads("a"))
    with (
        Client(ranker.url, timeout=60, api_key="secret") as client,
        pytest.raises(InvalidRequest, match=r"context\.x"),
    ):
        client.rank(ads("a") | {"context": {"x": float("nan")}})


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_mismatch(ranker, tmp_path):
    # JSON Schema cannot say that ids are distinct, so a valid-looking body may get a 422.
    options = "--checks all --exclude-checks positive_data_acceptance --seed 0 --max-examples 60"
    result = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{ranker.url}/openapi.json"),
            *options.split(),
            *("--exclude-tag", "storefronts"),  # they have a test with a stocked shop
            *("--suppress-health-check", "all", "--header", "Authorization: Bearer secret"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-6000:]


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_the_client_takes_back_the_attempt_that_it_gave_up_on(ranker, shared_system, kind):
    def run(call):
        return loop.run_until_complete(call) if kind is AsyncClient else call

    settings, body = shared_system.settings, ads("a", "b") | {"request_id": kind.__name__}
    with closing(asyncio.new_event_loop()) as loop, shared_system.log() as log:
        start = log.read({}).offsets
        client = kind(ranker.url, timeout=1, api_key="secret")
        run(client.rank(body | {"context": {"placement": "top"}, "ext": {"own": 1}}))
        ranker.popen.suspend()
        try:
            assert run(client.rank(body | ads("c", "d"))).arm == "fallback"
            assert run(client.rank(ads("e"))).arm == "fallback"
        finally:
            ranker.popen.resume()
        seen = run(client.rank(body | ads("c", "d"))).ads[0].id
        eventually(lambda: sum(b'"retract"' in value for value in values(log, start)) == 2)
        run(client.feedback(click(kind.__name__, seen)))
        run(client.close())
        with closing(Pipeline("default", settings)) as pipeline:
            pipeline.feed.consume(log.read(start))
            assert dict(pipeline.learner.trained) == {
                "impressions": 2,
                "clicks": 1,
                "conversions": 0,
            }
