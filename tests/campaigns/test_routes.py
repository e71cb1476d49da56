"""`/campaigns` and `/statement` on a real `adbandit serve`, and through both clients."""

import asyncio
import json
import socket
from contextlib import closing
from datetime import date

import httpx
import pytest

from adbandit import AdbanditError, AsyncClient, Client
from adbandit.core.errors import InvalidRequest, NotFound, RequestTooLarge
from tests.support.processes import SMALL_ARMS, System, eventually
from tests.support.servers import back_end

ACME = {"advertiser": "acme", "bid": 1}
KEY = {"authorization": "Bearer all"}
IDS = ["a/b", "/", "a/", ".", "..", "../rank", "a b", " a", "a+b", "%2F", "?#", "żółw🐢", "a\n"]


def problem(answer):
    """The status and the first problem's place, if the body has the shape of all errors."""
    assert all(set(one) == {"loc", "msg", "type"} for one in answer.json()["detail"])
    return answer.status_code, *answer.json()["detail"][0]["loc"]


def auction(id):
    return {"candidates": [{"id": "ad", "campaign": id}, {"id": "rival", "bid": 0.25}]}


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    """A ranker that never gets a campaign."""
    with closing(System(tmp_path_factory.mktemp("keyless"), arms=SMALL_ARMS)) as system:
        system.ranker = system.start("ranker")
        yield system


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    arms = {"default": {"model": "blr", "hash_bits": 12, "policy": "greedy"}}
    values = {"arms": arms, "api_key": "all", "rank_key": "ranking"}
    with closing(System(tmp_path_factory.mktemp("routes"), **values)) as system:
        system.server = system.start("serve")
        system.server.http.headers.update(KEY)
        yield system


@pytest.fixture
def client(system):
    with Client(system.server.url, timeout=60, api_key="all", fallback=False) as made:
        yield made


def test_reads_and_refusals_create_no_database(keyless):
    http = keyless.ranker.http
    assert http.get("/campaigns").json() == http.get("/statement?until=2020-01-01").json() == []
    assert problem(http.get("/campaigns/c")) == (404, "path", "id")
    backwards = ACME | {"start": "2027-02-01", "end": "2027-01-01"}
    assert problem(http.put("/campaigns/c", json=backwards)) == (422, "body", "end")
    assert problem(http.put("/campaigns/c", json={"bid": 1})) == (422, "body", "advertiser")
    assert problem(http.post("/campaign?id=c", json={"paused": True})) == (404, "path", "id")
    assert problem(http.post("/campaign-new", json={"id": "c"})) == (422, "body", "advertiser")
    for path in ("/campaign-list", "/campaign-new", "/bills", "/bills.csv"):
        assert http.get(path).status_code == 200
    assert http.get("/campaign?id=c").status_code == 404
    made = [path.name for path in (keyless.folder / "data").iterdir()]
    assert not [name for name in made if name.startswith(("campaigns", "caps", "token"))]


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        *(("GET", f"/campaigns?limit={n}", (422, "query", "limit")) for n in ("x", 0, 10001, "")),
        ("GET", "/campaigns?after=%00", (422, "query", "after")),
        ("GET", "/campaigns/", (422, "path", "id")),
        ("GET", "/campaigns/%00", (422, "path", "id")),
        ("GET", "/campaigns/%ff", (422, "path")),
        ("PUT", f"/campaigns/{'x' * 257}", (422, "path", "id")),
        ("PUT", "/campaigns/c", (422, "body")),
        ("DELETE", "/campaigns/c", (405, "method")),
        ("POST", "/campaigns", (405, "method")),
        ("GET", "/statement?since=yesterday", (422, "query", "since")),
        ("GET", "/statement?since=nan", (422, "query", "since")),
        ("GET", "/statement?since=2027-02-01&until=2027-01-01", (422, "query", "until")),
        ("GET", "/statement?advertizer=a", (422, "query", "advertizer")),
        ("GET", "/statement?advertiser=", (422, "query", "advertiser")),
        ("GET", "/statement?advertiser=a&advertiser=b", (422, "query", "advertiser")),
    ],
    ids=lambda value: str(value)[:50],
)
def test_errors_have_the_one_shape(keyless, method, path, expected):
    assert problem(keyless.ranker.http.request(method, path)) == expected


def test_programs_get_json_whatever_they_accept(keyless):
    for path in ("/campaigns", "/statement"):
        for accept in ("*/*", "text/html, image/gif, */*; q=.2"):
            assert keyless.ranker.http.get(path, headers={"accept": accept}).json() == []


def test_with_no_key_another_sites_page_is_refused(keyless):
    headers = {"origin": "https://other.example"}
    for method, path in (("PUT", "/campaigns/c"), ("POST", "/campaign-new"), ("GET", "/statement")):
        answer = keyless.ranker.http.request(method, path, json=ACME, headers=headers)
        assert problem(answer) == (403, "header", "origin")


def test_a_large_body_is_refused_before_it_has_come(keyless):
    address = httpx.URL(keyless.ranker.url)
    head = b"PUT /campaigns/c HTTP/1.1\r\nhost: localhost\r\n"
    chunk = b"transfer-encoding: chunked\r\n\r\n100001\r\n" + b" " * 0x100001
    for rest in (b"content-length: 1000000000\r\n\r\n", chunk):
        with socket.create_connection((address.host, address.port), 60) as connection:
            connection.sendall(head + rest)
            assert connection.recv(12) == b"HTTP/1.1 413"
    with Client(keyless.ranker.url) as client:
        with pytest.raises(RequestTooLarge, match="1048576 bytes"):
            client.put_campaign("c", {"advertiser": "x" * 3_000_000})
        assert client.statement() == []


