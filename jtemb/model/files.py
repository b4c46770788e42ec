"""Model files: a zip of NumPy arrays and a JSON manifest, as `docs/model-files.md` sets out."""

import os
import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import optax
from sklearn import pipeline

import jtemb
from jtemb import core
from jtemb.classify.binary_codes import BinaryCodes
from jtemb.classify.calibration import Margins
from jtemb.classify.familiarity import Familiarity, Sketcher
from jtemb.classify.metric import SearchMetric
from jtemb.classify.neighbors import NeighborClassifier, NeighborRegressor
from jtemb.classify.voting import Vote
from jtemb.core.vote import Kernel
from jtemb.embedding.estimator import TEmbedding
from jtemb.features.layered import LayeredFeatures
from jtemb.features.patches import PatchFeatures
from jtemb.features.pretrained import PretrainedFeatures
from jtemb.features.tables import TableFeatures
from jtemb.model import migration
from jtemb.model.pipeline import Pipeline
from jtemb.run import store
from jtemb.run.files import one_writer, version_of
from jtemb.run.index import Cells

FORMAT_VERSION = 7
# Each class, with what a fitted one must hold.
_STATE = {
    PatchFeatures: "layout_ value_range_ atoms_ contrast_ whitening_mean_ whitening_matrix_",
    LayeredFeatures: "layout_ value_range_ layers_",
    TableFeatures: "layout_ columns_ feature_names_in_",
    TEmbedding: "layout_ mean_ scale_ map_ weights_ history_",
    BinaryCodes: "mean_ components_ bias_",
    NeighborClassifier: "items_ classes_ n_neighbors_ vote_",
    NeighborRegressor: "items_ n_neighbors_ vote_",
    PretrainedFeatures: "layout_ value_range_ source_ revision_ sha256_ n_features_ tuned_",
    Pipeline: "",
}
_CLASSES = {known.__name__: known for known in _STATE}
_SAVED = {*_STATE, pipeline.Pipeline}
_RECORDS = {
    x.__name__: x
    for x in (
        Vote,
        Kernel,
        Margins,
        Familiarity,
        Sketcher,
        SearchMetric,
        Cells,
        core.Coder,
        core.TanhCoder,
    )
}
_MAPS: dict[str, Callable[..., core.Map]] = {
    "linear": core.linear,
    "mlp": core.mlp,
    "conv": core.conv,
    "table": core.table,
}


class _Origin(NamedTuple):
    """The file that a model was read from, that file's version, and its permissions."""

    path: Path | None = None
    version: tuple[int, ...] | None = None
    mode: int | None = None


_ORIGINS: WeakKeyDictionary[object, _Origin] = WeakKeyDictionary()
# scikit-learn has no public way to read what `set_output` set.
_OUTPUT_SETTING = "_sklearn_output_config"


def _is_state(name: str) -> bool:
    return name == _OUTPUT_SETTING or (name.endswith("_") and name[0] != "_" and name != "method_")


def _describe(folder: Path, value: Any) -> tuple[str, str, dict[str, Any]]:
    if isinstance(value, core.Map) and value.made_by:
        return "map", value.made_by[0], {"arguments": value.made_by[1]}
    if isinstance(value, Path):
        return "path", Path(os.path.relpath(value, folder)).as_posix(), {}
    if type(value) in _RECORDS.values():
        return "record", type(value).__name__, {x: _storable(y) for x, y in vars(value).items()}
    if type(value) not in _SAVED:
        raise TypeError(
            f"Cannot save a {type(value).__name__}: a model file holds jtemb's estimators and "
            "pipelines of them."
        )
    arguments = {name: _storable(x) for name, x in value.get_params(deep=False).items()}
    if "callback" in arguments:
        arguments["callback"] = None
    state = {name: _storable(x) for name, x in vars(value).items() if _is_state(name)}
    if isinstance(value, PretrainedFeatures) and (weights := value.folder()):
        arguments["model"] = weights
        state |= {"source_": {"given": weights, "found": weights}, "revision_": None}
    return "estimator", type(value).__name__, {"arguments": arguments, "state": state}


