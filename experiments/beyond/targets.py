"""The "best" preset on each test set, and the choices made for it at full size."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from experiments.beyond import codes, maps
from experiments.beyond.ablation import flat_map
from experiments.beyond.features import stack_features
from experiments.harness.cells import summarize
from experiments.harness.features import Features, features_at_size
from experiments.harness.protocol import scheduled_settings, stratified, svm_run
from experiments.harness.run import Run
from experiments.stl10 import folds, load_stl10
from jtemb.core.patches.layer import Recipe, two_layers
from jtemb.estimators.presets import BEST_ATOMS

_ATOMS = {"full": BEST_ATOMS, "quick": 64, "tiny": 8}
_SHARES = {"full": 0.01, "quick": 0.1, "tiny": 0.25}
# The penalties to try for each percentage of the labels that a validation part leaves.
BETAS = {
    1: (0.3, 0.1, 0.03, 0.01, 0.003),
    10: (0.03, 0.01, 0.003, 0.001),
    100: (0.003, 0.001, 0.0003),
}


def best_recipe(run: Run) -> Recipe:
    return two_layers(_ATOMS[run.args.preset])


def half_recipe(run: Run) -> Recipe:
    """Half the atoms, which at full size is `LayeredFeatures()`."""
    return two_layers(_ATOMS[run.args.preset] // 2)


def held_out(features: Features) -> Features:
    """The last fifth of the training rows in place of the test set."""
    data, rows = features.data, np.arange(len(features.train))
    train, held = np.split(rows, [len(rows) * 4 // 5])
    return replace(
        features,
        data=replace(
            data, train_labels=data.train_labels[train], test_labels=data.train_labels[held]
        ),
        train=features.train.subset(train),
        test=features.train.subset(held),
        settings={**features.settings, "held_out": len(held)},
    )


def _best_cell(
    run: Run,
    cell: str,
    features_of: Callable[[], Features],
    row_sets_of: Callable[[Features], list[np.ndarray]] = lambda features: [],
    *,
    flat: bool = False,
) -> None:
    if not run.wants(cell):
        return
    features = features_of()
    row_sets = row_sets_of(features)
    shape = (len(row_sets[0]) if row_sets else len(features.train), features.train.width)
    map_ = maps.linear(run, maps.best_settings(run, shape))
    maps.map_cell(
        run, cell, features, maps.then(map_, flat_map(run, shape[0])) if flat else map_, row_sets
    )


def _beta_choices(run: Run, features_of: Callable[[], Features]) -> None:
    for percent, betas in BETAS.items():
        for beta in betas:
            if not run.wants(cell := f"choice-beta-{percent}-{beta:g}"):
                continue
            features, seeds = features_of(), range(run.size.seeds if percent == 1 else 1)
            share = max(percent / 100, _SHARES[run.args.preset])
            row_sets = [stratified(features.data.train_labels, share, seed)[0] for seed in seeds]
            best = maps.best_settings(run, (len(row_sets[0]), features.train.width))
            maps.map_cell(run, cell, features, maps.linear(run, replace(best, beta=beta)), row_sets)


def _cifar10(run: Run, mirror: bool) -> None:
    features = cache(
        lambda: stack_features(run, run.dataset("cifar10"), best_recipe(run), mirror=mirror)
    )

    def few(features: Features) -> list[np.ndarray]:
        labels, share = features.data.train_labels, _SHARES[run.args.preset]
        return [stratified(labels, share, seed)[0] for seed in range(run.size.seeds)]

    suffix = "-mirror" * mirror
    _best_cell(run, f"choice-best{suffix}", lambda: held_out(features()))
    _best_cell(run, f"cifar10{suffix}", features)
    _best_cell(run, f"cifar10-1{suffix}", features, few)
    _best_cell(run, f"cifar10-2d{suffix}", features, flat=True)


def _cifar10_half(run: Run) -> None:
    features = cache(lambda: stack_features(run, run.dataset("cifar10"), half_recipe(run)))
    _beta_choices(run, lambda: held_out(features()))
    _best_cell(run, "choice-half", lambda: held_out(features()))
    _best_cell(run, "cifar10-half", features)
    codes.run_cells(run, features, lambda: held_out(features()))
    if run.wants(cell := "cifar10-svm"):
        runs = [svm_run(run, features(), np.arange(len(features().train)), 0)]
        run.record(cell, features().described(), runs, summarize(runs))


def run_cells(run: Run) -> None:
    _cifar10_half(run)
    for mirror in (False, True):
        _cifar10(run, mirror)

    def stl10(mirror: bool) -> Features:
        return stack_features(run, load_stl10(run), best_recipe(run), mirror=mirror)

    for cell, mirror in (("stl10", False), ("stl10-mirror", True)):
        _best_cell(run, cell, partial(stl10, mirror), lambda features: folds(run, features.data))

    _best_cell(run, "mnist", lambda: stack_features(run, run.dataset("mnist"), half_recipe(run)))
    if run.wants(cell := "mnist-2d"):
        features = features_at_size(run, run.dataset("mnist"))
        first = maps.linear(run, scheduled_settings(run, "mcml", features.train.shape, "pooled"))
        maps.map_cell(run, cell, features, maps.then(first, flat_map(run, len(features.train))))
