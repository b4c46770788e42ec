"""Binary codes for semantic hashing, from an autoencoder with one hidden layer."""

import numpy as np
from jax import Array

from jtemb.core.checks import check_count, check_number
from jtemb.core.maps.mlp import Dense, mlp, random_layers
from jtemb.core.train import Method
from jtemb.core.unlabeled import HashLoss
from jtemb.run import memory
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.rows import Rows
from jtemb.run.schedules import adam_schedule
from jtemb.run.splits import split_key
from jtemb.run.training import train
from jtemb.run.variables import project, strongest_directions

MOST_DIRECTIONS = 256


def fit_hash(key: Array, rows: Rows, n_bits: int, noise: float, hooks: Hooks = Hooks()) -> Dense:
    """The encoder of centred rows: a bit is set where its output is positive.

    The autoencoder works in the strongest principal directions, which the result folds in.
    """
    check_count("n_bits", n_bits)
    check_number("noise", noise, positive=False)
    # A bit has a drive for each row, a weight for each column, and Adam's state in two layers.
    per_bit = 4.0 * (len(rows) + rows.width) + 48 * MOST_DIRECTIONS
    memory.require(per_bit * n_bits, memory.device_bytes(), "This code", "n_bits")
    direction_key, start_key, train_key = split_key(key, 3)
    directions = strongest_directions(direction_key, rows, MOST_DIRECTIONS)
    points = project(rows, directions)
    spread = np.sqrt(np.mean(np.square(points, dtype=float))).item()
    data, schedule = Labeled(Rows.of(points / spread)), adam_schedule(len(rows))
    widths, sampler = (len(directions), int(n_bits), len(directions)), schedule.sampler(data)
    encoder, decoder = random_layers(start_key, widths, silent=True)
    solver = schedule.core_solver(sampler)
    method = Method(mlp((), n_bits), sampler, HashLoss(float(noise)), solver, beta=0.0)
    end = train(train_key, method, data, schedule, hooks=hooks, params=[encoder], head=[decoder])
    ((weights, bias),) = end.weights
    return Dense(directions.T @ weights / spread, bias)


def hash_rows(rows: Rows, encoder: Dense) -> np.ndarray:
    """(n, bits / 8) bytes, with the first bit in the lowest place, as faiss packs them."""
    drive = project(rows, np.asarray(encoder.weights).T) + np.asarray(encoder.bias)
    return np.packbits(drive > 0, axis=1, bitorder="little")
