"""Supervised Student-t embeddings of images and tables. `docs/api.md` lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jtemb import objectives
    from jtemb.estimators.embedding import TEmbedding
    from jtemb.estimators.model_file import load, save
    from jtemb.estimators.neighbors import NeighborClassifier
    from jtemb.estimators.patch_features import PatchFeatures

__version__ = "0.1.0"
__all__ = ["NeighborClassifier", "PatchFeatures", "TEmbedding", "load", "objectives", "save"]

# Names load on first use, so that `jtemb --help` does not wait for JAX and scikit-learn.
_HOMES = {
    "NeighborClassifier": "neighbors",
    "PatchFeatures": "patch_features",
    "TEmbedding": "embedding",
    "load": "model_file",
    "save": "model_file",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jtemb.estimators.{_HOMES[name]}"), name)
    if name in ("classify", "data", "embedding", "features", "objectives"):
        return import_module(f"jtemb.{name}")
    raise AttributeError(f"module 'jtemb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
