"""The values that pass to and from Rust, as `runtime/core/src/value/portable/file.rs` defines them."""

import array
import io
import json
import os
import struct
import sys
from typing import Any, BinaryIO, NamedTuple

MOST_LEVELS = 32
KINDS = {"f": "F", "i": "I", "u": "U", "b": "BOOL"}


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: Any


class Model(dict[str, Any]):
    """A trained model's weights by name. `metadata` is that of its safetensors file."""

    metadata: dict[str, str]

    @property
    def history(self) -> list[dict[str, float | None]]:
        """Each epoch's metrics."""
        return list(json.loads(self.metadata.get("history", "[]")))


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_array(value: object) -> bool:
    is_numpys = is_a(value, "numpy", "ndarray") and not is_a(value, "numpy.ma", "MaskedArray")
    return is_numpys or is_a(value, "torch", "Tensor")


def tensor_of(value: Any) -> Tensor:
    if str(value.dtype) == "torch.bfloat16":
        return tensor_of(value.detach().view(sys.modules["torch"].int16))._replace(dtype="BF16")
    value = value.detach().cpu().numpy() if hasattr(value, "detach") else value
    # A matrix would keep two dimensions when it is flattened.
    value = sys.modules["numpy"].asarray(value)
    kind = KINDS.get(value.dtype.kind)
    if not kind or value.itemsize > 8:
        raise TypeError(f"an array has the type `{value.dtype}`")
    data = value.astype(value.dtype.newbyteorder("<"), order="C", copy=False).reshape(-1)
    dtype = kind if kind == "BOOL" else f"{kind}{value.itemsize * 8}"
    return Tensor(dtype, value.shape, memoryview(data.view("u1")))


def array_of(tensor: Tensor) -> Any:
    import numpy

    if tensor.dtype == "BF16":
        halves = array_of(tensor._replace(dtype="U16"))
        return (halves.astype("u4") << 16).view("f4")
    is_bool = tensor.dtype == "BOOL"
    dtype = "?" if is_bool else f"<{tensor.dtype[0].lower()}{int(tensor.dtype[1:]) // 8}"
    return numpy.frombuffer(tensor.data, dtype).reshape(tensor.shape).copy()


def pack(tensors: dict[str, Tensor], metadata: dict[str, str]) -> list[Any]:
    """The parts of a safetensors file."""
    header: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [struct.pack("<Q", len(text)), text, *(it.data for it in tensors.values())]


def unpack(file: BinaryIO) -> tuple[dict[str, Tensor], dict[str, str]]:
    header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
    metadata, tensors = header.pop("__metadata__", {}), {}
    for name, entry in sorted(header.items(), key=lambda it: it[1]["data_offsets"]):
        start, end = entry["data_offsets"]
        tensors[name] = Tensor(entry["dtype"], entry["shape"], file.read(end - start))
        if len(tensors[name].data) < end - start:
            raise EOFError("the stored value is cut short")
    return dict(sorted(tensors.items())), metadata


