"""Names for data and for recipes, by what they hold and not by what they are called."""

import hashlib
from dataclasses import is_dataclass
from functools import partial
from inspect import signature
from typing import Any

import jax
import numpy as np
from sklearn.base import BaseEstimator

from jtemb import TEmbedding, core
from jtemb.run.checkpoints import fingerprint

# The data behind the committed records. Any other data puts its digest in a record's name.
PUBLISHED_DATA = {
    "mnist": "8256109197d8",
    "cifar10": "5d8a0ec74a57",
    "stl10": "f648caa32eb9",
    "digits": "f21c09da6483",
    "usps": "42e69c9323cd",
    "textures": "c6bfa473a3bd",
    "faces": "e4ccc80a29e2",
    "objects": "bfba5d84a554",
    "cars": "84df977e410e",
    "cars196": "33d928a74292",
}


def data_digest(
    *arrays: np.ndarray | None, test: tuple[np.ndarray, np.ndarray] | None = None
) -> str:
    """Of the `arrays` in their order, and of the `test` images and labels in any order."""
    digest = hashlib.sha256()
    for array in arrays:
        if array is not None:
            whole = array.astype(np.int64) if array.ndim < 3 and array.dtype.kind in "iu" else array
            digest.update(str(whole.squeeze().shape).encode())
            digest.update(np.ascontiguousarray(whole).data)
    items = zip(*test, strict=True) if test else ()
    for item in sorted(hashlib.sha256(x.tobytes() + str(y).encode()).digest() for x, y in items):
        digest.update(item)
    return digest.hexdigest()[:12]


def _trained(step: TEmbedding, rows: np.ndarray) -> str:
    map_ = step.map or (core.mlp(step.hidden_layers, 2) if step.hidden_layers else core.linear(2))
    options: Any = {
        "solver": core.adam() if isinstance(step.solver, str) else step.solver,
        "objective": step.objective if callable(step.objective) else core.mcml,
    }
    fit = partial(core.fit, jax.random.key(0), map_, y=np.arange(len(rows)) % 2, **options)
    return fingerprint(fit, rows)


def own_code(model: Any, x: np.ndarray) -> list[str]:
    """For each step with a user's objective, map or optimiser, a name for what those compute."""
    names, rows = [], np.asarray(x[:8], np.float32)
    for step in dict(getattr(model, "steps", [("", model)])).values():
        if isinstance(step, TEmbedding):
            own_map = step.map is not None and not step.map.made_by
            if own_map or callable(step.objective) or not isinstance(step.solver, str):
                names.append(_trained(step, rows))
            width = step.n_components if isinstance(step.n_components, int) else 50
            rows = np.zeros((len(rows), width), np.float32)
    return names


def describe(value: Any) -> Any:
    """A recipe as JSON: each estimator's class, and the arguments that are not its defaults."""
    if isinstance(value, BaseEstimator):
        defaults = signature(type(value)).parameters
        changed = {
            name: describe(given)
            for name, given in value.get_params(deep=False).items()
            if repr(given) != repr(defaults[name].default)
        }
        return {"class": type(value).__name__, **changed}
    if isinstance(value, core.Map):
        return repr(value) if value.made_by else describe(value.init)
    if isinstance(value, partial):
        return {
            "function": describe(value.func),
            **{k: describe(x) for k, x in value.keywords.items()},
        }
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.item() if value.ndim == 0 else data_digest(np.asarray(value))
    if is_dataclass(value):
        return repr(value)
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return value if isinstance(value, str | int | float | None) else repr(value)
