"""Pretraining RBMs on any number of rows."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import jax
from jax import Array

from jtemb.core.maps.mlp import Dense
from jtemb.core.maps.rbm import BATCH_SIZE, RBM, Units, hidden_means, rbm_method
from jtemb.run import devices, store
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks, Progress, silent
from jtemb.run.checkpoints import digest
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule
from jtemb.run.training import Diverged, Job, Start, train

_MOST_KEPT_NUMBERS = 2**27

_hidden_means = jax.jit(hidden_means)


def train_rbm(
    key: Array,
    rows: Rows,
    stack: Sequence[RBM],
    n_hidden: int,
    units: Units,
    n_epochs: int,
    *,
    progress: Progress = silent,
) -> RBM:
    """Train one more RBM on what `stack` makes of the rows."""
    if not (stack or units.gaussian_visible or rows.in_unit_range()):
        raise ValueError("Binary units need inputs in [0, 1]. Rescale, or use Gaussian inputs.")
    below, name = [lower.up for lower in stack], f"RBM {len(stack) + 1}"
    examples = _hidden_means(below, rows.examples())
    if stack and len(rows) * examples.shape[1] <= _MOST_KEPT_NUMBERS:
        rows, below = Rows.of(rows.map(partial(_hidden_means, devices.copy_to_all(below)))), []
    data, schedule = Labeled(rows), Schedule("adam", BATCH_SIZE, max_epochs=n_epochs)
    method = rbm_method(below, n_hidden, units, schedule.sampler(data))

    advice = f"{name} diverged. Standardise the inputs, or start without pretraining."
    try:
        job = Job(key, method, data, schedule, Start(examples), hooks=Hooks(progress), stage=name)
        (end,) = train([job])
    except Diverged as error:
        raise Diverged(advice) from error
    if any(epoch.n_refused for epoch in end.history):
        raise Diverged(advice)
    rbm: RBM = end.weights
    return rbm


def kept_rbm(
    folder: str,
    key: Array,
    rows: Rows,
    stack: Sequence[RBM],
    *settings: Any,
    progress: Progress = silent,
) -> RBM:
    """`train_rbm`, unless `folder` holds the result for these rows, this key and these layers."""
    below = Labeled(rows, list(stack))
    path = Path(folder, f"rbm-{digest(repr(settings), key, below, rows)}.npz")
    if (rbm := store.read(path, (RBM, Dense))) is None:
        store.write(path, rbm := train_rbm(key, rows, stack, *settings, progress=progress))
    return cast(RBM, rbm)
