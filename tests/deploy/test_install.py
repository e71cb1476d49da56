"""What `make` says before it installs anything."""

import shutil
import subprocess
import sys

import pytest

from tests.support.daemons import ROOT

# A Python that runs scripts as if it were another, and only says so when asked for a venv.
PRETENDER = """#!{python}
import platform, runpy, sys
if sys.argv[1:3] == ["-m", "venv"]:
    sys.exit("asked for a venv")
sys.version_info = {version}
platform.system, platform.machine = lambda: {system!r}, lambda: {machine!r}
runpy.run_path(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("version", "system", "machine", "said"),
    [
        ((3, 10, 14), "Linux", "x86_64", "needs Python 3.11 to 3.14"),
        ((3, 11, 0), "Linux", "x86_64", "asked for a venv"),
        ((3, 14, 9), "Darwin", "arm64", "asked for a venv"),
        ((3, 15, 0), "Linux", "x86_64", "no later wheels"),
        ((3, 12, 1), "Darwin", "x86_64", "no wheels for Intel Macs"),
    ],
)
def test_make_stops_at_a_python_that_has_no_wheels(version, system, machine, said, tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    python = tmp_path / "python"
    where = {"version": version, "system": system, "machine": machine}
    python.write_text(PRETENDER.format(python=sys.executable, **where))
    python.chmod(0o755)
    command = ["make", "demo", f"PYTHON={python}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert said in done.stderr
    assert ("asked for a venv" in done.stderr) == (said == "asked for a venv")
