"""The tables of data with no labels, and of unseen classes."""

import numpy as np

from experiments.pretrained.sets import NAMES
from experiments.report.practice import FEATURES, N_SCORED
from experiments.report.records import Rows, accuracy_gap, mean, number, read, spread, table, values
from experiments.unlabelled.maps import PEERS, SETS
from experiments.unlabelled.search import KEPT, UNSEEN


@table
def maps() -> Rows:
    yield ["Rows", "Method", "10-NN, %", "Rank correlation", "Fit, s", "`transform`, s"]
    keys = {"accuracy": 1, "correlation": 2, "fit_seconds": 1, "transform_seconds": 2}
    for name, title in SETS.items():
        for method, called in ({"jtemb": "jtemb"} | PEERS).items():
            figures = (mean(f"unlabelled/map-{name}", f"{method}.{x}", n) for x, n in keys.items())
            yield [title * (method == "jtemb"), called, *figures]


@table
def map_scale() -> Rows:
    yield ["Rows", "Fit, s", "Working memory, GiB", "10-NN, %"]
    for x in values("unlabelled/map-scale", "sizes").ravel():
        yield [f"{x['rows']:,}", *(number(x[key]) for key in ("seconds", "gib", "accuracy"))]


@table
def first_labels() -> Rows:
    name = "unlabelled/first-labels"
    yield ["Labels", "Model", "Accuracy, %", "Gap to the last row"]
    for key, titles in {
        "suggested": ["30 suggested", "jtemb, with the unlabelled images"],
        "suggested_alone": ["30 suggested", "jtemb, without them"],
        "random": ["30 at random", "jtemb, with them"],
        "regression": ["100 at random", "tuned logistic regression"],
    }.items():
        lead = accuracy_gap(name, key, "regression", N_SCORED["cifar10"])
        yield [*titles, spread(name, key, 1), "" if key == "regression" else lead]


@table
def unseen() -> Rows:
    kinds = ["embedding", "search", "features"]
    yield [
        "Recall@1, %",
        "Features",
        f"Unseen: {kinds[0]}",
        *kinds[1:],
        f"Known: {kinds[0]}",
        *kinds[1:],
    ]
    for features, name in UNSEEN:
        cell = f"unlabelled/unseen-{features}-{name}"
        figures = (mean(cell, f"{kind}.{x}") for x in ("unseen", "known") for kind in KEPT)
        yield [NAMES[name].partition(",")[0], FEATURES[features], *figures]


@table
def views() -> Rows:
    yield ["15-NN accuracy, %", "As learned", "In 2-D", "PFLOP", "Core-minutes"]
    for cell, title in {
        "views": "A small network, from views",
        "patch-map": "Patch features",
    }.items():
        name = f"unlabelled/{cell}"
        costs = [
            mean(name, "petaflop", 2) * (cell == "views"),
            number(values(name, "fit_cpu_seconds") / 60),
        ]
        yield [title, mean(name), mean(name, "accuracy_2d"), *costs]


@table
def omniglot() -> Rows:
    name = "unlabelled/omniglot"
    yield ["Across alphabets, %", "Within one, %", "Epochs", "Core-minutes"]
    minutes = number(values(name, "fit_cpu_seconds") / 60, 0)
    yield [mean(name, "across"), mean(name, "within"), mean(name, "epochs", 0), minutes]


@table
def manifold() -> Rows:
    yield ["Features", "15-NN, %", "Core-minutes"]
    for cell, title in {
        "smt": "Sparse manifold transform",
        "patches": "`LayeredFeatures()`",
    }.items():
        seconds = [run["cpu_seconds"] for run in read(f"manifold/{cell}")["runs"]]
        yield [title, mean(f"manifold/{cell}"), number(np.divide(seconds, 60), 0)]
