import pytest

from adbandit import Client
from adbandit.core.config import make_settings
from adbandit.core.errors import ConfigError
from adbandit_services.access import Access, refuse_open_door
from tests.support.daemons import free_port
from tests.support.processes import CANDIDATES

KEY, RANK_KEY = "key-s3cret", "rank-s3cret"


@pytest.fixture(scope="module")
def ranker(shared_system):
    """Its Kafka and Redis are down, so that their errors are logged."""
    return shared_system.start(
        "ranker",
        api_key=KEY,
        rank_key=RANK_KEY,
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


def test_the_rank_key_opens_ranking_and_feedback_and_nothing_else(ranker):
    with Client(ranker.url, timeout=30, api_key=RANK_KEY, fallback=False) as client:
        slate = client.rank({"candidates": CANDIDATES})
        client.feedback({"request_id": slate.request_id, "ad_id": "ad-0", "event": "click"})
    for path in ("/status", "/metrics"):
        assert ranker.http.get(path, headers={"x-api-key": RANK_KEY}).status_code == 401
    for path in ("/", "/ads", "/ad?id=ad-1"):
        assert ranker.http.get(path, headers={"x-api-key": RANK_KEY}).text == (
            ranker.http.get(path).text
        )
    assert not Access(make_settings({"rank_key": RANK_KEY})).admits({})
    with pytest.raises(ConfigError, match="should differ from api_key"):
        make_settings({"api_key": KEY, "rank_key": KEY})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7"])
def test_a_public_host_needs_a_key_or_a_decision(host):
    with pytest.raises(ConfigError, match=r"api_key.*allow_anonymous"):
        refuse_open_door(make_settings({"host": host}))
    for more in ({"api_key": KEY}, {"allow_anonymous": True}, {"host": "localhost"}):
        refuse_open_door(make_settings({"host": host} | more))


@pytest.mark.parametrize("command", ["serve", "ranker", "trainer"])
def test_no_process_starts_with_an_open_door(system, command):
    process = system.start(command, host="0.0.0.0")
    assert process.popen.wait(60) == 1
    assert "allow_anonymous" in process.output and "listening" not in process.output


def test_with_no_key_another_site_cannot_use_the_operator_s_browser(system):
    ranker = system.start("ranker")
    body = {"candidates": CANDIDATES}
    for headers, status in [
        ({"origin": "https://other.example", "content-type": "text/plain"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"host": "127.0.0.1.example", "sec-fetch-site": "same-origin"}, 403),
        ({"origin": ranker.url}, 200),
        ({"host": "LocalHost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 200),
    ]:
        assert ranker.http.post("/rank", json=body, headers=headers).status_code == status
    for path, status in [("/", 403), ("/ads", 403), ("/status", 403), ("/readyz", 200)]:
        assert ranker.http.get(path, headers={"host": "other.example"}).status_code == status
    anonymous = Access(make_settings({"allow_anonymous": True}))
    assert not anonymous.foreign({b"host": b"ranker:8000"})
    assert anonymous.foreign({b"host": b"ranker:8000", b"origin": b"https://other.example"})
