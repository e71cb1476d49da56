"""The file that holds a model or a checkpoint: safetensors, with JSON and a checksum in its header.

The safetensors library can read these files, but is not used. Its writer takes twice as long, and
its reader holds the GIL, which would stall a ranker's requests whenever a model is loaded.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64

from adbandit.core.arrays import Array
from adbandit.core.errors import FormatError


def dump(kind: str, version: int, description: object, tensors: Mapping[str, Array]) -> bytes:
    text, layout, size = json.dumps(description), dict[str, object](), 0
    widest_first = sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0]))
    plain = {name: np.require(tensor, requirements="C") for name, tensor in widest_first}
    for name, tensor in plain.items():
        code = f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}".replace("B8", "BOOL")
        span = size, (size := size + tensor.nbytes)
        layout[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": span}
    about = {"kind": kind, "format": str(version), "json": text, "xxh3": _checksum(text, plain)}
    header = json.dumps({"__metadata__": about} | layout, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return b"".join([len(header).to_bytes(8, "little"), header, *map(_bytes, plain.values())])


def load(kind: str, newest: int, data: bytes) -> tuple[Any, dict[str, Array]]:
    try:
        start = 8 + int.from_bytes(data[:8], "little")
        layout = dict(json.loads(data[8:start]))
        header = layout.pop("__metadata__")
        if header["kind"] != kind:
            raise FormatError(f"expected a {kind} but found a {header['kind']}")
        if (version := int(header["format"])) > newest:
            raise FormatError(f"the {kind} has format {version}; this release reads up to {newest}")
        tensors = {name: _tensor(memoryview(data)[start:], at) for name, at in layout.items()}
        if header["xxh3"] != _checksum(header["json"], tensors):
            raise FormatError(f"the {kind} is damaged: its checksum is wrong")
        return json.loads(header["json"]), tensors
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"the {kind} is damaged: {str(error)[:200]}") from None


def _tensor(data: memoryview, at: Mapping[str, Any]) -> Array:
    """NumPy releases the GIL while it copies."""
    (begin, end), code = at["data_offsets"], str(at["dtype"])
    dtype = "?" if code == "BOOL" else f"<{code[:1].lower()}{int(code[1:]) // 8}"
    return np.frombuffer(data[begin:end], dtype).reshape(at["shape"]).copy()


def _checksum(text: str, tensors: Mapping[str, Array]) -> str:
    digest = xxh3_64(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype.str}{tensor.shape}".encode())
        digest.update(_bytes(tensor))
    return digest.hexdigest()


def _bytes(tensor: Array) -> memoryview:
    return tensor.reshape(-1).view(np.uint8).data
