"""The small HTTP server for the metrics of a trainer or a biller that runs alone."""

import atexit
import socket
import threading

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from adbandit_services.access import FOREIGN, Access, Headers
from adbandit_services.http_server import acceptors, make_server
from adbandit_services.metrics import CONTENT_TYPE, exposition


def serve(listener: socket.socket, access: Access) -> None:
    """Answer `/metrics` and `/healthz` from a background thread."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        status, body = _answer(scope["path"], dict(scope["headers"]), access)
        await Response(body, status, {"content-type": CONTENT_TYPE})(scope, receive, send)

    server = make_server(app)
    with listener:
        sockets = acceptors(listener, 1)
    thread = threading.Thread(target=server.run, args=[sockets], name="metrics", daemon=True)
    thread.start()

    @atexit.register
    def stop() -> None:
        """An event loop that runs on while the interpreter is torn down can crash the process."""
        server.should_exit = server.force_exit = True
        thread.join(5)


def _answer(path: str, headers: Headers, access: Access) -> tuple[int, bytes]:
    if path == "/healthz":
        return 200, b"ok\n"
    if path != "/metrics":
        return 404, b"This process has only /metrics and /healthz\n"
    if header := access.foreign(headers):
        return 403, f"{FOREIGN[header]}\n".encode()
    if access.admits(headers):
        return 200, exposition()
    return 401, b"Send the API key as `Authorization: Bearer KEY`\n"
