"""The two papers' tables, with their published figures in brackets beside ours."""

from typing import Any

import numpy as np

from experiments import semi_supervised
from experiments.harness.figures import is_pooled
from experiments.harness.verdicts import gap_of_accuracies
from experiments.report.records import Rows, mean, number, read, spread, table, values
from experiments.slides.cells import GRID
from experiments.slides.methods import TITLES

# Kiros and Szepesvári (2012), Tables 1 to 6. Columns are the dictionaries P, RP and D.
PUBLISHED: dict[str, dict[str, tuple[float, ...]]] = {
    "cifar10": {
        "cmm-1": (49.18, 47.27, 49.75),
        "mcml-1": (50.25, 48.40, 50.46),
        "cmm-5": (61.84, 60.95, 62.17),
        "mcml-5": (64.01, 63.14, 64.31),
        "cmm-10": (67.01, 66.39, 68.09),
        "mcml-10": (68.72, 67.66, 69.68),
        "cmm-100": (79.44, 78.21, 79.78),
        "mcml-100": (78.69, 78.69, 80.12),
        "svm": (80.0,),
    },
    "stl10": {"cmm": (53.77, 52.88, 54.23), "mcml": (51.82, 44.84, 49.18), "svm": (58.0,)},
    "mnist": {
        "cmm-1": (2.51, 2.98),
        "mcml-1": (2.60, 2.74),
        "cmm-5": (1.05, 1.23),
        "mcml-5": (1.06, 1.06),
        "cmm-10": (0.79, 0.87),
        "mcml-10": (0.93, 0.80),
        "cmm-100": (0.46, 0.52),
        "mcml-100": (0.44, 0.51),
        "svm": (0.40,),
    },
}
# Min et al. (2010), in 2 and 30 dimensions. A name ending in -e is classified by energy.
SLIDES: dict[str, dict[str, tuple[float | None, float | None]]] = {
    "deep_usps": {
        "mcml": (35.63, 5.53),
        "dg-mcml": (3.37, 1.67),
        "dt-mcml-fixed": (2.46, 1.73),
        "dt-mcml-slides": (2.46, 1.73),
        "dt-mcml": (2.80, 1.61),
        "dg-nca": (10.22, 1.91),
        "dt-nca-fixed": (5.11, 1.15),
        "dt-nca-slides": (5.11, 1.15),
        "dt-nca": (6.69, 1.17),
    },
    "deep_mnist": {
        "dg-mcml": (2.13, 1.49),
        "dt-mcml-fixed": (2.03, 1.63),
        "dt-mcml-slides": (2.03, 1.63),
        "dt-mcml": (2.14, 1.49),
        "dg-nca": (7.95, 1.11),
        "dt-nca-fixed": (3.48, 0.92),
        "dt-nca-slides": (3.48, 0.92),
        "dt-nca": (3.79, 0.93),
        "autoencoder": (24.7, 2.13),
        "dnet-knn": (2.65, 0.94),
        "dnet-knn-e": (2.65, 0.95),
        "lmnn": (None, 2.62),
        "lmnn-e": (None, 1.58),
        "pixels": (None, 3.05),
    },
}
_DICTIONARIES = ("P", "RP", "D")
_DATA = {"cifar10": "CIFAR-10, accuracy", "stl10": "STL-10, accuracy", "mnist": "MNIST, error"}
_OF_A_CLAIM = {
    "better": "held",
    "worse": "did not hold",
    "unresolved": "within noise",
    "needs more seeds": "one seed only",
}
_VARIANTS = {
    "optimisers": {
        "base": "L-BFGS, 10 iterations, minibatches of 1,500, 5 epochs",
        "batch-third": "minibatches of 500",
        "batch-double": "minibatches of 3,000",
        "iterations-third": "3 iterations",
        "iterations-double": "20 iterations",
        "cg": "conjugate gradients",
        "paper": "minibatches of 3,000, 20 epochs",
        "pooled": "the pooled schedule",
    },
    "ablations": {
        "base": "400 atoms, 50 dimensions, Student-t, learned alpha, beta 0.01",
        "no-contrast-step": "no contrast step",
        "gaussian": "Gaussian kernel, beta 0.02",
        "fixed-alpha": "fixed alpha",
        "atoms-quarter": "100 atoms",
        "atoms-double": "800 atoms",
        "dimensions-10": "10 dimensions",
        "dimensions-2": "2 dimensions",
        "dimensions-2-gaussian": "2 dimensions, Gaussian kernel, beta 0.02",
        **{f"beta-{beta}": f"beta {beta}" for beta in ("0", "0.001", "0.1")},
    },
    "two_step": {
        "own-dictionary": "CIFAR-10's own dictionary",
        "transferred-dictionary": "STL-10's dictionary",
    },
}