def test_the_openapi_document_has_the_body_and_the_errors(keyless):
    document = keyless.ranker.http.get("/openapi.json").json()
    put = document["paths"]["/campaigns/{id}"]["put"]
    assert "CampaignFields" in json.dumps(put["requestBody"])
    assert set(put["responses"]) == {"200", "401", "403", "408", "409", "413", "422", "503"}
    assert "ValidationError" not in json.dumps(document)


@pytest.mark.slow
def test_a_slow_body_is_given_up_on(keyless):
    address = httpx.URL(keyless.ranker.url)
    with socket.create_connection((address.host, address.port), 120) as connection:
        connection.sendall(b"PUT /campaigns/c HTTP/1.1\r\ncontent-length: 9\r\n\r\n{")
        assert connection.recv(12) == b"HTTP/1.1 408"


@pytest.mark.slow
def test_a_click_by_token_reaches_the_statement_through_the_biller_of_serve(system, client):
    if not (system.folder / "data/campaigns.db").exists():
        assert client.statement() == [] and not system.server.children("biller")
    client.put_campaign("billed", {"advertiser": "a&b", "bid": 1, "daily_budget": 50})
    ad = eventually(lambda: (ad := client.rank(auction("billed")).ads[0]).token and ad)
    client.feedback([{"token": ad.token, "event": "click"}] * 2)
    eventually(lambda: client.campaign("billed")["clicks"])
    (row,) = client.statement("a&b", since=date(2020, 1, 1), until="9999-12-31")
    assert (row["campaign"], row["clicks"], row["charged"]) == ("billed", 1, ad.price)
    assert client.statement("other") == client.statement(until=1.6e9) == []
    command = system.start("statement", "--json", "--advertiser", "a&b")
    assert command.popen.wait(120) == 0 and json.loads(command.output) == [row]


@pytest.mark.slow
def test_only_the_api_key_opens_them(system):
    calls = [("PUT", "/campaigns/k"), ("GET", "/campaigns/k"), ("GET", "/campaigns")]
    calls += [("GET", "/statement"), ("GET", "/bills.csv")]
    calls += [("POST", "/campaign?id=k"), ("POST", "/campaign-new")]
    for method, path in calls:
        for headers in ({}, {"authorization": "Bearer ranking"}):
            answer = httpx.request(method, system.server.url + path, json=ACME, headers=headers)
            assert problem(answer) == (401, "header", "authorization")
    for method, path in calls[:5]:
        assert system.server.http.request(method, path, json=ACME).status_code == 200
    for path in ("/campaign-list", "/campaign?id=k", "/bills"):
        page = httpx.get(system.server.url + path, headers={"authorization": "Bearer ranking"})
        assert "data-locked" in page.text and "acme" not in page.text


@pytest.mark.slow
def test_any_id_goes_there_and_back_with_both_clients(system, client):
    async def read():
        async with AsyncClient(system.server.url, api_key="all") as own:
            await own.put_campaign(7, ACME)
            with pytest.raises(NotFound, match="no campaign 'a'"):
                await own.campaign("a")
            assert await own.statement("nobody") == []
            return [await own.campaign(id) for id in IDS]

    put = [client.put_campaign(id, ACME | {"bid": i + 1}) for i, id in enumerate(IDS)]
    assert [one["id"] for one in put] == IDS and asyncio.run(read()) == put
    assert client.put_campaign(7, client.campaign("7") | {"paused": True})["state"] == "paused"
    with pytest.raises(InvalidRequest, match=r"body\.cap\.per"):
        client.put_campaign(7, ACME | {"cap": {"impressions": 1, "per": "soon"}})
    listed, get = [""], system.server.http.get
    while page := get("/campaigns", params={"limit": 3, "after": listed[-1]}).json():
        listed += [one["id"] for one in page]
    assert listed == sorted(set(listed)) and set(IDS) < set(listed)


@pytest.mark.slow
def test_other_ads_are_answered_as_ever_and_an_unknown_campaign_is_told_of(system, client):
    client.put_campaign("known", ACME)
    body = auction("known") | {"k": 3}
    body["candidates"].append({"id": "stranger", "campaign": "<nobody>"})
    ours, other = system.server.http.post("/rank", json=body).json()["ads"]
    usual = ["id", "position", "ctr", "uncertainty", "score", "propensity", "price", "cvr"]
    assert (list(other), list(ours)) == (usual, [*usual, "campaign", "token"])
    assert "no campaign &#39;&lt;nobody&gt;&#39;" in system.server.http.get("/").text


@pytest.mark.slow
def test_a_change_reaches_another_ranker(system, client):
    with Client(system.start("ranker").url, timeout=60, api_key="ranking") as other:
        for paused, winner in ((False, "ad"), (True, "rival"), (False, "ad")):
            client.put_campaign("far", ACME | {"bid": 50, "paused": paused})
            eventually(lambda wanted=winner: other.rank(auction("far")).ads[0].id == wanted)


@pytest.mark.slow
@pytest.mark.servers
def test_with_kafka_and_no_database_campaigns_are_refused_with_a_message(tmp_path):
    with back_end("kafka+redis") as stores, closing(System(tmp_path, **stores)) as system:
        ranker = system.start("ranker")
        with Client(ranker.url, timeout=60) as client:
            for call in (
                lambda: client.put_campaign("c", ACME),
                client.statement,
                lambda: client.rank(auction("c")),
            ):
                with pytest.raises(AdbanditError, match="ADBANDIT_DATABASE"):
                    call()
        assert problem(ranker.http.get("/campaigns")) == (409, "database")
        assert "ADBANDIT_DATABASE" in ranker.http.get("/campaign-list").text
        assert ranker.rank("plain")["ads"]
