"""One change at a time, on a reduced CIFAR-10 problem that never touches the test set."""

from dataclasses import replace
from functools import cache
from typing import Any

from experiments.beyond import maps
from experiments.beyond.coders import MatchingPursuit, ReceptiveFields, SparseCoding
from experiments.beyond.features import stack_features
from experiments.harness.features import Features, features_at_size, resized
from experiments.harness.protocol import scheduled_settings, stratified
from experiments.harness.reduced import REDUCED, reduced_data
from experiments.harness.run import PRESETS, Run
from jtemb.core.patches.layer import Recipe, two_layers
from jtemb.run.deep import DEFAULT_TERMS, DeepSettings, Terms
from jtemb.run.linear import scaled_beta
from jtemb.run.schedules import Schedule, adam_schedule

SIZE = replace(REDUCED, train_images=5000, test_images=5000)
ATOMS = {"full": 256, "quick": 32, "tiny": 8}
_FEW_LABELS = 0.1


def recipes(n_atoms: int) -> dict[str, list[Recipe]]:
    """The stacks of each cell. Several stacks are set side by side."""
    first, second = base = two_layers(n_atoms)
    one = replace(first, n_atoms=n_atoms // 2, patch_size=6, grid=4, n_channels=None, halves=False)

    def one_layer(**changes: Any) -> list[Recipe]:
        return [(replace(one, **changes),)]

    return {
        "one-layer": one_layer(),
        "one-sign": one_layer(coder=replace(one.coder, both_signs=False)),
        "patches-4": one_layer(patch_size=4),
        "patches-9": one_layer(patch_size=9),
        "grid-2": one_layer(grid=2),
        "no-root": one_layer(root=False),
        "three-sizes": [(replace(one, n_atoms=n_atoms // 6 + 1, patch_size=s),) for s in (4, 6, 8)],
        "sparse-coding": one_layer(coder=SparseCoding()),
        "omp-4": one_layer(coder=MatchingPursuit()),
        "base": [base],
        "unmixed": [(first, replace(second, mixing=0.0))],
        "grid-3": [two_layers(n_atoms, 3)],
        "more-atoms": [(first, replace(second, n_atoms=4 * n_atoms))],
        "longer": [(first, replace(second, n_atoms=4 * n_atoms, n_channels=4 * n_atoms))],
        "wider-first": [
            (
                replace(first, n_atoms=4 * first.n_atoms, n_channels=96),
                replace(second, rank=384),
            )
        ],
        "first-3": [(replace(first, patch_size=3), second)],
        "second-2": [(first, replace(second, patch_size=2, rank=None))],
        "fields": [(first, replace(second, rank=None, coder=ReceptiveFields()))],
        "three-layers": [
            (first, replace(second, grid=8, halves=True, n_channels=first.n_channels), second)
        ],
        "both-depths": [base, (one,)],
    }


def _embeddings(run: Run, shape: tuple[int, int]) -> dict[str, maps.Map]:
    best, d = maps.best_settings(run, shape), run.size.dimensions
    epochs = min(10, run.size.epochs)
    minibatches = replace(best, precondition=False, schedule=Schedule("lbfgs", 1000, 10, epochs))
    whole = replace(best.schedule, group_size=None)
    hidden = (run.size.atoms,)
    network = DeepSettings(
        d, hidden, gaussian_inputs=True, schedule=adam_schedule(shape[0], epochs)
    )

    def unsupervised(terms: Terms, n_components: int) -> maps.Map:
        settings = replace(network, n_components=n_components, terms=terms)
        return maps.network(run, settings, labels=False)

    linear = {
        "cmm": maps.best_settings(run, shape, "cmm"),
        "beta-third": replace(best, beta=best.beta / 3),
        "beta-triple": replace(best, beta=best.beta * 3),
        "unpreconditioned": replace(best, precondition=False),
        "all-pairs": replace(best, schedule=whole),
        "minibatches": minibatches,
        "linear-2d": replace(best, n_components=2),
    }
    return {
        **{name: maps.linear(run, settings) for name, settings in linear.items()},
        "averaged": maps.averaged(run, minibatches),
        "deep": maps.network(run, network),
        "deep-2d": maps.network(run, replace(network, n_components=2)),
        "linear-deep-2d": maps.then(maps.linear(run, best), flat_map(run, shape[0])),
        "pca": maps.principal(d),
        "autoencoder": unsupervised(Terms(autoencoder=1.0), d),
        "tsne": unsupervised(Terms(tsne=1.0), d),
    }


def flat_map(run: Run, n_rows: int) -> maps.Map:
    """A small deep map to two dimensions, for points that are already embedded."""
    return maps.network(run, DeepSettings(2, (64, 64), schedule=adam_schedule(n_rows)))


def _self_taught(run: Run, base: Features, recipe: Recipe) -> None:
    """A tenth of the labels. STL-10's images teach the features, and then the linear map too."""
    data = base.data
    rows = [stratified(data.train_labels, _FEW_LABELS, 0)[0]]
    beta = scaled_beta(len(rows[0]))
    settings = DeepSettings(run.size.dimensions, (), gaussian_inputs=True, dropout=0.0, beta=beta)

    def by_adam(n_rows: int, terms: Terms) -> DeepSettings:
        schedule = replace(adam_schedule(n_rows, 1), learning_rate=0.003)
        return replace(settings, terms=terms, schedule=schedule)

    for name, terms in (("features", Terms()), ("embedding", DEFAULT_TERMS)):
        if not run.wants(cell := f"try-self-taught-{name}"):
            continue
        other = resized(run.dataset("stl10"), data.train_images.shape[1]).train_images
        sources = {"stl10 train": other}
        features = stack_features(run, data, recipe, sources=sources)
        others = stack_features(run, replace(data, test_images=other), recipe, sources=sources).test
        fit = by_adam(len(others) if terms else len(rows[0]), terms)
        maps.map_cell(run, cell, features, maps.network(run, fit, others=others), rows)
    if run.wants(cell := "try-few-labels"):
        fit = by_adam(len(rows[0]), Terms())
        maps.map_cell(run, cell, base, maps.network(run, fit), rows)


def run_cells(whole: Run) -> None:
    run = replace(whole, size=replace(SIZE, **PRESETS[whole.args.preset]))
    by_name = recipes(ATOMS[run.args.preset])
    data = cache(lambda: reduced_data(run))
    base = cache(lambda: stack_features(run, data(), *by_name["base"]))

    def with_best_map(cell: str, features: Features) -> None:
        settings = maps.best_settings(run, features.train.shape)
        maps.map_cell(run, cell, features, maps.linear(run, settings))

    if run.wants(cell := "try-paper"):
        features = features_at_size(run, data())
        settings = scheduled_settings(run, "mcml", features.train.shape, "pooled")
        maps.map_cell(run, cell, features, maps.linear(run, settings))
    for name, stacks in by_name.items():
        if run.wants(cell := f"try-{name}"):
            with_best_map(cell, stack_features(run, data(), *stacks))
    if run.wants(cell := "try-mirror"):
        with_best_map(cell, stack_features(run, data(), *by_name["base"], mirror=True))
    top = by_name["base"][0][-1]
    shape = (run.size.train_images or 0, top.grid**2 * top.n_atoms)
    for name, map_ in _embeddings(run, shape).items():
        if run.wants(cell := f"try-{name}"):
            maps.map_cell(run, cell, base(), map_)
    if any(
        map(run.wants, ("try-few-labels", "try-self-taught-features", "try-self-taught-embedding"))
    ):
        _self_taught(run, base(), by_name["base"][0])
