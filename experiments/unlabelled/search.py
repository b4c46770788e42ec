"""From no labels to a classifier, and searching among classes that training never saw."""

import numpy as np

import jtemb
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from experiments.harness.splits import stratified
from experiments.pretrained.sets import (
    Pool,
    backbone_features,
    on_features,
    pool,
    tuned_regression,
    with_features,
)
from jtemb import core
from jtemb.data import split_by_class

UNSEEN = [
    *((features, "cifar10") for features in ("patches", "resnet18", "dinov2")),
    *(("resnet18", name) for name in ("faces", "textures")),
]
KEPT = {"learned": 0.0, "search": None, "features": 1.0}


def _features(run: Run, data: Pool, name: str) -> np.ndarray:
    if name == "patches" or run.tiny:
        return with_features(run, data, "patches")[0]
    return backbone_features(run, data.images, name)[0]


def first_labels(run: Run, seed: int) -> Record:
    """DINOv2's features of CIFAR-10, with no labels until `suggest` has asked for 30."""
    data = pool(run, "cifar10")
    x, y, n = _features(run, data, "dinov2"), data.labels, data.n_train
    known, new, new_y = x[:n], x[n:], y[n:]
    model = jtemb.fit(known, vectors=True, seed=seed)
    asked = jtemb.suggest(model, known, 30, random_state=seed).index
    drawn = np.random.default_rng(seed).permutation(len(known))

    def among_all(rows: np.ndarray) -> np.ndarray:
        return np.where(np.isin(range(len(known)), rows), y[:n], "")

    models = {
        "suggested": jtemb.add(model, known, among_all(asked)),
        "suggested_alone": on_features(seed).fit(x[asked], y[asked]),
        "random": jtemb.fit(known, among_all(drawn[:30]), vectors=True, seed=seed),
        "regression": tuned_regression(x[drawn[:100]], y[drawn[:100]]),
    }
    return {name: percent(np.mean(one.predict(new) == new_y)) for name, one in models.items()}


def unseen(features: str, name: str, run: Run, seed: int) -> Record:
    """Half of the classes are learned, from 60% of their items. The others search themselves."""
    data = pool(run, name)
    x, y = _features(run, data, features), data.labels
    seen, others = split_by_class(y, random_state=seed)
    train = seen[stratified(np.unique(y[seen], return_inverse=True)[1], 0.6, seed)]
    model = jtemb.calibrate(on_features(seed).fit(x[train], y[train]), x[train])
    test, classes, result = np.setdiff1d(seen, train), np.unique(y, return_inverse=True)[1], {}
    for kind, keep in KEPT.items():
        found = jtemb.search(model, x[test], 1, keep=keep)["label"].to_numpy()
        points = jtemb.embed(model, x[others], keep=keep).to_numpy()
        recall = float(core.retrieval(points, classes[others], ks=[1]).recall[0])
        result[kind] = {"known": percent(np.mean(found == y[test])), "unseen": percent(recall)}
    return result
