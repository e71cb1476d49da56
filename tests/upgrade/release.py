"""Running one release's code on a system's settings and stores."""

import json
import os
import subprocess
import sys
from pathlib import Path

_WHERE = "import adbandit as a, adbandit_services as s; print(a.__file__, s.__file__, sep='\\n')"


class Release:
    def __init__(self, source, system):
        self._system = system
        path = os.pathsep.join(str(source / part) for part in ("shared", "services"))
        self._env = system.env | {"PYTHONPATH": path}
        found = self.python("-c", _WHERE).splitlines()
        assert [Path(file).parents[2] for file in found] == [source, source]

    def start(self, command, **values):
        self._system.env = self._env
        return self._system.start(command, **values)

    def python(self, *args):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ADBANDIT_")}
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            env=inherited | self._env,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, *args):
        return self.python("-m", "adbandit_services", *args)

    def models(self):
        return json.loads(self.run("models", "list", "--json"))["arms"]

    def report(self):
        return json.loads(self.run("report", "--json"))

    def export(self):
        return [json.loads(line) for line in self.run("export").splitlines()]
