"""Writes the variables that `output:` tags name, in forms that other tools and Rust can read."""

import json
import struct
import sys
import zlib
from typing import Any

from .plan import Failure
from .portable import is_array, pack, tensor_of

TEXT, BYTES = "alloc::string::String", "alloc::vec::Vec<u8>"


def counted(data: bytes) -> bytes:
    count, prefix = len(data), bytearray()
    while count >= 0x80:
        prefix.append(count & 0x7F | 0x80)
        count >>= 7
    return bytes([*prefix, count]) + data


def safetensors(arrays: dict[str, Any]) -> bytes:
    return b"".join(pack({name: tensor_of(it) for name, it in arrays.items()}, {}))


def plain(value: Any) -> object:
    if type(value).__module__.partition(".")[0] in ("numpy", "torch") and hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"JSON has no `{type(value).__name__}`")


def convert(name: str, value: Any) -> tuple[str, bytes]:
    pandas, torch = sys.modules.get("pandas"), sys.modules.get("torch")
    if isinstance(value, str):
        return TEXT, value.encode()
    if isinstance(value, bytes):
        return BYTES, value
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        is_numbered = value.index.equals(pandas.RangeIndex(len(value))) and not value.index.name
        return TEXT, value.to_csv(index=not is_numbered).encode()
    if torch and isinstance(value, torch.nn.Module):
        return BYTES, safetensors(value.state_dict())
    arrays = value if isinstance(value, dict) else {name: value}
    if arrays and all(
        isinstance(key, str) and is_array(it) and it.ndim for key, it in arrays.items()
    ):
        return BYTES, safetensors(arrays)
    return TEXT, json.dumps(value, allow_nan=False, default=plain).encode()


def encode(name: str, namespace: dict[str, Any]) -> bytes:
    """A stored value, as `runtime/core/src/value/format.rs` defines it."""
    if name not in namespace:
        raise Failure(f"its tag `output:{name}` names no variable")
    try:
        kind, content = convert(name, namespace[name])
    except (TypeError, ValueError) as error:
        raise Failure(
            f"`{name}`, of the type `{type(namespace[name]).__name__}`, cannot be an output "
            f"({error}); convert it to plain data, an array or a frame, or write it to a file"
        ) from None
    # The type has no definitions, and the value no spare capacity.
    value = b"KALEVAL\x02" + counted(kind.encode()) + b"\0" + counted(content) + b"\0"
    return value + struct.pack("<I", zlib.crc32(value))
