"""Node and the example storefront's packages, as `scripts/install-ci-tools` leaves them."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STOREFRONT = ROOT / "examples/storefront"


def node_path():
    """A PATH that has `node` and `npm`. It skips the test if they or the packages are missing."""
    path = f"{ROOT / '.servers/node/bin'}{os.pathsep}{os.environ['PATH']}"
    if not shutil.which("npm", path=path) or not (STOREFRONT / "node_modules").exists():
        pytest.skip("Node or the example's packages are missing: run scripts/install-ci-tools")
    return path
