"""The one store for pytrees: a zip of NumPy arrays and a JSON manifest. Reading runs no code."""

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np
from scipy import sparse

from jtemb.run import devices
from jtemb.run.files import atomic_write

_MANIFEST = "model.json"
_LARGEST_READ = 2**26
# A member's header ends with the lengths of its name and of its extra field.
_ZIP_HEADER = struct.Struct("<26xHH")

Describe = Callable[[Any], tuple[str, str, dict[str, Any]]]
"""Gives an object's kind, the name of its class, and its parts."""
Build = Callable[[str, str, dict[str, Any]], Any]
"""Makes the object again."""
Arrays = Callable[[str], np.ndarray]
"""Gives the array of this name."""


def _describe_record(value: Any) -> tuple[str, str, dict[str, Any]]:
    if not is_dataclass(value) and not hasattr(value, "_fields"):
        raise TypeError(f"Cannot store a {type(value).__name__}.")
    names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
    return "record", type(value).__name__, {name: getattr(value, name) for name in names}


def _joined_texts(values: np.ndarray | jax.Array) -> np.ndarray | None:
    """A million names are read far sooner from one run of UTF-8 than from a list in JSON."""
    items = values.tolist()
    if not items or not all(isinstance(item, str) and "\0" not in item for item in items):
        return None
    return np.frombuffer("\0".join(items).encode(errors="surrogatepass"), np.uint8)


def _pack(value: Any, arrays: dict[str, Any], describe: Describe) -> Any:
    """`value` as JSON, with its arrays moved into `arrays`."""

    def pack(value: Any) -> Any:
        if isinstance(value, np.generic):
            return pack(value.item())
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [pack(item) for item in value]
        if isinstance(value, dict):
            return {"dict": {key: pack(item) for key, item in value.items()}}
        if isinstance(value, sparse.csr_array):
            return {"sparse": pack([value.data, value.indices, value.indptr, [*value.shape]])}
        if isinstance(value, np.ndarray | jax.Array):
            if value.dtype == object and isinstance(next(iter(value.ravel()), None), bytes):
                whole = np.frombuffer(b"".join(value), np.uint8)
                return {"bytes": pack([whole, np.cumsum([len(x) for x in value])])}
            if value.dtype == object and (joined := _joined_texts(value)) is not None:
                return {"texts": pack(joined)}
            if value.dtype == object:
                return {"objects": pack(value.tolist())}
            arrays[name := f"array_{len(arrays)}"] = devices.to_host(value)
            return {"array": name}
        named = hasattr(value, "_fields") and describe is _describe_record
        if isinstance(value, tuple) and not named:
            return {"tuple": pack(list(value))}
        kind, name, parts = describe(value)
        return {kind: {"class": name, **{key: pack(part) for key, part in parts.items()}}}

    return pack(value)


def cut_bytes(whole: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.array([part.tobytes() for part in np.split(whole, ends[:-1])], object)


def unpack(packed: Any, arrays: Arrays, build: Build) -> Any:
    if isinstance(packed, list):
        return [unpack(item, arrays, build) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    match kind:
        case "float":
            return float(content)
        case "array":
            return arrays(content)
        case "tuple":
            return tuple(unpack(content, arrays, build))
        case "bytes":
            return cut_bytes(*unpack(content, arrays, build))
        case "sparse":
            *parts, shape = unpack(content, arrays, build)
            return sparse.csr_array(tuple(parts), shape=tuple(shape))
        case "texts":
            text = unpack(content, arrays, build).tobytes().decode(errors="surrogatepass")
            return np.array(text.split("\0"), object)
        case "objects":
            return np.array(unpack(content, arrays, build), dtype=object)
    named = {key: unpack(item, arrays, build) for key, item in content.items()}
    return named if kind == "dict" else build(kind, named.pop("class"), named)


def _checksum(packed: Any) -> int:
    return zlib.crc32(json.dumps(packed).encode())


def write(
    path: str | os.PathLike[str],
    value: Any,
    header: Mapping[str, Any] = {},
    describe: Describe = _describe_record,
    mode: int | None = None,
) -> None:
    """Write arrays in containers, named tuples and dataclasses, whole or not at all.

    With several hosts, all must call it, and only the first writes.
    """
    arrays: dict[str, Any] = {}
    packed = _pack(value, arrays, describe)
    manifest = json.dumps({**header, "checksum": _checksum(packed), "model": packed})
    if jax.process_index() == 0:
        with atomic_write(path, mode) as stream:
            np.savez(stream, **arrays)
            with zipfile.ZipFile(stream, "a") as archive:
                archive.writestr(_MANIFEST, manifest)


def _is_mapped(member: zipfile.ZipInfo) -> bool:
    """A large array is mapped from the file, and is read only as it is used.

    Windows cannot replace a file that is mapped, so there all are read.
    """
    is_plain = member.compress_type == zipfile.ZIP_STORED and member.filename != _MANIFEST
    return member.file_size > _LARGEST_READ and is_plain and os.name != "nt"


def _array(stream: BinaryIO, archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    assert archive.zip is not None
    if not _is_mapped(member := archive.zip.getinfo(f"{name}.npy")):
        return np.asarray(archive[name])
    stream.seek(member.header_offset)
    stream.seek(sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))), os.SEEK_CUR)
    np.lib.format.read_magic(stream)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.hasobject:
        raise ValueError(f"{name} holds objects.")
    return np.memmap(stream, dtype, "c", stream.tell(), shape, "F" if is_fortran else "C")


@contextmanager
def opened(stream: BinaryIO) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """A file's manifest, and its arrays by name."""
    with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        # NumPy may stop short of a member's end, which is where zipfile checks its sum.
        assert archive.zip is not None
        for member in archive.zip.infolist():
            if not _is_mapped(member):
                archive.zip.read(member)
        manifest = json.loads(bytes(archive[_MANIFEST]))
        if "checksum" in manifest and manifest["checksum"] != _checksum(manifest["model"]):
            raise ValueError(f"{_MANIFEST} was changed.")
        yield manifest, partial(_array, stream, archive)


def read(path: Path, classes: Sequence[type] = ()) -> Any:
    """What `write` was given, or None if the file is missing or damaged, and is to be made again.

    Its named tuples and dataclasses must be among `classes`.
    """
    by_name = {known.__name__: known for known in classes}
    try:
        with path.open("rb") as stream, opened(stream) as (manifest, arrays):
            if zipfile.ZipFile(stream).testzip():
                return None
            return unpack(manifest["model"], arrays, lambda _, name, parts: by_name[name](**parts))
    except (OSError, EOFError, LookupError, ValueError, zipfile.BadZipFile, zlib.error):
        return None
