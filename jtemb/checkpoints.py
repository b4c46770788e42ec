"""Keeping a fit's state in a file after each epoch, so that a killed run can go on."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jtemb.devices import to_host
from jtemb.embedding.trainer import Hooks, TrainState
from jtemb.files import atomic_write


def with_checkpoint(hooks: Hooks, path: Path) -> Hooks:
    """Hooks that resume from `path` if it exists, and write it after each epoch.

    The path must be particular to the data and the settings. With several hosts the first
    writes it, and all must be able to read it.
    """

    def resume(fresh: TrainState) -> TrainState:
        if not path.exists():
            return fresh
        with np.load(path) as stored:
            leaves = [stored[name] for name in stored.files]
        state: TrainState = jax.tree.unflatten(jax.tree.structure(fresh), leaves)
        return state

    def save(state: TrainState) -> None:
        leaves = jax.tree.leaves(to_host(state))
        if jax.process_index() == 0:
            with atomic_write(path) as stream:
                np.savez(stream, *leaves)
        hooks.on_epoch(state)

    return replace(hooks, resume=resume, on_epoch=save)