def _figure(name: str) -> str:
    return spread(name, "error" if name.startswith("mnist") else "accuracy") + "†" * is_pooled(
        read(name)
    )


def _theirs(data: str, cell: str) -> str:
    atoms, _, rest = cell.partition("-")
    return f"{PUBLISHED[data][rest][_DICTIONARIES.index(atoms)]:.2f}"


def _beside(data: str, cell: str, flags: str = "") -> str:
    return f"{_figure(f'{data}/{cell}{flags}')} ({_theirs(data, cell)})"


@table
def paper(data: str) -> Rows:
    """STL-10's three dictionaries are compared on small images, with P at full size beside them."""
    small = ",side=32" * (data == "stl10")
    yield ["Method", *_DICTIONARIES[: 2 + (data != "mnist")], *["P at 96x96"] * bool(small)]
    for cell, figures in PUBLISHED[data].items():
        method, _, share = cell.partition("-")
        label = "L2-SVM" if method == "svm" else f"t-{method.upper()}"
        cells = [_beside(data, f"{x}-{cell}", small) for x in _DICTIONARIES[: len(figures)]]
        large = [*[""] * (3 - len(cells)), _figure(f"{data}/P-{cell}")] * bool(small)
        yield [f"{label}, {share}% of the labels" if share else label, *cells, *large]


@table
def schedules() -> Rows:
    yield ["Data", "Cell", "The paper's schedule", "Pooled", "The paper", "Learned alphas"]
    for data, cell, *flags in (
        ("cifar10", "D-mcml-100", ",neighbors=15,schedule=paper", ""),
        *(("cifar10", x, ",schedule=paper", "") for x in ("D-mcml-5", "D-cmm-5", "RP-cmm-10")),
        ("mnist", "P-mcml-100", ",neighbors=10,schedule=paper", ""),
        ("mnist", "P-cmm-5", "", ",schedule=pooled"),
    ):
        yield [
            _DATA[data],
            cell,
            *(_figure(f"{data}/{cell}{x}") for x in flags),
            _theirs(data, cell),
            " and ".join(mean(f"{data}/{cell}{x}", "alpha", 0) for x in flags),
        ]


@table
def draws() -> Rows:
    yield ["Data", "Cell", "Ten draws", "Their range", "The paper"]
    for data, cell, key in (("cifar10", "D-mcml-1", "accuracy"), ("mnist", "RP-cmm-1", "error")):
        scores = values(name := f"{data}/{cell},seeds=10", key)
        extent = f"{scores.min():.2f} to {scores.max():.2f}"
        yield [_DATA[data], cell, _figure(name), extent, _theirs(data, cell)]


