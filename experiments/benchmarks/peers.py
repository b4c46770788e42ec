"""Whole fits to rows of pixels, beside NCA, LMNN and supervised UMAP.

Each fit has a process of its own, so jtemb's times include compiling.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis

from experiments.benchmarks.cold import probe
from experiments.benchmarks.isolation import in_fresh_process
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from experiments.slides.splits import mnist, usps

_N_ROWS = 10_000
_DIMENSIONS = 30
# LMNN's default of 1,000 iterations would take most of an hour.
_LMNN_ITERATIONS = 30
_PACKAGES = {"nca": "scikit-learn", "lmnn": "metric-learn", "umap": "umap-learn"}
_MODULES = {"nca": "sklearn", "lmnn": "metric_learn", "umap": "umap"}
QUICK_NETWORK = {"hidden_layers": (256, 128, 128), "learning_rate": 0.005}


@contextmanager
def _saved(split: Split) -> Iterator[str]:
    x, y = split.train()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npz")
        np.savez(path, x=x, y=y, test_x=split.test_x, test_y=split.test_y)
        yield str(path)


def _jtemb(run: Run, path: str, **arguments: Any) -> Record:
    """The means over the seeds."""
    fits = [probe("fit", path=path, seed=seed, **arguments) for seed in range(run.size.seeds)]
    means = {key: round(float(np.mean([fit[key] for fit in fits])), 2) for key in fits[0]}
    return {**means, "accuracies": [round(fit["accuracy"], 2) for fit in fits]}


def _peer(name: str, path: str, n_components: int) -> Record:
    data = dict(np.load(path))
    if name == "nca":
        model = NeighborhoodComponentsAnalysis(n_components, random_state=0)
    elif name == "lmnn":
        from metric_learn import LMNN

        model = LMNN(n_components=n_components, max_iter=_LMNN_ITERATIONS, random_state=0)
    else:
        from umap import UMAP

        # Enough rows to compile its path for large data.
        UMAP(n_epochs=11).fit(data["x"][:4200], data["y"][:4200])
        model = UMAP(n_components=n_components)
    started = time.perf_counter()
    model.fit(data["x"], data["y"])
    seconds = round(time.perf_counter() - started, 2)
    vote = KNeighborsClassifier(5).fit(model.transform(data["x"]), data["y"])
    accuracy = round(100 * vote.score(model.transform(data["test_x"]), data["test_y"]), 2)
    return {"seconds": seconds, "accuracy": accuracy, "version": version(_PACKAGES[name])}


def _peers(run: Run, path: str, n_components: int, *names: str) -> Record:
    present = [
        name for name in names if find_spec(_MODULES[name]) and (name == "nca" or not run.tiny)
    ]
    return {name: in_fresh_process(_peer, name, path, n_components) for name in present}


def stopping(run: Run) -> Record:
    with _saved(mnist(run).first(_N_ROWS)) as path:
        return {"jtemb": _jtemb(run, path, n_components=_DIMENSIONS, objective="mcml")}


def nca_mnist(run: Run) -> Record:
    with _saved(mnist(run).first(_N_ROWS)) as path:
        ours = _jtemb(run, path, n_components=_DIMENSIONS, objective="nca")
        return {"jtemb": ours, **_peers(run, path, _DIMENSIONS, "nca", "lmnn", "umap")}


def nca_usps(run: Run) -> Record:
    with _saved(usps(run)[0]) as path:
        ours = _jtemb(run, path, n_components=_DIMENSIONS, objective="nca")
        return {"jtemb": ours, **_peers(run, path, _DIMENSIONS, "nca")}


def deep_usps(run: Run) -> Record:
    layers = (32,) if run.tiny else (500, 500, 2000)
    with _saved(usps(run)[0]) as path:
        one_seed = replace(run, size=replace(run.size, seeds=1))
        default = _jtemb(one_seed, path, n_components=2, hidden_layers=layers)
        quick = _jtemb(run, path, n_components=2, **QUICK_NETWORK)
        return {"jtemb": default, "quick": quick, **_peers(run, path, 2, "umap")}
