"""MNIST's pixels to 30 dimensions, beside scikit-learn's NCA, LMNN and supervised UMAP."""

from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from experiments.benchmarks.timing import once
from experiments.harness.run import Record, Run
from jtemb import TEmbedding
from jtemb.classify import knn_accuracies

_N_ROWS = 10_000
_DIMENSIONS = 30
# LMNN's default of 1,000 iterations would take most of an hour.
_LMNN_ITERATIONS = 30


def _jtemb() -> TEmbedding:
    return TEmbedding(
        _DIMENSIONS,
        objective="nca",
        beta=0.001,
        schedule="pooled",
        standardize=False,
        random_state=0,
    )


def _jtemb_deep() -> TEmbedding:
    return TEmbedding(_DIMENSIONS, hidden_layers=(256,), max_epochs=25, random_state=0)


def _lmnn() -> Any:
    from metric_learn import LMNN

    return LMNN(n_components=_DIMENSIONS, max_iter=_LMNN_ITERATIONS, random_state=0)


def _umap() -> Any:
    from umap import UMAP

    return UMAP(n_components=_DIMENSIONS)


def _measurer(run: Run) -> Callable[[Callable[[], Any], str], Record]:
    """A function that times one fit of a model, and scores it. It is given the model's package."""
    data, n_rows = run.dataset("mnist"), _N_ROWS
    train, test = (
        images.reshape(len(images), -1) / np.float32(data.train_images.max())
        for images in (data.train_images[:n_rows], data.test_images)
    )
    labels = data.train_labels[:n_rows]

    def measure(make: Callable[[], Any], package: str) -> Record:
        timing = once(lambda: [make().fit(train, labels)])
        (model,) = timing.value
        scores = knn_accuracies(
            model.transform(test), data.test_labels, model.transform(train), labels, [5]
        )
        figures = {"seconds": timing.seconds, "compile_seconds": timing.compile_seconds}
        figures["accuracy"] = 100 * scores[5]
        return {name: round(value, 2) for name, value in figures.items()} | {
            "version": version(package)
        }

    return measure


def pixels(run: Run) -> Record:
    measure = _measurer(run)
    results = {"jtemb_cold": measure(_jtemb, "jax"), "jtemb": measure(_jtemb, "jax")}
    results["nca"] = measure(
        lambda: NeighborhoodComponentsAnalysis(_DIMENSIONS, random_state=0), "scikit-learn"
    )
    if find_spec("metric_learn") and not run.tiny:
        results["lmnn"] = measure(_lmnn, "metric-learn") | {"iterations": _LMNN_ITERATIONS}
    if find_spec("umap") and not run.tiny:
        few = np.random.default_rng(0).random((4200, 784), np.float32)
        _umap().fit(few, np.arange(len(few)) % 10)  # enough rows to compile its large-data path
        results["umap"] = measure(_umap, "umap-learn")
    return {"methods": results}


def pixels_deep(run: Run) -> Record:
    """One hidden layer beside the linear map, without the ten minutes that the peers take."""
    measure = _measurer(run)
    models = {
        "deep_cold": _jtemb_deep,
        "deep": _jtemb_deep,
        "linear_cold": _jtemb,
        "linear": _jtemb,
    }
    return {"methods": {name: measure(make, "jax") for name, make in models.items()}}
