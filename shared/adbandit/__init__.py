"""An ad ranker that learns from its own traffic and explores on purpose.

The public names are those in `__all__`. Every submodule is internal and may change.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adbandit.bandit import Bandit
    from adbandit.client.clients import AsyncClient, Client
    from adbandit.core.errors import AdbanditError

__all__ = ["AdbanditError", "AsyncClient", "Bandit", "Client"]

# Loaded on first use, so that an ad server that wants only `Client` never imports torch.
_HOMES = {
    "AdbanditError": "core.errors",
    "AsyncClient": "client.clients",
    "Bandit": "bandit",
    "Client": "client.clients",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adbandit' has no attribute {name!r}")
    if not find_spec(f"adbandit.{_HOMES[name]}"):
        raise ImportError(f"{name} is not part of adbandit-client; install adbandit in its place")
    return getattr(import_module(f"adbandit.{_HOMES[name]}"), name)
