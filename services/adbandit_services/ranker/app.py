"""The ranker's web application, and one worker that serves it."""

import logging
import socket
import sys
from contextlib import closing
from functools import cache
from importlib.metadata import version

from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from numba.core.event import Listener, install_listener
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from adbandit.core.config import Settings
from adbandit_services.http_server import acceptors, make_server
from adbandit_services.process import calm_collector, stop_on_signals
from adbandit_services.ranker import (
    campaign_pages,
    campaign_routes,
    openapi,
    pages,
    product_routes,
    routing,
    status,
    user_routes,
)
from adbandit_services.ranker.middleware import STATIC, Middleware
from adbandit_services.ranker.service import Service
from adbandit_services.ranker.shortcut import Shortcut

logger = logging.getLogger(__name__)
# uvloop accepts one connection for each listening socket in each turn of the loop. With one
# socket, an overload of new connections would queue in the kernel, unseen and never refused.
_ACCEPTORS = 8


class _CompileNotice(Listener):
    """Says why this start is slow. Loops that come from Numba's cache do not set it off."""

    _said = False

    def on_start(self, _: object) -> None:
        if not self._said:
            self._said = True
            logger.info("compiling, once after an install; calls wait for up to a minute")

    def on_end(self, _: object) -> None:
        pass


def create_app(service: Service) -> ASGIApp:
    app = FastAPIOffline(  # /docs then needs no CDN
        title="adbandit",
        summary="Ranks ads, learns from their clicks, and explores on purpose.",
        version=version("adbandit"),
        redoc_url=None,
        static_url=STATIC,
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={RequestValidationError: routing.refuse_query},
    )
    app.include_router(pages.router(service))
    app.include_router(campaign_routes.router(service))
    app.include_router(product_routes.router(service))
    app.include_router(campaign_pages.router(service))
    app.include_router(user_routes.router(service))
    app.include_router(status.router(service))
    describe = cache(lambda: openapi.document(app, service.settings))
    app.openapi = describe  # type: ignore[method-assign]
    return Middleware(service, app)


def run_worker(settings: Settings, listener: socket.socket) -> None:
    """Serve until SIGTERM or SIGINT, then finish the open requests and store their events."""
    stop = stop_on_signals()
    threadpool_limits(1)  # more cores are used by more workers
    sys.setswitchinterval(0.001)  # how long a background thread can keep a request waiting
    with install_listener("numba:compile", _CompileNotice()):
        service = Service(settings)
    with closing(service):
        server = make_server(create_app(service), Shortcut)
        calm_collector()
        if not stop.is_set():
            logger.info("ready to answer")
            server.run(acceptors(listener, _ACCEPTORS))
