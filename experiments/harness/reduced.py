"""The reduced problem on which settings are compared. It never touches the test set."""

from dataclasses import replace

import numpy as np

from experiments.harness.cells import summarize
from experiments.harness.features import Features
from experiments.harness.protocol import accuracies, describe, fit
from experiments.harness.run import Record, Run, Size
from jtemb.data import Dataset
from jtemb.run.batches import Labeled
from jtemb.run.linear import LinearSettings

REDUCED = Size(train_images=6000, test_images=10_000, atoms=400, patches=100_000, rounds=20)
_K = 15


def reduced_data(run: Run, name: str = "cifar10") -> Dataset:
    """The first training images to train on, and the last ones in place of the test set."""
    whole = replace(run, size=Size()).dataset(name)
    n_train, n_held = run.size.train_images or 0, run.size.test_images or 0
    if n_train + n_held > len(whole.train_images):
        raise ValueError(f"{n_train} + {n_held} images overlap in {len(whole.train_images)}.")
    return replace(
        whole,
        train_images=whole.train_images[:n_train],
        train_labels=whole.train_labels[:n_train],
        test_images=whole.train_images[-n_held:],
        test_labels=whole.train_labels[-n_held:],
    )


def validation_cell(
    run: Run, cell: str, features: Features, settings: LinearSettings, n_rows: int | None = None
) -> None:
    """Record the 15-NN validation accuracy of a fit to the first `n_rows`, for each seed."""
    rows = np.arange(len(features.train))[:n_rows]
    data = Labeled(features.train, features.data.train_labels).subset(rows)
    held = Labeled(features.test, features.data.test_labels)
    identity = features.identity(rows)

    def one_seed(seed: int) -> Record:
        def compute() -> Record:
            fitted, seconds = fit(run, identity, data, settings, seed)
            return {
                "seed": seed,
                "accuracy": round(100 * accuracies(fitted.weights, data, held, [_K])[_K], 2),
                "alpha": round(float(fitted.alpha), 2),
                "fit_seconds": round(seconds, 1),
            }

        return run.measured({**identity, "reduced": describe(settings), "seed": seed}, compute)

    runs = [one_seed(seed) for seed in range(run.size.seeds)]
    described = {**features.described(), "fit": describe(settings), "labelled_rows": len(rows)}
    run.record(cell, described, runs, summarize(runs))
