"""Supervised Student-t embeddings of images and tables. `docs/api.md` lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jtemb import core, objectives
    from jtemb.app.plotting import plot
    from jtemb.estimators.answers import assess, calibrate
    from jtemb.estimators.binary_codes import BinaryCodes
    from jtemb.estimators.curation import add, audit, suggest
    from jtemb.estimators.embedding import TEmbedding
    from jtemb.estimators.layered_features import LayeredFeatures
    from jtemb.estimators.model_file import load, save
    from jtemb.estimators.neighbors import NeighborClassifier, NeighborRegressor
    from jtemb.estimators.patch_features import PatchFeatures
    from jtemb.estimators.presets import preset
    from jtemb.estimators.pretrained_features import PretrainedFeatures
    from jtemb.estimators.table_features import TableFeatures

__version__ = "0.1.0"
__all__ = [
    "BinaryCodes",
    "LayeredFeatures",
    "NeighborClassifier",
    "NeighborRegressor",
    "PatchFeatures",
    "PretrainedFeatures",
    "TEmbedding",
    "TableFeatures",
    "add",
    "assess",
    "audit",
    "calibrate",
    "core",
    "load",
    "objectives",
    "plot",
    "preset",
    "save",
    "suggest",
]

# Names load on first use, so that `jtemb --help` does not wait for JAX and scikit-learn.
_HOMES = {
    "BinaryCodes": "estimators.binary_codes",
    "LayeredFeatures": "estimators.layered_features",
    "NeighborClassifier": "estimators.neighbors",
    "NeighborRegressor": "estimators.neighbors",
    "PatchFeatures": "estimators.patch_features",
    "PretrainedFeatures": "estimators.pretrained_features",
    "TEmbedding": "estimators.embedding",
    "TableFeatures": "estimators.table_features",
    "add": "estimators.curation",
    "assess": "estimators.answers",
    "audit": "estimators.curation",
    "calibrate": "estimators.answers",
    "load": "estimators.model_file",
    "plot": "app.plotting",
    "preset": "estimators.presets",
    "save": "estimators.model_file",
    "suggest": "estimators.curation",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jtemb.{_HOMES[name]}"), name)
    if name in ("classify", "core", "data", "embedding", "features", "figures", "objectives"):
        return import_module(f"jtemb.{name}")
    raise AttributeError(f"module 'jtemb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
