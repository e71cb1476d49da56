import json
import re
import socket
import time
from pathlib import Path

import pytest

from adbandit_services.ranker.shortcut import BODY_SECONDS
from tests.support.processes import CANDIDATES

LIMIT = 1_000_000


@pytest.fixture(scope="module")
def ranker(shared_system):
    return shared_system.start("ranker", limits={"body_bytes": LIMIT})


def connect(ranker):
    host, port = ranker.url.removeprefix("http://").split(":")
    return socket.create_connection((host, int(port)), timeout=20)


def test_it_ranks_on_loopback_before_any_model_and_without_torch(ranker):
    slate = ranker.rank("r1", k=2)
    assert (slate["arm"], slate["model_version"], len(slate["ads"])) == ("default", 0, 2)
    assert ranker.arm()["trained"] == {"impressions": 0, "clicks": 0, "conversions": 0}
    assert ranker.url.startswith("http://127.0.0.1:")
    assert "WARNING" not in ranker.output
    if (maps := Path(f"/proc/{ranker.popen.pid}/maps")).exists():
        assert "libtorch" not in maps.read_text()


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_answer(ranker, path):
    assert ranker.http.get(path).json() == {"status": "ok"}


def test_acknowledged_feedback_is_in_the_log_and_a_shadow_call_is_not(ranker, shared_system):
    ranker.rank("shadow", shadow=True)
    answer = ranker.click(ranker.rank("real"))
    assert (answer.status_code, answer.json()) == (202, {"accepted": 1})
    decisions, clicks = shared_system.logged()
    assert "real" in decisions & clicks
    assert "shadow" not in decisions


def test_an_array_of_feedback_is_all_or_nothing(ranker, shared_system):
    good = {"request_id": "half", "ad_id": "a", "event": "click"}
    answer = ranker.http.post("/feedback", json=[good, good | {"event": "purchase"}])
    assert (answer.status_code, answer.json()["detail"][0]["loc"]) == (422, ["body", 1, "event"])
    assert ranker.http.post("/feedback", json=[]).json() == {"accepted": 0}
    assert "half" not in shared_system.logged()[1]


@pytest.mark.parametrize("bid", ['"NaN"', "NaN", "1e999", "-1"])
def test_a_bad_bid_is_named(ranker, bid):
    answer = ranker.http.post("/rank", content=f'{{"candidates": [{{"id": "a", "bid": {bid}}}]}}')
    assert answer.status_code == 422
    assert answer.json()["detail"][0]["loc"] == ["body", "candidates", 0, "bid"]


@pytest.mark.parametrize("path", ["/rank", "/feedback"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"null",
        b"\xff\xfe{",
        b"[" * 400_000,
        b'{"candidates": [], "context": {"a": ' + b"[" * 50_000 + b"]" * 50_000 + b"}}",
        b'{"candidates": [], "ext": ' + b'{"a":' * 50_000 + b"1" + b"}" * 50_001,
        b'{"candidates": [{"id": "\\ud800"}]}',
        b'{"candidates": [], "\\ud800": 1}',
        b'{"candidates": [{"id": "a"}, {"id": "a"}]}',
    ],
    ids=lambda body: repr(body[:45]),
)
def test_nonsense_and_deep_nesting_get_a_422(ranker, path, body):
    answer = ranker.http.post(path, content=body)
    assert answer.status_code == 422
    assert answer.json()["detail"][0].keys() == {"loc", "msg", "type"}


@pytest.mark.parametrize(("count", "status"), [(10_000, 200), (10_001, 413)])
def test_ten_thousand_candidates_are_the_most(ranker, count, status):
    body = {"candidates": [{"id": i} for i in range(count)]}
    assert ranker.http.post("/rank", json=body).status_code == status


def test_a_body_at_the_limit_is_read_in_chunks(ranker):
    body = json.dumps({"candidates": CANDIDATES}).encode().ljust(LIMIT)
    assert ranker.http.post("/rank", content=iter([body[:7], body[7:]])).status_code == 200


