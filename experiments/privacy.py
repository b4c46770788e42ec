"""What `--no-store-items` costs: `jtemb.fit` with and without it, on the same split.

Cells are table-NAME, on the first of `experiments.tables`' folds, and images-NAME. A private model
needs ten items of a class, so each small set gives ten images a class to fit, and not five.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import jtemb
from experiments import tables
from experiments.harness.experiment import Experiment, count
from experiments.harness.provenance import timed
from experiments.harness.run import Record, Run
from experiments.harness.small_sets import SETS, few_shot_split, small_set

TABLES = (*tables.TUNED_ON, *tables.UNSEEN)
LARGE_SETS = {"mnist": "MNIST, 1,000 images", "cifar10": "CIFAR-10, 1,000 images"}
_SHOTS, _IMAGES, _TESTED = 10, 1000, 2000
Split = tuple[Any, np.ndarray, Any, np.ndarray]


def _of_table(run: Run, name: str, seed: int) -> Split:
    return tables.folds(*tables.table(run, name), seed=seed)[0]


def _of_small_set(run: Run, name: str, seed: int) -> Split:
    images, labels = small_set(run, name)
    # Copies count once towards the ten.
    distinct = np.unique(jtemb.fit(images, atoms=16)[-1].items_["duplicate"], True)[1]
    train, test = (distinct[x] for x in few_shot_split(labels[distinct], _SHOTS, seed))
    return images[train], labels[train], images[test], labels[test]


def _of_large_set(run: Run, name: str, seed: int) -> Split:
    data = run.dataset(name)
    rows = np.random.default_rng(seed).permutation(len(data.train_labels))[:_IMAGES]
    test = data.test_images[:_TESTED], data.test_labels[:_TESTED]
    return data.train_images[rows], data.train_labels[rows], *test


def measure(split: Callable[[], Split]) -> Record:
    x, y, test, truth = split()
    target = "values" if y.dtype.kind == "f" else "classes"
    result: Record = {"items": len(y), "tested": len(truth)}
    for name, store_items in (("usual", True), ("private", False)):
        model = jtemb.fit(x, y, target=target, store_items=store_items)
        result[name] = round(100 * model.score(test, truth), 2)
    return result | {"left_out": len(y) - int(model[-1].items_["count"].sum())}


def cells(run: Run) -> None:
    seed = run.args.first_split or 0
    splits = {f"table-{x}": partial(_of_table, run, x, seed) for x in TABLES}
    splits |= {f"images-{x}": partial(_of_small_set, run, x, seed) for x in SETS}
    splits |= {f"images-{x}": partial(_of_large_set, run, x, seed) for x in LARGE_SETS}
    for cell in filter(run.wants, splits):
        settings = {"size": run.args.preset, "first_split": seed}
        run.record(cell, settings, [timed(partial(measure, splits[cell]))])


main = Experiment(
    "privacy", __doc__, cells, {"first_split": count("other splits, for developing the defaults")}
)

if __name__ == "__main__":
    main()
