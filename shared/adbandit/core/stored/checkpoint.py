"""Saving and loading a checkpoint: nested dicts whose leaves are arrays or JSON values."""

from typing import Any, TypeAlias

import numpy as np

from adbandit.core.arrays import Array
from adbandit.core.stored import container

FORMAT = 3
State: TypeAlias = dict[str, Any]
_TENSOR = "\0tensor"


def dump(state: State, kind: str = "checkpoint") -> bytes:
    tensors: dict[str, Array] = {}
    return container.dump(kind, FORMAT, _strip(state, tensors), tensors)


def load(data: bytes, kind: str = "checkpoint") -> State:
    return dict(_fill(*container.load(kind, FORMAT, data)))


# Not nested in their callers: a recursive closure is a cycle, which would keep the tensors alive.
def _strip(node: object, tensors: dict[str, Array]) -> object:
    if isinstance(node, np.ndarray):
        name = str(len(tensors))
        tensors[name] = node
        return {_TENSOR: name}
    if isinstance(node, dict):
        return {key: _strip(item, tensors) for key, item in node.items()}
    return node


def _fill(node: Any, tensors: dict[str, Array]) -> Any:
    if not isinstance(node, dict):
        return node
    if _TENSOR in node:
        return tensors[node[_TENSOR]]
    return {key: _fill(item, tensors) for key, item in node.items()}
