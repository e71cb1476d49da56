"""The first release's code, to measure today's against."""

import os
import subprocess
from pathlib import Path

COMMIT = "d7e2f3e"


def old_environment(folder: Path) -> dict[str, str]:
    """The variable under which Python runs that release. It needs a clone with its history."""
    source = folder / COMMIT
    if not source.exists():
        source.mkdir()
        archive = subprocess.check_output(["git", "archive", COMMIT, "shared", "services"])
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(source / part) for part in ("shared", "services"))}
