"""Stored samples: archives of what an old commit's own code wrote. Never regenerate one.

A name ends with its format: 1 is commit d7e2f3e, and 2 is commit 02d6b35. Each archive also has
`facts.json`, with what had been sent to that code and what it answered.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile


def unpack(name, folder):
    """Returns the facts."""
    with ZipFile(Path(__file__).with_name("samples") / f"{name}.zip") as archive:
        archive.extractall(folder)
    return SimpleNamespace(**json.loads((folder / "facts.json").read_text()))
