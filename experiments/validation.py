"""The defaults' accuracy and time on validation splits, for checking a change to them.

No published figure uses these splits, and no test set is read. Cells are table-NAME and images-NAME
for `jtemb.fit`, and linear-NAME for `TEmbedding`. Each runs in a new process, and is never cached.
Run it before a change and after, with another --output, and give the first one as --against.
"""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline

import jtemb
from experiments import tables
from experiments.benchmarks.isolation import in_fresh_process
from experiments.harness.experiment import Experiment
from experiments.harness.provenance import timed
from experiments.harness.run import Record, Run
from experiments.harness.small_sets import SETS, few_shot_split, small_set

_SEED = 100
_SHOTS, _FEW_SHOT_SPLITS = 5, 4
_IMAGES, _PIXEL_ROWS, _SCORED = 1000, 2500, 2000
_BUNDLED = ("wine", "breast_cancer", "digits", "diabetes")


class Split(NamedTuple):
    x: Any
    y: np.ndarray
    held_x: Any
    held_y: np.ndarray


def _target(y: np.ndarray) -> str:
    return "values" if y.dtype.kind == "f" else "classes"


def _whole_model(x: Any, y: np.ndarray) -> Pipeline:
    return jtemb.fit(x, y, target=_target(y))


def _linear_model(dimensions: int, x: np.ndarray, y: np.ndarray) -> Pipeline:
    embedding = jtemb.TEmbedding(dimensions, target=_target(y), random_state=0)
    last = jtemb.NeighborRegressor() if _target(y) == "values" else jtemb.NeighborClassifier(5)
    return make_pipeline(embedding, last).fit(x, y)


def measure(fit: Callable[[Any, np.ndarray], Pipeline], splits: list[Split]) -> Record:
    """The mean accuracy or R² in percent, and the time of all the fits."""
    scores, seconds = [], 0.0
    for split in splits:
        started = time.perf_counter()
        model = fit(split.x, split.y)
        seconds += time.perf_counter() - started
        scores.append(round(100 * model.score(split.held_x, split.held_y), 2))
    return {"score": round(np.mean(scores), 2), "fit_seconds": round(seconds, 1), "each": scores}


def _table_splits(run: Run, name: str) -> list[Split]:
    splits = [Split(*fold) for fold in tables.folds(*tables.table(run, name), seed=_SEED)]
    # One fold of a large table is as sure as three of a small one.
    return splits[:1] if len(splits[0].held_y) > _SCORED else splits


def _few_shot_splits(run: Run, name: str) -> list[Split]:
    images, labels = small_set(run, name)
    parts = (few_shot_split(labels, _SHOTS, _SEED + n) for n in range(_FEW_SHOT_SPLITS))
    return [Split(images[x], labels[x], images[held], labels[held]) for x, held in parts]


def _training_images(run: Run, name: str, count: int) -> list[Split]:
    data = run.dataset(name)
    order = np.random.default_rng(_SEED).permutation(len(data.train_labels))
    own, held = np.split(order[: count + _SCORED], [min(count, len(order) // 2)])
    images, labels = data.train_images, data.train_labels
    return [Split(images[own], labels[own], images[held], labels[held])]


def _pixel_splits(run: Run) -> list[Split]:
    ((x, y, held_x, held_y),) = _training_images(run, "mnist", _PIXEL_ROWS)
    return [Split(x.reshape(len(x), -1), y, held_x.reshape(len(held_x), -1), held_y)]


def _bundled_splits(name: str) -> list[Split]:
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    folds = KFold(4, shuffle=True, random_state=_SEED).split(x)
    return [Split(x[own], y[own], x[held], y[held]) for own, held in folds]


def _jobs(run: Run) -> Iterator[tuple[str, Callable[..., Pipeline], Callable[[], list[Split]]]]:
    for name in (*tables.TUNED_ON, *tables.UNSEEN):
        yield f"table-{name}", _whole_model, partial(_table_splits, run, name)
    for name in SETS:
        yield f"images-{name}", _whole_model, partial(_few_shot_splits, run, name)
    for name in ("mnist", "cifar10"):
        yield f"images-{name}", _whole_model, partial(_training_images, run, name, _IMAGES)
    for dimensions in (2, 10):
        fit = partial(_linear_model, dimensions)
        for name in _BUNDLED:
            yield f"linear-{name}-{dimensions}", fit, partial(_bundled_splits, name)
    yield "linear-mnist-30", partial(_linear_model, 30), partial(_pixel_splits, run)


def _recorded(folder: Path) -> dict[str, Record]:
    paths = sorted((folder / "validation").glob("*.json"))
    return {path.stem: json.loads(path.read_bytes())["runs"][0]["result"] for path in paths}


def _compare(before: dict[str, Record], after: dict[str, Record]) -> None:
    gains = []
    for cell in sorted(before.keys() & after.keys()):
        old, new = before[cell], after[cell]
        gains.append(new["score"] - old["score"])
        ratio = new["fit_seconds"] / old["fit_seconds"]
        print(
            f"{cell:28}{old['score']:7.2f}{new['score']:7.2f}{gains[-1]:+7.2f}{ratio:6.2f} x time"
        )
    error = np.std(gains) / np.sqrt(len(gains))
    print(f"Mean gain over {len(gains)} cells: {np.mean(gains):+.2f} ± {error:.2f} points")


def cells(run: Run) -> None:
    for cell, fit, splits in _jobs(run):
        if run.wants(cell):
            run.record(cell, {}, [timed(partial(in_fresh_process, measure, fit, splits()))])
    if run.args.against and run.names is None:
        _compare(_recorded(run.args.against), _recorded(run.results))


_AGAINST = {"type": Path, "metavar": "FOLDER", "help": "the --output of an earlier run"}
main = Experiment("validation", __doc__, cells, options={"against": _AGAINST})

if __name__ == "__main__":
    main()
