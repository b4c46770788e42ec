"""Features for digits, on a reduced MNIST problem that never touches the test set."""

from dataclasses import replace
from functools import cache

from experiments.beyond import maps
from experiments.beyond.ablation import ATOMS
from experiments.beyond.features import stack_features
from experiments.harness.features import features_at_size
from experiments.harness.protocol import scheduled_settings
from experiments.harness.reduced import REDUCED, reduced_data
from experiments.harness.run import PRESETS, Run
from jtemb.features.stack import Recipe, two_layers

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


def run_cells(whole: Run) -> None:
    run = replace(whole, size=replace(SIZE, **PRESETS[whole.args.preset]))
    data = cache(lambda: reduced_data(run, "mnist"))
    if run.wants(cell := "try-mnist-paper"):
        features = features_at_size(run, data())
        settings = scheduled_settings(run, "mcml", features.train.shape, "pooled")
        maps.map_cell(run, cell, features, maps.linear(run, settings))
    for name, recipe in recipes(ATOMS[run.args.preset]).items():
        if run.wants(cell := f"try-mnist-{name}"):
            features = stack_features(run, data(), recipe)
            settings = maps.best_settings(run, features.train.shape)
            maps.map_cell(run, cell, features, maps.linear(run, settings))
