"""The cache of compiled loops."""

import subprocess
import sys

import pytest

LOOP = """
from adbandit.core.compiled import compiled
from steps import step

@compiled
def loop():
    return step()

print(loop(), len(loop.stats.cache_hits))
"""
STEP = "from adbandit.core.compiled import compiled_step\n@compiled_step\ndef step(): return {}"


@pytest.mark.slow
def test_a_loop_is_compiled_again_when_only_a_step_in_another_file_has_changed(tmp_path):
    (tmp_path / "loop.py").write_text(LOOP)

    def run(value):
        (tmp_path / "steps.py").write_text(STEP.format(value))
        return subprocess.check_output([sys.executable, tmp_path / "loop.py"], text=True).split()

    assert [run(1), run(1), run(22)] == [["1", "0"], ["1", "1"], ["22", "0"]]