@table
def stl10_stopping() -> Rows:
    yield ["Method", "Accuracy, %", "Range of the folds", "Epoch chosen, by fold"]
    for cell, label in {
        "mcml": "**t-MCML**, by the paper's protocol",
        "mcml-unstopped": "no early stopping",
        "mcml-accuracy": "stopped on the k-NN accuracy",
        "mcml-pooled": "the pooled schedule",
        "mcml-pooled-unstopped": "pooled, and no early stopping",
        "cmm": "**t-CMM**, by the paper's protocol",
        "cmm-unstopped": "no early stopping",
        "cmm-accuracy": "stopped on the k-NN accuracy",
    }.items():
        scores = values(name := f"stl10/P-{cell},side=32")
        epochs = " ".join(map(str, values(name, "epochs"))) * ("unstopped" not in cell)
        yield [label, _figure(name), f"{scores.min():.1f} to {scores.max():.1f}", epochs]


@table
def main_job() -> Rows:
    record = read(name := "mnist/P-mcml-100,rounds=10,pooled_epochs=1,neighbors=10")
    (run,), stages = record["runs"], record["settings"]["feature_seconds"]
    seconds = (stages["dictionary"], stages["encoding"], run["seconds"])
    minutes = [f"{value / 60:.1f} min" for value in (*seconds, sum(seconds))]
    yield [
        "Test error",
        "Dictionary",
        "Encoding",
        "Fit and k-NN",
        "In all",
        "Peak memory",
        "Hardware",
    ]
    yield [spread(name, "error") + "%", *minutes, f"{run['peak_gib']} GiB", run["host"]]


@table
def variants(experiment: str) -> Rows:
    yield ["Setting", "Validation accuracy, %", "Median fit, s"]
    for cell, label in _VARIANTS[experiment].items():
        name = f"{experiment}/{cell}"
        yield [label, spread(name), number(np.median(values(name, "fit_seconds")), 0)]


@table
def slides(data: str) -> Rows:
    def cell(method: str, energy: str, d: int) -> str:
        name = f"{data}/{method}" + f"-{d}d" * (method != "pixels")
        theirs = SLIDES[data].get(method.replace("converged", "slides") + energy, [None] * 2)[d > 2]
        ours = spread(name, "energy_error" if energy else "error")
        return (f"{ours} ({theirs:.2f})" if theirs else ours) * ((method, d) in GRID)

    yield ["Method", "2-D", "30-D"]
    for method, title in TITLES.items():
        for energy in ("", "-e") if method in ("lmnn", "dnet-knn") else [""]:
            yield [title + energy.upper(), cell(method, energy, 2), cell(method, energy, 30)]


@table
def claims() -> Rows:
    def verdict(data: str, n_items: int, *cells: str) -> str:
        runs: Any = zip(*(values(f"{data}/{cell}") for cell in cells), strict=False)
        ours, theirs = zip(*runs, strict=True)
        gap = gap_of_accuracies(ours, theirs, n_items)
        return f"{_OF_A_CLAIM[gap.verdict]}: {gap.lead:+.2f} ({gap.interval()})"

    yield ["The slides' claim", "USPS", "MNIST"]
    for claim, cells in {
        "Student-t beats Gaussian in 2-D, MCML": ("dt-mcml-2d", "dg-mcml-2d"),
        "Student-t beats Gaussian in 2-D, NCA": ("dt-nca-2d", "dg-nca-2d"),
        "MCML beats NCA in 2-D": ("dt-mcml-2d", "dt-nca-2d"),
        "NCA beats MCML in 30-D": ("dt-nca-30d", "dt-mcml-30d"),
    }.items():
        yield [claim, verdict("deep_usps", 3000, *cells), verdict("deep_mnist", 10_000, *cells)]


@table
def umap() -> Rows:
    errors = [mean(f"deep_mnist/{method}-2d-few", "error", 2) for method in ("dt-mcml", "umap")]
    return ["Error, %", "dt-MCML", "UMAP"], ["5,000 MNIST images", *errors]


@table
def terms() -> Rows:
    yield ["t-SNE weight", "Autoencoder weight", "Test error, %"]
    for cell, weights in semi_supervised.CELLS.items():
        yield [*weights, spread(f"semi_supervised/{cell}", "error")]
