import logging

import pytest

from adbandit import Client
from adbandit.config import make_settings
from adbandit_services.process import warn_if_exposed
from tests.support.daemons import free_port
from tests.support.processes import CANDIDATES

KEY = "key-s3cret"


@pytest.fixture(scope="module")
def ranker(shared_system):
    """Its Kafka and Redis are down, so that their errors are logged."""
    return shared_system.start(
        "ranker",
        api_key=KEY,
        registry=f"redis://:redis-s3cret@127.0.0.1:{free_port()}/0",
        log=f"kafka://127.0.0.1:{free_port()}",
        kafka={"sasl_mechanism": "PLAIN", "username": "me", "password": "kafka-s3cret"},
    )


@pytest.mark.parametrize("path", ["/rank", "/feedback", "/status", "/metrics", "/status/"])
@pytest.mark.parametrize(
    "headers",
    [{}, {"authorization": "Bearer wrong"}, {"authorization": KEY}, {b"x-api-key": b"\xe9"}],
)
def test_without_the_key_nothing_is_told(ranker, path, headers):
    method = "POST" if path in ("/rank", "/feedback") else "GET"
    answer = ranker.http.request(method, path, headers=headers)
    assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    assert answer.json()["detail"][0]["type"] == "unauthorized"


@pytest.mark.parametrize("headers", [{"authorization": f"bearer {KEY}"}, {"x-api-key": KEY}])
def test_either_header_carries_the_key(ranker, headers):
    assert ranker.http.get("/status", headers=headers).status_code == 200


def test_the_client_sends_the_key(ranker):
    with Client(ranker.url, timeout=30, api_key=KEY, fallback=False) as client:
        assert client.rank({"candidates": CANDIDATES}).arm == "default"


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/docs", "/openapi.json"])
def test_probes_and_docs_need_no_key(ranker, path):
    assert ranker.http.get(path).status_code == 200


def test_no_secret_is_logged_or_shown(ranker):
    ranker.says("cannot use Redis")
    ranker.says("cannot use Kafka")
    paths = ("/status", "/metrics", "/openapi.json")
    shown = [ranker.http.get(path, headers={"x-api-key": KEY}).text for path in paths]
    assert "s3cret" not in ranker.output + "".join(shown)


@pytest.mark.parametrize(
    ("host", "key", "warned"),
    [("0.0.0.0", None, True), ("0.0.0.0", KEY, False), ("127.0.0.1", None, False)],
)
def test_listening_elsewhere_without_a_key_is_warned_of(caplog, host, key, warned):
    with caplog.at_level(logging.WARNING):
        warn_if_exposed(host, make_settings({"api_key": key}))
    assert ("without an API key" in caplog.text) == warned
