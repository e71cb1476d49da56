"""An `adbandit` command that ends with its supervisor, even one that was killed.

Its standard input is a pipe that only the supervisor holds open.
"""

import os
import signal
import sys
import threading
import time

from adbandit_services.cli import main
from adbandit_services.cli.supervisor import GRACE_SECONDS, REFUSED


def _follow_parent() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_follow_parent, name="parent", daemon=True).start()
    try:
        main()
    except SystemExit as end:
        if not isinstance(end.code, str):
            raise
        print(end.code, file=sys.stderr)
        sys.exit(REFUSED)
