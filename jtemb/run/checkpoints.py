"""Keeping a fit's state in a file after each epoch, so that a killed run can go on."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from jtemb.core import train
from jtemb.core.batches import Batch
from jtemb.run import store
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.rows import Rows


def fingerprint(function: Callable[..., Any], *examples: Any) -> str:
    """A name for what a JAX function computes, the same in every process.

    It is a hash of the traced program, which holds whatever the function read: its closure, its
    object's attributes and its globals. The function's own name tells none of that.
    """
    # A new function is traced afresh, where JAX would reuse its trace of a known one.
    program = jax.jit(lambda *arguments: function(*arguments)).lower(*examples).as_text()
    return hashlib.sha256(program.encode()).hexdigest()[:16]


def method_fingerprint(method: train.Method, data: Labeled, rows: Rows) -> str:
    """Of a start and one step, which between them run a user's objective, map and solver."""
    few, n_classes = np.arange(8), train.count_classes(data.labels)
    y = data.subset(few % len(data)).labels if len(data) else few

    def first_step(key: Array, batch: Batch) -> Any:
        return train.step(key, method, train.init(key, method, batch.x, n_classes=n_classes), batch)

    return fingerprint(
        first_step, jax.random.key(0), Batch(rows.read(few % len(rows)), y, few >= 0)
    )


def digest(settings: str, key: Array, data: Labeled, rows: Rows) -> str:
    """A name for these settings, this seed, and these labels of these rows."""
    total = hashlib.sha256(settings.encode())
    for array in (jax.random.key_data(key), data.rows.index, *jax.tree.leaves(data.labels)):
        total.update(np.asarray(array).tobytes())
    for _, block in rows.blocks():
        total.update(block.tobytes())
    return total.hexdigest()[:16]


def with_checkpoint(hooks: Hooks, path: Path) -> Hooks:
    """Hooks that resume from `path` if it is whole, and write it after each epoch.

    The path must be particular to the data and the settings. With several hosts the first
    writes it, and all must be able to read it.
    """

    def resume(fresh: Any) -> Any:
        leaves = store.read(path)
        return fresh if leaves is None else jax.tree.unflatten(jax.tree.structure(fresh), leaves)

    def save(state: Any) -> None:
        store.write(path, jax.tree.leaves(state))
        hooks.on_epoch(state)

    return replace(hooks, resume=resume, on_epoch=save)
