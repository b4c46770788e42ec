"""The "conv" preset on a data set: its accuracy in 50 and in 2 dimensions, and what that cost."""

import os
import time
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline

import jtemb
from experiments.harness.cache import hash_arrays
from experiments.harness.cells import percent
from experiments.harness.presets import sized_preset
from experiments.harness.run import Record, Run
from experiments.harness.splits import stratified
from experiments.stl10 import folds
from jtemb import core
from jtemb.data import Dataset

_N_FOLDS = 3


class Cell(NamedTuple):
    """`labels` is how many are used: a count, "folds", or None for all."""

    data: str
    labels: int | str | None = None
    symmetry: str = "mirror"
    epochs: int | str = "auto"


CELLS = {
    "cifar10": Cell("cifar10"),
    "mnist": Cell("mnist", symmetry="none"),
    "stl10": Cell("stl10"),
    "stl10-folds": Cell("stl10", "folds"),
    "cifar10-500": Cell("cifar10", 500),
    "cifar10-1-epoch": Cell("cifar10", epochs=1),
}


def _row_sets(run: Run, cell: Cell, data: Dataset) -> list[np.ndarray]:
    n = len(data.train_labels)
    if cell.labels == "folds":
        return folds(run, data)[:_N_FOLDS]
    return [stratified(data.train_labels, min(1, int(cell.labels or n) / n), 0)]


def _model(run: Run, cell: Cell, seed: int) -> Pipeline:
    model = sized_preset(run, "conv", cell.symmetry).set_params(neighbors__random_state=seed)
    model["embedding"].set_params(checkpoint_dir=run.cache.checkpoints, random_state=seed)
    if run.args.preset == "full":
        model["embedding"].set_params(max_epochs=cell.epochs)
    return model


def training_petaflop(embedding: Any, n_images: int) -> float:
    """Three times XLA's count for one view of an image, with plain convolutions."""
    plain = core.conv(embedding.n_components_, precision="bfloat16")
    image = np.zeros((1, *embedding.item_shape_), np.float32)
    cost: Any = jax.jit(plain.apply).lower(embedding.params_, image).cost_analysis()
    return float(3 * cost["flops"] * n_images * len(embedding.history_) / 1e15)


def _measure(run: Run, cell: Cell, data: Dataset, rows: np.ndarray, seed: int) -> Record:
    labels, started = data.train_labels[rows], time.process_time()
    model = _model(run, cell, seed).fit(data.train_images[rows], labels)
    fit_seconds = time.process_time() - started
    points, neighbors = model[:-1].transform(data.test_images), model["neighbors"]
    flat = make_pipeline(
        jtemb.TEmbedding(
            2, hidden_layers=(64, 64), learning_rate=1e-3, learn_alpha=False, random_state=seed
        ),
        jtemb.NeighborClassifier(random_state=seed),
    ).fit(model[:-1].transform(data.train_images[rows]), labels)
    return {
        "accuracy": percent(neighbors.score(points, data.test_labels)),
        "accuracy_2d": percent(flat.score(points, data.test_labels)),
        "k": neighbors.n_neighbors_,
        "labels": len(rows),
        "fit_cpu_seconds": round(fit_seconds, 1),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None,
        "losses": [round(epoch["loss"], 4) for epoch in model["embedding"].history_],
        "petaflop": round(training_petaflop(model["embedding"], len(rows)), 4),
    }


def run_cells(run: Run) -> None:
    for name in filter(run.wants, CELLS):
        cell = CELLS[name]
        data, runs = run.dataset(cell.data), []
        settings = {**cell._asdict(), "preset": "conv", "size": run.args.preset}
        for seed, rows in enumerate(_row_sets(run, cell, data)):
            source = hash_arrays(data.train_images, data.train_labels, data.test_images, rows)
            measure = partial(_measure, run, cell, data, rows, seed)
            runs.append(run.measured({**settings, "source": source, "seed": seed}, measure))
        run.record(name, settings, runs)