def _storable(argument: Any) -> Any:
    """Code and generators cannot be stored, so the file keeps a note of them or nothing."""
    if isinstance(argument, np.random.RandomState):
        return None
    if isinstance(argument, os.PathLike):
        return os.fspath(argument)
    if isinstance(argument, core.Map):
        return argument if argument.made_by else "<Map>"
    if isinstance(argument, optax.GradientTransformation):
        return "<optax optimiser>"
    if type(argument) in _RECORDS.values():
        return argument
    if isinstance(argument, core.Sampler):
        return "<sampler>"
    if argument is core.supcon:
        return "supcon"
    if callable(argument):
        return f"<function {getattr(argument, '__name__', type(argument).__name__)}>"
    return argument


def _build(folder: Path, version: int, kind: str, name: str, parts: dict[str, Any]) -> Any:
    if kind == "path":
        return os.path.normpath(folder / name)
    if kind == "record":
        return _RECORDS[name](**parts)
    if kind == "map":
        arguments = parts["arguments"]
        return _MAPS[name](**migration.map_arguments(arguments) if version < 6 else arguments)
    arguments, state = parts["arguments"], parts["state"]
    if version < 6:
        if name in migration.RETIRED:
            return state
        migration.upgrade(version, name, arguments, state)
    if version < 7 and name == "PretrainedFeatures" and "sha256_" in state:
        state |= {"n_tuned_": 0, "tuned_": None}
    made = _CLASSES[name](**arguments)
    vars(made).update({key: value for key, value in state.items() if _is_state(key)})
    if state.keys() - {_OUTPUT_SETTING} and not state.keys() >= set(_STATE[type(made)].split()):
        raise KeyError(name)
    return made


def save(
    model: object, path: str | os.PathLike[str], *, replacing: tuple[int, ...] | None = None
) -> None:
    """Write an estimator, or a `Pipeline` of them, to one file. It is whole or not there at all.

    If the model came from this file, and another writer has changed the file since, the save is
    refused. `replacing` is the `version_of` any other file that must be as it was.
    With several hosts, only the first writes.
    """
    if type(model) not in _SAVED:
        raise TypeError(f"Expected a jtemb estimator or a Pipeline, got {type(model).__name__}.")
    header = {"format": "jtemb", "version": FORMAT_VERSION, "written_by": jtemb.__version__}
    real, (origin, read, mode) = Path(os.path.realpath(path)), _ORIGINS.get(model, _Origin())
    expected = read if origin == real and real.exists() else replacing
    with one_writer(Path(path)):
        if expected not in (None, version_of(real)):
            raise OSError(f"{path} has changed since it was read, and is left as it is. Try again.")
        store.write(path, model, header, partial(_describe, real.parent), mode)
        if origin == real:
            _ORIGINS[model] = _Origin(real, version_of(real), mode)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or the `jtemb` command wrote. No code in the file is ever run."""
    real, read = Path(os.path.realpath(path)), version_of(path)
    with Path(path).open("rb") as stream:
        mode = stat.S_IMODE(os.fstat(stream.fileno()).st_mode) | stat.S_IWUSR
        try:
            with store.opened(stream) as (manifest, arrays):
                version = int(manifest["version"]) if manifest["format"] == "jtemb" else 0
                known, build = 1 <= version <= FORMAT_VERSION, partial(_build, real.parent, version)
                model = store.unpack(manifest["model"], arrays, build) if known else None
        except MemoryError:
            raise
        # A damaged archive can fail in zipfile, zlib, NumPy or JSON, each in ways of its own.
        except Exception:
            version, model = 0, None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jtemb reads up to {FORMAT_VERSION}. "
            "Upgrade jtemb."
        )
    if type(model) not in _SAVED:
        raise ValueError(f"{path} is not a jtemb model file, or is damaged.")
    _ORIGINS[model] = _Origin(real, read, mode)
    return model
