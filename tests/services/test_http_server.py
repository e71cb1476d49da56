import asyncio
import os
import select
import socket
import threading
from contextlib import suppress

import pytest
from starlette.responses import Response

from adbandit_services import http_server
from adbandit_services.http_server import HEADER_BYTES, acceptors, make_server

GET = b"GET / HTTP/1.1\r\nhost: test\r\n"
POST = b"POST / HTTP/1.1\r\nhost: test\r\n"


async def app(scope, receive, send):
    """Answers without reading the body, and under /slow only after the headers' time is over."""
    if scope["path"] == "/slow":
        await asyncio.sleep(2 * http_server.HEADER_SECONDS)
    await Response(b"done")(scope, receive, send)


@pytest.fixture
def connection(request, monkeypatch):
    monkeypatch.setattr(http_server, "HEADER_SECONDS", getattr(request, "param", 60))
    server = make_server(app)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[acceptors(listener, 1)])
        thread.start()
        with socket.create_connection(listener.getsockname(), timeout=30) as connection:
            yield connection
        server.should_exit = True
        thread.join()


hurried = pytest.mark.parametrize("connection", [0.4], indirect=True)


def ask(connection, request):
    connection.sendall(request)
    return connection.recv(4096)


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(4096) == b""
    return True


def test_copies_of_an_inherited_listener_never_make_it_block_for_other_workers():
    with socket.create_server(("127.0.0.1", 0)) as shared:
        shared.setblocking(False)  # as a running worker has it
        with socket.socket(fileno=os.dup(shared.fileno())) as inherited:
            for copy in acceptors(inherited, 2):
                copy.close()
        assert not os.get_blocking(shared.fileno())


@hurried
@pytest.mark.parametrize(
    ("answered", "then"),
    [
        (b"", b""),
        (b"", GET),
        (GET + b"\r\n", GET),
        (GET + b"\r\n", b"\r\n"),
        (POST + b"content-length: 2\r\n\r\n", b"{}"),
    ],
    ids=["nothing", "half", "half of a second", "a blank line", "an unwanted body"],
)
def test_a_connection_that_brings_no_whole_headers_is_closed(connection, answered, then):
    assert not answered or ask(connection, answered).endswith(b"done")
    connection.sendall(then)
    assert is_closed(connection)


@hurried
@pytest.mark.parametrize("start", [GET + b"x: ", POST + b"content-length: 9999\r\n\r\n"])
def test_dripping_does_not_keep_a_connection(connection, start):
    assert ask(connection, GET + b"\r\n").endswith(b"done")
    connection.sendall(start)
    with pytest.raises(ConnectionError):
        for _ in range(1000):
            connection.sendall(b"a")
            select.select([], [], [], 0.02)


@hurried
def test_a_slow_answer_and_a_pause_between_requests_keep_the_connection(connection):
    assert ask(connection, GET.replace(b"/", b"/slow", 1) + b"\r\n").endswith(b"done")
    assert select.select([connection], [], [], 0.8)[0] == []
    assert ask(connection, GET + b"\r\n").endswith(b"done")


def test_each_request_has_its_own_room_for_headers(connection):
    full = (GET + b"x: ").ljust(HEADER_BYTES - 4, b"a") + b"\r\n\r\n"
    for _ in range(2):
        assert ask(connection, full).endswith(b"done")
    assert ask(connection, full[:-4] + b"aaaa").startswith(b"HTTP/1.1 431")
    assert is_closed(connection)


@pytest.mark.slow
def test_the_trainer_runs_this_server_too(system):
    trainer = system.start("trainer")
    assert trainer.http.get("/healthz").text == "ok\n"
    assert trainer.http.get("/rank").status_code == 404
    address = trainer.http.base_url.host, trainer.http.base_url.port
    with socket.create_connection(address, timeout=30) as connection:
        assert ask(connection, GET.ljust(HEADER_BYTES, b"a")).startswith(b"HTTP/1.1 431")
    assert trainer.stop() == 0