@pytest.mark.parametrize(
    "rest",
    [
        b"content-length: 99999999999\r\n\r\n",
        b"transfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (LIMIT + 1, b" " * (LIMIT + 1)),
    ],
    ids=["declared", "chunked"],
)
def test_a_body_over_the_limit_is_refused_before_it_ends(ranker, rest):
    with connect(ranker) as connection:
        connection.sendall(b"POST /rank HTTP/1.1\r\nhost: localhost\r\n" + rest)
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_callers_that_hang_up_give_their_memory_back(ranker):
    for _ in range(120):  # more than the whole budget
        with connect(ranker) as connection:
            head = b"POST /rank HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % LIMIT
            connection.sendall(head + b" " * (LIMIT - 1))
            connection.shutdown(socket.SHUT_WR)
            connection.recv(4096)
    body = json.dumps({"candidates": CANDIDATES}).ljust(LIMIT)
    assert ranker.http.post("/rank", content=body).status_code == 200
    assert "Traceback" not in ranker.output


def call(name, *headers):
    body = json.dumps({"request_id": name, "candidates": CANDIDATES}).encode()
    length = b"content-length: %d" % len(body)
    return b"\r\n".join([b"POST /rank HTTP/1.1", b"host: localhost", length, *headers, b"", body])


def answered(connection):
    """The request ids of all answers, once the ranker has closed the connection."""
    with connection.makefile("rb") as stream:
        return re.findall(
            rb'HTTP/1.1 200 OK\r\n.*?\r\n\r\n{"request_id":"(\w+)"', stream.read(), re.S
        )


def test_pipelined_calls_are_answered_in_order(ranker):
    with connect(ranker) as connection:
        connection.sendall(call("a") + call("b") + call("c", b"connection: close"))
        assert answered(connection) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("pause", [0, 0.005, 4 * BODY_SECONDS])
@pytest.mark.parametrize("expect", [[], [b"expect: 100-continue"]])
def test_a_body_may_come_in_parts(ranker, pause, expect):
    whole = call("parts", b"connection: close", *expect)
    before = ranker.metric("adbandit_http_requests_total", path="/rank", status="200")
    with connect(ranker) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for part in (whole[:30], whole[30:-40], whole[-40:]):
            connection.sendall(part)
            time.sleep(pause)
        assert answered(connection) == [b"parts"]
    assert ranker.metric("adbandit_http_requests_total", path="/rank", status="200") == before + 1


@pytest.mark.parametrize("bid", [1, -1])
def test_a_plain_call_is_answered_as_a_chunked_one_is(ranker, bid):
    request = {"request_id": "same", "shadow": True, "candidates": [{"id": "a", "bid": bid}]}
    body = json.dumps(request).encode()
    plain, chunked = (ranker.http.post("/rank", content=one) for one in (body, iter([body])))
    assert (plain.status_code, plain.content) == (chunked.status_code, chunked.content)
    assert list(plain.headers) == list(chunked.headers)


def test_another_method_is_told_to_post(ranker):
    answer = ranker.http.get("/rank")
    assert (answer.status_code, answer.headers["allow"]) == (405, "POST")


def test_no_metric_label_comes_from_a_request(ranker):
    ranker.http.get("/marker")
    ranker.http.post("/rank?marker", json={"candidates": CANDIDATES, "arm": "marker"})
    ranker.click(ranker.rank("marker", user_id="marker", candidates=[{"id": "marker"}]))
    assert "marker" not in ranker.http.get("/metrics").text
    assert ranker.metric("adbandit_http_requests_total", path="/rank", status="422") >= 1


def test_the_openapi_examples_work_and_every_reference_resolves(ranker):
    answer = ranker.http.get("/openapi.json")
    spec = answer.json()
    for path, success in [("/rank", "200"), ("/feedback", "202")]:
        operation = spec["paths"][path]["post"]
        assert operation["responses"].keys() == {success, "401", "403", "408", "413", "422", "503"}
        example = operation["requestBody"]["content"]["application/json"]["example"]
        assert ranker.http.post(path, json=example).status_code == int(success)
    arm = spec["components"]["schemas"]["RankRequest"]["properties"]["arm"]
    assert arm["anyOf"][0]["enum"] == ["default"]
    named = set(re.findall(r'"#/components/schemas/(\w+)"', answer.text))
    assert {"RankRequest", "RankResponse"} <= named <= spec["components"]["schemas"].keys()


def test_the_docs_page_needs_no_other_host(ranker):
    links = re.findall(r'(?:src|href)="([^"]+)"', ranker.http.get("/docs").text)
    assert len(links) >= 2
    assert all(link.startswith("/") and ranker.http.get(link).is_success for link in links)
