"""NumPy reads its number of threads when it is imported, and idle ones spin on every core."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import atexit, runpy, threadpoolctl
pools = lambda: {one["num_threads"] for one in threadpoolctl.threadpool_info()}
atexit.register(lambda: print(pools()))
runpy.run_module("adbandit_services", run_name="__main__")
"""


@pytest.mark.parametrize("command", [["trainer", "--arm=none"], ["train", "none.csv"]])
def test_training_gives_numpy_one_thread(tmp_path, command):
    env = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    args = [sys.executable, "-c", PROGRAM, *command]
    ended = subprocess.run(args, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "none" in ended.stderr and ended.stdout.strip() == "{1}"
