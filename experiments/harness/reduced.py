"""The reduced problem on which settings are compared. It never touches the test set."""

from dataclasses import replace
from functools import partial
from typing import Any

from experiments.harness.cells import cell, fit_and_vote
from experiments.harness.run import Run, Size
from experiments.harness.splits import Split

REDUCED = Size(train_images=6000, test_images=10_000, atoms=400, patches=100_000, rounds=20)
_K = 15


def reduced_images(run: Run, name: str = "cifar10") -> Split:
    whole = Split.of(replace(run, size=Size()).dataset(name))
    return whole.validation(run.size.train_images, run.size.test_images or 0)


def validation_cell(run: Run, name: str, model: Any, features: Split) -> None:
    """Record the 15-NN validation accuracy, for each seed."""
    cell(run, name, model, [features] * run.size.seeds, partial(fit_and_vote, k=_K))
