"""Supervised Student-t embeddings of images and tables. `docs/api.md` lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jtemb import core, objectives
    from jtemb.estimators.binary_codes import BinaryCodes
    from jtemb.estimators.embedding import TEmbedding
    from jtemb.estimators.layered_features import LayeredFeatures
    from jtemb.estimators.model_file import load, save
    from jtemb.estimators.neighbors import NeighborClassifier
    from jtemb.estimators.patch_features import PatchFeatures
    from jtemb.estimators.presets import preset
    from jtemb.estimators.table_features import TableFeatures

__version__ = "0.1.0"
__all__ = [
    "BinaryCodes",
    "LayeredFeatures",
    "NeighborClassifier",
    "PatchFeatures",
    "TEmbedding",
    "TableFeatures",
    "core",
    "load",
    "objectives",
    "preset",
    "save",
]

# Names load on first use, so that `jtemb --help` does not wait for JAX and scikit-learn.
_HOMES = {
    "BinaryCodes": "binary_codes",
    "LayeredFeatures": "layered_features",
    "NeighborClassifier": "neighbors",
    "PatchFeatures": "patch_features",
    "TEmbedding": "embedding",
    "TableFeatures": "table_features",
    "load": "model_file",
    "preset": "presets",
    "save": "model_file",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jtemb.estimators.{_HOMES[name]}"), name)
    if name in ("classify", "core", "data", "embedding", "features", "figures", "objectives"):
        return import_module(f"jtemb.{name}")
    raise AttributeError(f"module 'jtemb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
