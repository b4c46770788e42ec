"""One small network and one budget under each objective: classification, and retrieval."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from sklearn.preprocessing import normalize

from experiments.harness.cache import hash_arrays
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from experiments.harness.small_sets import small_set
from jtemb import NeighborClassifier, core

WIDTHS = (24, 48, 96)
DIMENSIONS = (2, 50)
_BATCH_SIZE = 128
_SEEN_IMAGES, _SEEN_QUERIES, _SEEN_EPOCHS, _UNSEEN_EPOCHS = 10_000, 3000, 5, 12
_RATE = 0.03


@core.pytree
class Softmax(core.Loss):
    """Cross-entropy of a linear layer on the points, with the smoothing of `CentreLoss`."""

    def init(self, key: Array, n_classes: int, d: int) -> Array:
        return jax.random.normal(key, (n_classes, d))

    def __call__(self, batch: core.Batch, params: Any, key: Array | None = None) -> Array:
        n_classes, d = params.head.shape
        wanted = optax.smooth_labels(jax.nn.one_hot(batch.y, n_classes), core.CentreLoss.smoothing)
        errors = optax.softmax_cross_entropy(batch.z @ params.head.T * (2 / d**0.5), wanted)
        return errors.mean(where=batch.mask)


_fixed_alpha = partial(core.PairLoss, learn_alpha=False)
LOSSES: dict[str, Any] = {
    "t-mcml": _fixed_alpha(core.mcml),
    "t-cmm": _fixed_alpha(core.cmm),
    "t-nca": _fixed_alpha(core.nca),
    "gaussian-mcml": _fixed_alpha(core.mcml, "gaussian"),
    "supcon": _fixed_alpha(core.supcon),
    "softmax": Softmax(),
    "centres": core.CentreLoss(_fixed_alpha(core.mcml)),
}


class Task(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    queries: np.ndarray
    query_labels: np.ndarray
    epochs: int
    symmetry: str


def halved(images: np.ndarray) -> np.ndarray:
    """Half the side, for a quarter of the work."""
    n, height, width, _ = images.shape
    cells = images.reshape(n, height // 2, 2, width // 2, 2, -1).mean(axis=(2, 4))
    return np.asarray(cells / images.max(), np.float32)


def _seen(run: Run) -> Task:
    """CIFAR-10. The queries are training images that the network is not shown."""
    data = run.dataset("cifar10")
    n_queries = min(_SEEN_QUERIES, len(data.train_labels) // 4)
    known = slice(min(_SEEN_IMAGES, len(data.train_labels) - n_queries))
    queries = slice(-n_queries, None)
    images, labels = data.train_images, data.train_labels
    parts = (halved(images[known]), labels[known], halved(images[queries]), labels[queries])
    return Task(*parts, _SEEN_EPOCHS, "none" if run.tiny else "mirror")


def _unseen(run: Run) -> Task:
    """COIL-20. The queries are the half of the objects that the network is not shown."""
    if run.tiny:
        data = run.dataset("digits")
        images, labels = data.train_images, data.train_labels
    else:
        images, names = small_set(run, "objects")
        labels = np.unique(names.astype(int), return_inverse=True)[1]
    images, known = halved(images), labels <= labels.max() // 2
    return Task(
        images[known], labels[known], images[~known], labels[~known], _UNSEEN_EPOCHS, "none"
    )


def retrieval(points: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    found = jax.device_get(core.retrieval(points, labels, ks=(1,)))
    return {"recall_at_1": percent(found.recall[0]), "map_at_r": percent(found.map_at_r)}


@partial(jax.jit, static_argnums=0)
def _points(network: core.Map, weights: Any, images: Array) -> Array:
    return network.apply(weights, images)


def _measure(run: Run, task: Task, name: str, d: int, seed: int) -> Record:
    network = core.conv(d, widths=(8,) if run.tiny else WIDTHS, symmetry=task.symmetry)
    solver = core.muon(_RATE, n_steps=task.epochs * math.ceil(len(task.labels) / _BATCH_SIZE))
    sizes: Any = {"batch_size": _BATCH_SIZE, "n_epochs": task.epochs}
    fit = partial(core.fit, y=task.labels, objective=LOSSES[name], solver=solver, beta=0.0, **sizes)
    weights = jax.jit(fit)(jax.random.key(seed), network, task.images).params

    def embed(images: np.ndarray) -> np.ndarray:
        points = np.asarray(_points(network, weights, images))
        return normalize(points) if name == "supcon" else points

    queries = embed(task.queries)
    result = retrieval(queries, task.query_labels)
    if np.isin(task.query_labels, task.labels).all():
        stored = slice(len(queries))
        neighbors = NeighborClassifier(15).fit(embed(task.images[stored]), task.labels[stored])
        result["accuracy"] = percent(neighbors.score(queries, task.query_labels))
    return result


def run_cells(run: Run) -> None:
    tasks: dict[str, Callable[[], Task]] = {
        "seen": cache(partial(_seen, run)),
        "unseen": cache(partial(_unseen, run)),
    }
    for kind, d, name in product(tasks, DIMENSIONS, LOSSES):
        if not run.wants(cell := f"{kind}-{name}-{d}"):
            continue
        task = tasks[kind]()
        sizes = {"images": len(task.images), "epochs": task.epochs, "widths": WIDTHS, "rate": _RATE}
        settings = {"source": hash_arrays(*task[:4]), **sizes}
        run.repeated(cell, settings, partial(_measure, run, task, name, d))
    for kind in tasks:
        if run.wants(cell := f"{kind}-pixels"):
            task = tasks[kind]()
            found = retrieval(task.queries.reshape(len(task.queries), -1), task.query_labels)
            run.repeated(cell, {"source": hash_arrays(*task[:4])}, lambda _, x=found: x, 1)  # type: ignore[misc]
