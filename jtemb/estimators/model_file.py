"""Model files: a zip of NumPy arrays and a JSON manifest, as `docs/model-files.md` sets out."""

import os
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import optax
from sklearn.pipeline import Pipeline

import jtemb
from jtemb.core import Map, supcon
from jtemb.estimators.binary_codes import BinaryCodes
from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.embedding_settings import BUILT_IN_MAPS
from jtemb.estimators.familiarity import Familiarity
from jtemb.estimators.flat_map import ClassPlane
from jtemb.estimators.layered_features import LayeredFeatures
from jtemb.estimators.neighbors import NeighborClassifier, NeighborRegressor
from jtemb.estimators.patch_features import PatchFeatures
from jtemb.estimators.pretrained_features import PretrainedFeatures
from jtemb.estimators.table_features import TableFeatures
from jtemb.run import store

FORMAT_VERSION = 4
# Each class, with what a fitted one has held in every version.
_STATE = {
    PatchFeatures: "value_range_ atoms_ contrast_ whitening_mean_ whitening_matrix_",
    LayeredFeatures: "value_range_ layers_",
    TableFeatures: "columns_ feature_names_in_",
    TEmbedding: "mean_ scale_ history_",
    BinaryCodes: "mean_ components_ bias_",
    NeighborClassifier: "points_ labels_ rows_ classes_ n_neighbors_",
    NeighborRegressor: "points_ values_ rows_ n_neighbors_",
    PretrainedFeatures: "value_range_ source_ revision_ sha256_ n_features_",
    Familiarity: "mean_ scale_ unit_ components_ sketches_ references_ spacing_ threshold_",
    ClassPlane: "network_ neighbors_ centres_",
    Pipeline: "",
}
_CLASSES = {known.__name__: known for known in _STATE}
# scikit-learn has no public way to read what `set_output` set, so its version is bounded.
_OUTPUT_SETTING = "_sklearn_output_config"


def _is_state(name: str) -> bool:
    return name == _OUTPUT_SETTING or (name.endswith("_") and not name.startswith("_"))


def _describe(value: Any) -> tuple[str, str, dict[str, Any]]:
    if isinstance(value, Map) and value.made_by:
        return "map", value.made_by[0], {"arguments": value.made_by[1]}
    if type(value) in _CLASSES.values():
        arguments = {name: _storable(v) for name, v in value.get_params(deep=False).items()}
        state = {name: item for name, item in vars(value).items() if _is_state(name)}
        return "estimator", type(value).__name__, {"arguments": arguments, "state": state}
    raise TypeError(
        f"Cannot save a {type(value).__name__}: a model file holds jtemb's estimators and "
        "pipelines of them."
    )


def _storable(argument: Any) -> Any:
    """Code and generators cannot be stored, so the file keeps a note of them or nothing."""
    if isinstance(argument, np.random.RandomState):
        return None
    if isinstance(argument, os.PathLike):
        return os.fspath(argument)
    if isinstance(argument, Map):
        return argument if argument.made_by else "<Map>"
    if isinstance(argument, optax.GradientTransformation):
        return "<optax optimiser>"
    if argument is supcon:  # `transform` gives its points a length of 1
        return "supcon"
    if callable(argument):
        return f"<function {getattr(argument, '__name__', type(argument).__name__)}>"
    return argument


def _build(kind: str, name: str, parts: dict[str, Any]) -> Any:
    made = {"estimator": _CLASSES, "map": BUILT_IN_MAPS}[kind][name](**parts["arguments"])
    for attribute in filter(_is_state, parts["state"] if kind == "estimator" else ()):
        setattr(made, attribute, parts["state"][attribute])
    if kind == "estimator" and parts["state"].keys() - {_OUTPUT_SETTING, "clips_"}:
        attrgetter("__class__", *_STATE[type(made)].split())(made)
    return made


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, or a `Pipeline` of them, to one file. It is whole or not there at all.

    With several hosts, only the first writes.
    """
    if type(model) not in _CLASSES.values():
        raise TypeError(f"Expected a jtemb estimator or a Pipeline, got {type(model).__name__}.")
    header = {"format": "jtemb", "version": FORMAT_VERSION, "written_by": jtemb.__version__}
    store.write(path, model, header, _describe)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or the `jtemb` command wrote. No code in the file is ever run."""
    with Path(path).open("rb") as stream:
        try:
            with store.opened(stream) as (manifest, arrays):
                version = int(manifest["version"]) if manifest["format"] == "jtemb" else 0
                # Each version only adds classes and arguments, so none needs a migration.
                known = 1 <= version <= FORMAT_VERSION
                model = store.unpack(manifest["model"], arrays, _build) if known else None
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
    if type(model) not in _CLASSES.values():
        raise ValueError(f"{path} is not a jtemb model file, or is damaged.")
    return model
