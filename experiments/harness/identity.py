"""Names for data and for objectives, by what they hold and not by what they are called."""

import hashlib
from functools import partial

import jax
import numpy as np

from jtemb.core import PairLoss
from jtemb.objectives import OBJECTIVES
from jtemb.run.checkpoints import fingerprint

# The data behind the committed records. Any other data puts its digest in a record's name.
PUBLISHED_DATA = {
    "mnist": "8256109197d8",
    "cifar10": "5d8a0ec74a57",
    "stl10": "f648caa32eb9",
    "digits": "f21c09da6483",
    "usps": "42e69c9323cd",
    "textures": "c6bfa473a3bd",
    "faces": "10c413ec1d36",
    "objects": "42f0ca86ce7e",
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


def objective_name(loss: PairLoss) -> str:
    """A user's objective gets the fingerprint of its value and gradient after its name."""
    name: str = loss.objective.__name__
    if loss.objective in OBJECTIVES.values():
        return name
    points = partial(loss.of_points, y=np.arange(8) % 2, mask=np.ones(8, bool), alpha=2.0)
    return f"{name}-{fingerprint(jax.value_and_grad(points), np.zeros((8, 2), np.float32))}"
