"""What every service process does alike: logging, signals, listening, reporting a fault."""

import gc
import logging
import os
import signal
import socket
import threading
import time

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, ConfigError
from adbandit_services import memory
from adbandit_services.access import refuse_open_door

logger = logging.getLogger(__name__)
_REMIND_SECONDS = 60


def start_logging(role: str) -> None:
    layout = f"%(asctime)s %(levelname)s {role}: %(message)s"
    logging.basicConfig(format=layout, datefmt="%Y-%m-%d %H:%M:%S")
    for name in ("adbandit", "adbandit_services"):
        logging.getLogger(name).setLevel(logging.INFO)
    # It logs every failed connection attempt; the services say once what is wrong.
    logging.getLogger("kafka").propagate = False


def calm_collector() -> None:
    """Call once the imports are done, so that no collection walks them."""
    memory.imports_done()
    gc.set_threshold(20_000)  # a request or a page of the log frees its objects by itself


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # A handler runs in the main thread, which may hold the event's lock just then.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def prepare_data_dir(settings: Settings) -> None:
    if settings.data_dir.is_file():
        raise ConfigError(f"the data directory {settings.data_dir} is a file")
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    if not os.access(settings.data_dir, os.W_OK):
        raise ConfigError(f"cannot write to the data directory {settings.data_dir}")


def listen(settings: Settings, port: int) -> socket.socket:
    refuse_open_door(settings)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, port), family=family, backlog=4096)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise AdbanditError(f"cannot listen on {settings.host}:{port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host, port = listener.getsockname()[:2]
    logger.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    return listener


class Trouble:
    """Says when a fault begins, once a minute while it lasts, and when it ends."""

    def __init__(self, work: str) -> None:
        self._work = work
        self._said: float | None = None

    def report(self, error: Exception) -> None:
        now = time.monotonic()
        if self._said is None or now - self._said > _REMIND_SECONDS:
            self._said = now
            unexpected = None if isinstance(error, AdbanditError | OSError) else error
            logger.error("%s fails: %s", self._work, error, exc_info=unexpected)

    def clear(self) -> None:
        if self._said is not None:
            self._said = None
            logger.info("%s works again", self._work)
