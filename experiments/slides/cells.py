"""The cells of the slides' tables: a method and a dimension, scored by 5-NN on each split."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from experiments.harness.cells import percent, summarize
from experiments.harness.run import Record, Run, parser, positive
from experiments.slides.methods import METHODS, TITLES, Plan
from experiments.slides.splits import Split
from jtemb.app import plots
from jtemb.classify import knn_accuracies
from jtemb.data.named import DIGITS
from jtemb.run import store
from jtemb.run.schedules import SLIDES_SCHEDULE

K = 5
# The cells that the slides' claims rest on run first.
_FIRST = [("dt-mcml", 2), ("dt-nca", 30), ("dt-mcml-slides", 2), ("dt-nca-slides", 30)]
_DIMENSIONS = {"tsne": [2], "umap": [2], "pixels": [30], "dt-mcml-slides": [], "dt-nca-slides": []}
_REST = [(method, d) for method in METHODS for d in _DIMENSIONS.get(method, [2, 30])]
GRID = list(dict.fromkeys(_FIRST + _REST))


def slides_parser(description: str | None) -> argparse.ArgumentParser:
    flags = parser(description, sizes=False)
    flags.add_argument(
        "--repeats", type=positive, metavar="N", help="only the first N splits or draws of labels"
    )
    flags.add_argument(
        "--slides-epochs",
        type=positive,
        default=SLIDES_SCHEDULE.max_epochs,
        metavar="N",
        help="epochs of the slides' recipe (default: %(default)s)",
    )
    return flags


def run_cell(
    run: Run, cell: str, plan: Plan, splits: Sequence[Split], title: str | None = None
) -> None:
    """Record the plan on each split. With a `title`, draw the first split's test points."""

    def one_split(seed: int, split: Split) -> Record:
        key = {**split.described, "method": cell, "settings": plan.settings, "seed": seed}
        picture = run.cache.path("points", key, ".npz")

        def compute() -> Record:
            points, labels = plan.embed(split, seed), split.test.labels
            accuracy = knn_accuracies(points.test, labels, points.train, split.train.labels, [K])[K]
            result = {"seed": seed, "accuracy": percent(accuracy), **points.facts}
            if points.by_energy is not None:
                result["energy_accuracy"] = percent(np.mean(points.by_energy == labels))
            if title:
                store.write(picture, points.test)
            return result

        record = run.measured(key, compute)
        if title and seed == 0:
            error = 100 - record["result"]["accuracy"]
            heading = f"{title}\n{split.name.upper()} test points, {error:.2f}% 5-NN error"
            figure = plots.map_figure(store.read(picture), split.test.labels, DIGITS, heading)
            figure.set_size_inches(4.6, 4.4)
            plots.save_figure(figure, run.figure(cell))
        return record

    runs = [one_split(seed, split) for seed, split in enumerate(splits)]
    described = {"splits": [split.described for split in splits], "fit": plan.settings, "k": K}
    run.record(cell, described, runs, summarize(runs))


def method_cell(
    run: Run, splits: Sequence[Split], method: str, n_components: int, suffix: str = ""
) -> None:
    cell = method if method == "pixels" else f"{method}-{n_components}d{suffix}"
    if not run.wants(cell) or (method == "umap" and (run.tiny or not find_spec("umap"))):
        return
    plan = METHODS[method](run, len(splits[0].train), n_components)
    drawn = n_components == 2 and not suffix
    run_cell(run, cell, plan, splits, TITLES[method] if drawn else None)


def slides_table(run: Run, splits: Sequence[Split]) -> None:
    for method, n_components in GRID:
        method_cell(run, splits, method, n_components)
