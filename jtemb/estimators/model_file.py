"""Model files: a zip of NumPy arrays and a JSON manifest, as `docs/model-files.md` sets out."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.pipeline import Pipeline

import jtemb
from jtemb.estimators.binary_codes import BinaryCodes
from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.layered_features import LayeredFeatures
from jtemb.estimators.neighbors import NeighborClassifier
from jtemb.estimators.patch_features import PatchFeatures
from jtemb.files import atomic_write

FORMAT_VERSION = 2
_CLASSES = {
    c.__name__: c
    for c in (PatchFeatures, LayeredFeatures, TEmbedding, BinaryCodes, NeighborClassifier, Pipeline)
}
_OUTPUT_SETTING = "_sklearn_output_config"


def _is_state(name: str) -> bool:
    return name == _OUTPUT_SETTING or (name.endswith("_") and not name.startswith("_"))


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON, with its arrays moved into `arrays`."""
    if isinstance(value, np.generic):
        return _pack(value.item(), arrays)
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": {key: _pack(item, arrays) for key, item in value.items()}}
    if isinstance(value, np.ndarray | jax.Array):
        if value.dtype == object:
            return {"objects": _pack(value.tolist(), arrays)}
        arrays[name := f"array_{len(arrays)}"] = np.asarray(value)
        return {"array": name}
    if type(value) in _CLASSES.values():
        arguments = {name: _storable(v) for name, v in value.get_params(deep=False).items()}
        state = {name: item for name, item in vars(value).items() if _is_state(name)}
        content = {"arguments": _pack(arguments, arrays), "state": _pack(state, arrays)}
        return {"estimator": {"class": type(value).__name__, **content}}
    raise TypeError(
        f"Cannot save a {type(value).__name__}: a model file holds jtemb's estimators and "
        "pipelines of them."
    )


def _storable(argument: Any) -> Any:
    """Code and generators matter only to `fit`, so the file keeps a note of them or nothing."""
    if isinstance(argument, np.random.RandomState):
        return None
    if isinstance(argument, os.PathLike):
        return os.fspath(argument)
    if callable(argument):
        return f"<function {getattr(argument, '__name__', type(argument).__name__)}>"
    return argument


def _unpack(packed: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(packed, list):
        return [_unpack(item, arrays) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    match kind:
        case "float":
            return float(content)
        case "tuple":
            return tuple(_unpack(content, arrays))
        case "dict":
            return {key: _unpack(item, arrays) for key, item in content.items()}
        case "objects":
            return np.array(_unpack(content, arrays), dtype=object)
        case "array":
            return arrays[content]
        case "estimator":
            model = _CLASSES[content["class"]](**_unpack(content["arguments"], arrays))
            state = _unpack(content["state"], arrays)
            for name in filter(_is_state, state):
                setattr(model, name, state[name])
            return model
    raise KeyError(kind)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, or a `Pipeline` of them, to one file. It is whole or not there at all.

    With several hosts, only the first writes.
    """
    if type(model) not in _CLASSES.values():
        raise TypeError(f"Expected a jtemb estimator or a Pipeline, got {type(model).__name__}.")
    arrays: dict[str, Any] = {}
    header = {"format": "jtemb", "version": FORMAT_VERSION, "written_by": jtemb.__version__}
    manifest = json.dumps({**header, "model": _pack(model, arrays)})
    if jax.process_index() == 0:
        with atomic_write(path) as stream:
            np.savez(stream, allow_pickle=False, **arrays)
            with zipfile.ZipFile(stream, "a") as archive:
                archive.writestr("model.json", manifest)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or the `jtemb` command wrote. No code in the file is ever run."""
    with Path(path).open("rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                manifest = json.loads(bytes(archive["model.json"]))
                version = int(manifest["version"]) if manifest["format"] == "jtemb" else 0
                # Version 2 only adds classes, so version 1 needs no migration.
                known = 1 <= version <= FORMAT_VERSION
                model = _unpack(manifest["model"], archive) if known else None
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RecursionError),
            *(AttributeError, KeyError, TypeError, ValueError),
        ):
            version, model = 0, None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jtemb reads up to {FORMAT_VERSION}. "
            "Upgrade jtemb."
        )
    if type(model) not in _CLASSES.values():
        raise ValueError(f"{path} is not a jtemb model file, or is damaged.")
    return model