class Encoder:
    """Raises `TypeError` for a value that cannot pass. `rust_type` chooses between two forms."""

    def __init__(self, rust_type: str) -> None:
        self.wants_arrow, self.wants_model = "::DataFrame" in rust_type, "::Trained" in rust_type
        self.tensors: dict[str, Tensor] = {}

    def file(self, value: object) -> list[Any]:
        text = json.dumps(self.encode(value, 0), ensure_ascii=False)
        text.encode()  # A lone surrogate is no Rust string.
        return pack(self.tensors, {"value": text})

    def refer(self, kind: str, tensor: Tensor | bytes) -> object:
        name = str(len(self.tensors))
        self.tensors[name] = (
            Tensor("U8", (len(tensor),), tensor) if isinstance(tensor, bytes) else tensor
        )
        return {kind: name}

    def encode(self, value: Any, depth: int) -> object:
        def each(items: Any) -> list[object]:
            if depth == MOST_LEVELS:
                raise TypeError(f"it has more than {MOST_LEVELS} levels")
            return [self.encode(it, depth + 1) for it in items]

        if is_a(value, "numpy", "generic") and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or isinstance(value, bool | str):
            return value
        if isinstance(value, int):
            if not -(2**127) <= value < 2**127:
                raise TypeError("an `int` has more than 128 bits")
            return int(value) if -(2**63) <= value < 2**63 else {"int": str(int(value))}
        if isinstance(value, float):
            return {"float": repr(float(value))}
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if isinstance(value, bytes):
            return self.refer("array", value)
        if isinstance(value, list) and value and all(type(it) is float for it in value):
            return self.refer(
                "floats", Tensor("F64", (len(value),), array.array("d", value).tobytes())
            )
        if isinstance(value, list | tuple):
            return each(value) if isinstance(value, list) else {"tuple": each(value)}
        value = value.state_dict() if is_a(value, "torch.nn", "Module") else value
        if (
            isinstance(value, dict)
            and self.wants_model
            and value
            and all(map(is_array, value.values()))
        ):
            tensors = {name: tensor_of(it) for name, it in value.items()}
            return self.refer("model", b"".join(pack(tensors, getattr(value, "metadata", {}))))
        if isinstance(value, dict):
            return {"dict": each(part for entry in value.items() for part in entry)}
        if is_a(value, "pandas", "Series"):
            return each([column_of(value)])[0]
        if is_array(value):
            is_of_objects = getattr(value.dtype, "kind", "f") in "OUT"
            return (
                each([value.tolist()])[0]
                if is_of_objects
                else self.refer("array", tensor_of(value))
            )
        if is_a(value, "polars", "DataFrame") and not self.wants_arrow:
            return {"frame": each(part for it in value for part in (it.name, it.to_list()))}
        if is_a(value, "polars", "DataFrame"):
            return self.refer("arrow", value.write_ipc(None).getvalue())
        if not is_a(value, "pandas", "DataFrame"):
            raise TypeError(f"Rust has no `{type(value).__name__}`")
        # An index is data if it has a name.
        value = value.reset_index() if any(it is not None for it in value.index.names) else value
        value = value.set_axis(list(map(str, value.columns)), axis=1)
        if not value.columns.is_unique:
            raise TypeError("two columns have the same name")
        if self.wants_arrow:
            return self.refer("arrow", arrow_of(value))
        return {"frame": each(part for name, it in value.items() for part in (name, it))}


def column_of(series: Any) -> Any:
    if is_a(series.dtype, "numpy", "dtype") and series.dtype.kind in KINDS:
        return series.to_numpy()
    return [None if is_null else it for it, is_null in zip(series, series.isna(), strict=True)]


def arrow_of(frame: Any) -> bytes:
    import pyarrow

    table, sink = pyarrow.Table.from_pandas(frame, preserve_index=False), io.BytesIO()
    table = table.combine_chunks().replace_schema_metadata()
    with pyarrow.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def read(file: BinaryIO) -> object:
    tensors, metadata = unpack(file)

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode, value))
        if not isinstance(value, dict):
            return value
        [(kind, content)] = value.items()
        if kind in ("int", "float"):
            return int(content) if kind == "int" else float(content)
        if kind == "tuple":
            return tuple(decode(content))
        if kind in ("dict", "frame"):
            parts = decode(content)
            keys = (tuple(key) if isinstance(key, list) else key for key in parts[::2])
            entries = dict(zip(keys, parts[1::2], strict=True))
            return entries if kind == "dict" else __import__("pandas").DataFrame(entries)
        tensor = tensors.pop(content)
        if kind == "floats":
            return array.array("d", tensor.data).tolist()
        if kind == "arrow":
            return __import__("pyarrow").ipc.open_file(tensor.data).read_pandas()
        if kind == "array":
            return array_of(tensor)
        weights, card = unpack(io.BytesIO(tensor.data))
        model = Model({name: array_of(it) for name, it in weights.items()})
        model.metadata = dict(sorted(card.items()))
        return model

    return decode(json.loads(metadata["value"]))
