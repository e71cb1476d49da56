import json
import shutil
import subprocess

import pytest

from tests.support.daemons import HOME, ROOT


@pytest.fixture(scope="session")
def services():
    """The compose file's services, as Docker Compose itself reads them. It needs no engine."""
    for command in ([HOME / "compose/bin/docker-compose"], ["docker", "compose"]):
        found = shutil.which(command[0])
        if found and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            arguments = [*command, "config", "--format", "json"]
            done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
            assert (done.returncode, done.stderr) == (0, "")
            return json.loads(done.stdout)["services"]
    pytest.skip("Docker Compose is not installed: run scripts/install-ci-tools")
