"""Features for digits, on a reduced MNIST problem that never touches the test set."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from experiments.beyond import maps
from experiments.beyond.ablation import ATOMS
from experiments.beyond.features import stack_features
from experiments.harness.features import Features, features_at_size
from experiments.harness.protocol import scheduled_settings
from experiments.harness.reduced import REDUCED, reduced_data
from experiments.harness.run import PRESETS, Run
from jtemb.core.patches.features import ROW_LENGTH
from jtemb.core.patches.layer import Recipe, two_layers
from jtemb.run.rows import Rows

# The paper's features then have the length of the layers'.
SIZE = replace(REDUCED, train_images=10_000, test_images=20_000, atoms=1024)


def recipes(n_atoms: int) -> dict[str, Recipe]:
    first, second = two_layers(n_atoms)
    return {
        "layers": (first, second),
        "no-contrast": (replace(first, contrast=False), second),
        "first-7": (replace(first, patch_size=7), second),
        "second-5": (first, replace(second, patch_size=5)),
        "grid-2": two_layers(n_atoms, 2),
        "unmixed": (first, replace(second, mixing=0.0)),
    }


def side_by_side(layers: Features, paper: Features) -> Features:
    """Both kinds of features, with half of a row's squared length for each."""
    gain = ROW_LENGTH / paper.train.width**0.5

    def joined(layered: Rows, standardized: Rows) -> Rows:
        both = np.hstack([layered.read(), gain * standardized.read()])
        both *= 0.5**0.5
        return Rows.of(both)

    return Features(
        layers.data,
        joined(layers.train, paper.train),
        joined(layers.test, paper.test),
        {"layers": layers.settings, "paper": paper.settings},
        {stage: seconds + paper.seconds[stage] for stage, seconds in layers.seconds.items()},
    )


def run_cells(whole: Run) -> None:
    run = replace(whole, size=replace(SIZE, **PRESETS[whole.args.preset]))
    by_name = recipes(ATOMS[run.args.preset])
    data = cache(lambda: reduced_data(run, "mnist"))
    paper = cache(lambda: features_at_size(run, data()))

    def layers(name: str = "layers") -> Features:
        return stack_features(run, data(), by_name[name])

    def with_best_map(name: str, features_of: Callable[[], Features], gain: float = 1) -> None:
        if run.wants(cell := f"try-mnist-{name}"):
            features = features_of()
            best = maps.best_settings(run, features.train.shape)
            maps.map_cell(
                run, cell, features, maps.linear(run, replace(best, beta=best.beta * gain))
            )

    if run.wants(cell := "try-mnist-paper"):
        settings = scheduled_settings(run, "mcml", paper().train.shape, "pooled")
        maps.map_cell(run, cell, paper(), maps.linear(run, settings))
    for name in by_name:
        with_best_map(name, partial(layers, name))
    with_best_map("beta-tenth", layers, 0.1)
    with_best_map("both", lambda: side_by_side(layers(), paper()))
