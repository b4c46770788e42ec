"""Supervised Student-t embeddings of images and tables. `docs/api.md` lists the public names."""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jtemb import core, objectives
    from jtemb.classify.binary_codes import BinaryCodes
    from jtemb.classify.neighbors import NeighborClassifier, NeighborRegressor
    from jtemb.embedding.estimator import TEmbedding
    from jtemb.features.layered import LayeredFeatures
    from jtemb.features.patches import PatchFeatures
    from jtemb.features.pretrained import PretrainedFeatures
    from jtemb.features.tables import TableFeatures
    from jtemb.gradients import check_gradients
    from jtemb.model.adding import add
    from jtemb.model.curation import audit, suggest
    from jtemb.model.files import load, save
    from jtemb.model.fitting import fit
    from jtemb.model.functions import as_function
    from jtemb.model.learning import calibrate
    from jtemb.model.presets import preset
    from jtemb.model.removing import remove
    from jtemb.model.verbs import assess, embed, evaluate, explain, search
    from jtemb.reading.own import read
    from jtemb.report.plotting import plot
    from jtemb.run.feature_cache import cache

__version__ = "0.4.0"

# Names load on first use, so that `jtemb --help` does not wait for JAX and scikit-learn.
_NAMES = {
    "classify.binary_codes": "BinaryCodes",
    "classify.neighbors": "NeighborClassifier NeighborRegressor",
    "reading.own": "read",
    "embedding.estimator": "TEmbedding",
    "features.layered": "LayeredFeatures",
    "features.patches": "PatchFeatures",
    "features.pretrained": "PretrainedFeatures",
    "features.tables": "TableFeatures",
    "gradients": "check_gradients",
    "model.functions": "as_function",
    "model.adding": "add",
    "model.learning": "calibrate",
    "model.curation": "audit suggest",
    "model.files": "load save",
    "model.fitting": "fit",
    "model.presets": "preset",
    "model.removing": "remove",
    "model.verbs": "assess embed evaluate explain search",
    "report.plotting": "plot",
    "run.feature_cache": "cache",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
__all__ = [*_HOMES, "core", "objectives"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jtemb.{_HOMES[name]}"), name)
    if name in ("classify", "core", "data", "embedding", "features", "figures", "objectives"):
        return import_module(f"jtemb.{name}")
    raise AttributeError(f"module 'jtemb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
