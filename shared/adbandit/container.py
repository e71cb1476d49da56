"""The envelope of models and checkpoints: safetensors, with JSON and a checksum in its header."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from xxhash import xxh3_64

from adbandit.arrays import Array
from adbandit.errors import FormatError


def dump(kind: str, version: int, description: object, tensors: Mapping[str, Array]) -> bytes:
    text = json.dumps(description)
    # safetensors reads memory as it lies, so views must be made contiguous first.
    plain = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
    header = {"kind": kind, "format": str(version), "json": text, "xxh3": _checksum(text, plain)}
    return safetensors.numpy.save(plain, metadata=header)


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
    """NumPy lets other threads run while it copies; the library's own reader does not."""
    (begin, end), code = at["data_offsets"], str(at["dtype"])
    dtype = "?" if code == "BOOL" else f"<{code[:1].lower()}{int(code[1:]) // 8}"
    return np.frombuffer(data[begin:end], dtype).reshape(at["shape"]).copy()


def _checksum(text: str, tensors: Mapping[str, Array]) -> str:
    digest = xxh3_64(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype.str}{tensor.shape}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
