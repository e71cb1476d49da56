"""A checkpoint's content: a tree of dicts whose leaves are arrays or JSON values."""

from typing import Any, TypeAlias

import numpy as np

from adbandit import container
from adbandit.arrays import Array

FORMAT = 1
State: TypeAlias = dict[str, Any]
_TENSOR = "\0tensor"


def dump(state: State) -> bytes:
    tensors: dict[str, Array] = {}

    def strip(node: object) -> object:
        if isinstance(node, np.ndarray):
            name = str(len(tensors))
            tensors[name] = node
            return {_TENSOR: name}
        return {key: strip(item) for key, item in node.items()} if isinstance(node, dict) else node

    return container.dump("checkpoint", FORMAT, strip(state), tensors)


def load(data: bytes) -> State:
    tree, tensors = container.load("checkpoint", FORMAT, data)

    def fill(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if _TENSOR in node:
            return tensors[node[_TENSOR]]
        return {key: fill(item) for key, item in node.items()}

    return dict(fill(tree))
