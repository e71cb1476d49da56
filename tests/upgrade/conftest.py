import subprocess

import pytest

from tests.support.daemons import ROOT


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    """A folder with the code of the first release."""
    return checked_out("d7e2f3e", tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="session")
def format_2_source(tmp_path_factory):
    return checked_out("02d6b35", tmp_path_factory.mktemp("format-2"))


def checked_out(commit, folder):
    command = ["git", "archive", commit, "shared", "services", "tests"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"git cannot find commit {commit}: this needs a clone with its history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
