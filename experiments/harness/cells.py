"""The cells of the 2012 paper's tables: a dictionary, a method and sets of labelled rows."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from experiments.harness import figures
from experiments.harness.features import Features, dictionary_images, features_at_size
from experiments.harness.protocol import (
    describe,
    embedding_run,
    scheduled_settings,
    stratified,
    svm_run,
)
from experiments.harness.run import Record, Run
from jtemb.data import Dataset

OBJECTIVES = ("mcml", "cmm")
LABEL_SHARES = (100, 10, 5, 1)

FeaturesOf = Callable[[str], Features]


def percent(share: float | np.floating) -> float:
    return round(100 * float(share), 2)


def mean_and_deviation(values: Sequence[float], decimals: int = 2) -> str:
    text = f"{np.mean(values):.{decimals}f}"
    return text if len(values) == 1 else f"{text} ± {np.std(values, ddof=1):.{decimals}f}"


def summarize(runs: Sequence[Record]) -> str:
    accuracies = [run["result"]["accuracy"] for run in runs]
    seconds = sum(run["seconds"] for run in runs)
    error = 100 - np.mean(accuracies)
    return f"accuracy {mean_and_deviation(accuracies)}% (error {error:.2f}%), {seconds:.0f} s"


def dictionaries(run: Run, data: Dataset, other: Callable[[], Dataset] | None = None) -> FeaturesOf:
    """Features by their dictionary's name: P, RP, or D, which adds `other`'s images."""

    @cache
    def features_of(name: str) -> Features:
        sources = dictionary_images(data)
        if name == "D" and other is not None:
            sources = dict(sorted({**sources, **dictionary_images(other())}.items()))
        features = features_at_size(run, data, sources, method="random" if name == "RP" else "omp")
        if name == "P":
            figures.atoms(features, run.figure("atoms"))
        return features

    return features_of


def embedding_cell(
    run: Run,
    cell: str,
    features: Features,
    objective: str,
    row_sets: Sequence[np.ndarray],
    *,
    early_stopping: bool,
    schedule: str | None = None,
) -> np.ndarray:
    """Run the protocol on each set of rows, and record the cell. Returns the first run's W."""
    shape = (len(row_sets[0]), features.train.width)
    settings = scheduled_settings(run, objective, shape, schedule, early_stopping)
    runs, weights = zip(
        *(
            embedding_run(run, features, rows, settings, seed, early_stopping=early_stopping)
            for seed, rows in enumerate(row_sets)
        ),
        strict=True,
    )
    protocol = {"labelled_rows": len(row_sets[0]), "early_stopping": early_stopping}
    described = {**features.described(), "fit": describe(settings), **protocol}
    run.record(cell, described, runs, summarize(runs))
    return np.asarray(weights[0])


def svm_cell(run: Run, features: Features, row_sets: Sequence[np.ndarray]) -> None:
    runs = [svm_run(run, features, rows, seed) for seed, rows in enumerate(row_sets)]
    run.record("P-svm", features.described(), runs, summarize(runs))


def label_share_table(
    run: Run,
    features_of: FeaturesOf,
    names: Sequence[str],
    *,
    early_stopping_on_subsets: bool,
    pictured: str,
) -> None:
    """Table 1 or 5 with its SVM, and the t-SNE map of the cell named `pictured`."""
    for name in names:
        for share in LABEL_SHARES:
            for objective in OBJECTIVES:
                if not run.wants(cell := f"{name}-{objective}-{share}"):
                    continue
                features = features_of(name)
                seeds = range(1 if share == 100 else run.size.seeds)
                labels = features.data.train_labels
                row_sets = [stratified(labels, share / 100, seed)[0] for seed in seeds]
                early = early_stopping_on_subsets and share < 100
                weights = embedding_cell(
                    run, cell, features, objective, row_sets, early_stopping=early
                )
                if cell == pictured:
                    title = f"t-{objective.upper()}, {share}% of the labels"
                    figures.tsne(run, features, weights, title)
        if name == "P" and run.wants("P-svm"):
            features = features_of(name)
            svm_cell(run, features, [np.arange(len(features.train))])
    figures.training_curves(run)
