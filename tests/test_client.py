import asyncio
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from adbandit import AdbanditError, AsyncClient, Client
from adbandit.core.errors import InvalidRequest, Unavailable
from tests.support.loop import click

BODY = {
    "k": 2,
    "reserve_price": 0.2,
    "candidates": [{"id": "a", "bid": 0.5}, {"id": "b", "bid": 0.9}, {"id": "c", "bid": 0.1}],
}


class Blocking:
    """Lets the same tests drive an AsyncClient."""

    def __init__(self, *args, **options):
        self._arguments = args, options

    def __getattr__(self, method):
        async def call(*body):
            async with AsyncClient(*self._arguments[0], **self._arguments[1]) as client:
                return await getattr(client, method)(*body)

        return lambda *body: asyncio.run(call(*body))


@pytest.fixture(params=[Client, Blocking])
def connect(request):
    return request.param


@pytest.fixture(params=["refusing", "silent", "dripping"])
def broken(request):
    """The address of a ranker that is down, stuck, or sending one byte at a time."""
    stop = threading.Event()

    def drip():
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 100000\r\n\r\n")
            while not stop.wait(0.02):
                try:
                    connection.sendall(b" ")
                except OSError:
                    return

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if request.param != "refusing":
            listener.listen()
        if request.param == "dripping":
            threading.Thread(target=drip, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        stop.set()


@pytest.fixture
def down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


def test_a_broken_ranker_gives_the_order_of_bids(connect, broken):
    response = connect(broken, timeout=0.1).rank(BODY)
    assert response.arm == "fallback"
    assert [(ad.id, ad.position, ad.price) for ad in response.ads] == [("b", 0, 0.5), ("a", 1, 0.2)]


def test_without_the_fallback_it_raises(connect, down):
    with pytest.raises(Unavailable, match="cannot reach the ranker"):
        connect(down, fallback=False).rank(BODY)


def test_the_fallback_does_not_hide_a_bad_request(connect, down):
    with pytest.raises(InvalidRequest, match=r"candidates\.0\.bid"):
        connect(down).rank({"candidates": [{"id": "a", "bid": -1}]})


def test_feedback_that_was_not_stored_raises(connect, down):
    with pytest.raises(Unavailable, match="feedback was not stored"):
        connect(down).feedback(click("r", "a"))


@pytest.mark.parametrize(
    "url", ["localhost:8000", "http://", "http://127.0.0.1:port", "http://127.0.0.1:80000"]
)
def test_an_address_that_cannot_work_is_refused(url):
    with pytest.raises(AdbanditError, match="http://HOST:PORT"):
        Client(url)


def test_a_timeout_that_would_always_fall_back_is_refused(down):
    with pytest.raises(AdbanditError, match="timeout is in seconds"):
        Client(down, timeout=0)


class Stranger(BaseHTTPRequestHandler):
    """A web server that is no ranker."""

    def do_GET(self):
        self.server.keys.append(self.headers["authorization"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"[1]")


def test_a_key_loses_its_line_break_and_another_server_is_told_from_a_ranker(connect):
    with HTTPServer(("127.0.0.1", 0), Stranger) as server:
        server.keys = []
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(AdbanditError, match="is this the ranker's address"):
            connect(f"http://127.0.0.1:{server.server_port}", api_key="key\n").status()
    assert server.keys == ["Bearer key"]


class Status(BaseHTTPRequestHandler):
    """Tells what it was asked for. A proxy is asked for a whole address."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"arms": {}, "asked": "%b"}' % self.path.encode())


@pytest.fixture(params=["http_proxy", "HTTP_PROXY", "all_proxy"])
def proxy(request, monkeypatch):
    """The port of a server that the environment names as its proxy."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Status) as server:
        monkeypatch.setenv(request.param, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost"])
def test_loopback_skips_the_proxy(connect, proxy, host):
    assert connect(f"http://{host}:{proxy}").status()["asked"] == "/status"


def test_another_host_is_reached_through_the_proxy(connect, proxy):
    assert connect("http://ranker.invalid").status()["asked"] == "http://ranker.invalid/status"


def test_a_socks_proxy_that_httpx_cannot_use_does_not_matter_on_loopback(down, monkeypatch):
    monkeypatch.setenv("all_proxy", down.replace("http", "socks4"))
    assert Client(down).rank(BODY).arm == "fallback"


def test_only_this_machine_s_hosts_skip_the_proxy(down, monkeypatch):
    """A client that would use this proxy cannot be made, so nothing need be sent."""
    monkeypatch.setenv("all_proxy", down.replace("http", "socks4"))
    for host in (
        "localhost.",
        "a.localhost",
        "127.8.9.1",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "0.0.0.0",
    ):
        Client(f"http://{host}").close()
    for host in (
        "localhost.example.com",
        "notlocalhost",
        "127.0.0.1.example.com",
        "10.0.0.1",
        "[::2]",
    ):
        with pytest.raises(ValueError, match="proxy"):
            Client(f"http://{host}")
