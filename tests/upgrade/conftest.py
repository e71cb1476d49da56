import subprocess

import pytest

from tests.support.daemons import ROOT

OLD_COMMIT = "d7e2f3e"


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    """A folder with the code of the release that users upgrade from."""
    command = ["git", "archive", OLD_COMMIT, "shared", "services", "tests"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"git cannot find commit {OLD_COMMIT}: this needs a clone with its history")
    folder = tmp_path_factory.mktemp("old")
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
