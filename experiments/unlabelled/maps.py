"""The map with no labels beside UMAP and t-SNE. Each fit has a process of its own."""

import os
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import jtemb
from experiments.benchmarks.isolation import in_fresh_process, working_memory
from experiments.benchmarks.timing import once
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from experiments.harness.small_sets import few_shot_split, small_set
from experiments.slides.splits import mnist, usps

SETS = {"mnist": "MNIST", "usps": "USPS", "objects": "COIL-20"}
PEERS = {"umap": "UMAP", "openTSNE": "openTSNE"}
_WARM_UP_ROWS = 4200


def fitted_map(method: str, x: np.ndarray, seed: int) -> tuple[Any, np.ndarray, float]:
    """With the method's defaults: its transform, its points for `x`, and the seconds of its fit."""
    if method == "jtemb":
        model = jtemb.preset("map", random_state=seed)
        seconds, _, points = once(lambda: model.fit_transform(x))
        return model.transform, points, seconds
    if method == "umap":
        from umap import UMAP

        # A seed would hold UMAP to one core.
        UMAP(n_epochs=11).fit(x[:_WARM_UP_ROWS]).transform(x[-50:])
        model = UMAP()
        seconds, _, points = once(lambda: model.fit_transform(x))
        return model.transform, points, seconds
    from openTSNE import TSNE

    pca, tsne = PCA(min(50, *x.shape), random_state=seed), TSNE(n_jobs=os.cpu_count())
    seconds, _, [laid_out] = once(lambda: [tsne.fit(pca.fit_transform(x))])
    return lambda new: np.array(laid_out.transform(pca.transform(new))), laid_out, seconds


def _measure(method: str, x: Any, y: Any, new_x: Any, new_y: Any, seed: int) -> Record:
    transform, points, seconds = fitted_map(method, x, seed)
    transforming, _, new = once(lambda: transform(new_x))
    some = np.random.default_rng(0).permutation(len(new))[:1000]
    return {
        "accuracy": percent(KNeighborsClassifier(10).fit(np.array(points), y).score(new, new_y)),
        "correlation": round(float(spearmanr(pdist(new[some]), pdist(new_x[some]))[0]), 3),
        "fit_seconds": round(seconds, 2),
        "transform_seconds": round(transforming, 3),
    }


def methods(run: Run) -> list[str]:
    return ["jtemb", *(name for name in PEERS if find_spec(name) and not run.tiny)]


def beside_peers(name: str, run: Run, seed: int) -> Record:
    if name == "objects":
        images, y = small_set(run, name)
        x = images.reshape(len(images), -1) / np.float32(255)
        known, new = few_shot_split(y, len(y) // len(set(y)) * 2 // 3, seed)
        parts = (x[known], y[known], x[new], y[new])
    else:
        split = mnist(run) if name == "mnist" else usps(run)[0]
        parts = (*split.train(), split.test_x, split.test_y)
    return {method: in_fresh_process(_measure, method, *parts, seed) for method in methods(run)}


def _at_scale(rows: np.ndarray, labels: np.ndarray, n: int) -> Record:
    rng = np.random.default_rng(0)
    drawn = rng.integers(len(rows), size=n)
    x = rng.standard_normal((n, rows.shape[1]), np.float32)
    x *= rows.std() / 2
    x += rows[drawn]
    with working_memory() as gib:
        _, points, seconds = fitted_map("jtemb", x, 0)
    z, y = points[:20_000], labels[drawn[:20_000]]
    accuracy = KNeighborsClassifier(10).fit(z[::2], y[::2]).score(z[1::2], y[1::2])
    return {"rows": n, "seconds": seconds, "gib": max(gib), "accuracy": percent(accuracy)}


def scale(run: Run, seed: int) -> Record:
    """MNIST's 50 principal components, drawn again and again, under noise of half their size."""
    x, y = mnist(run).train()
    rows = PCA(50, random_state=seed).fit_transform(x).astype(np.float32)
    sizes = (250_000, 1_000_000) if run.args.preset == "full" else (1000, 4000)
    return {"sizes": [in_fresh_process(_at_scale, rows, y, n) for n in sizes]}
