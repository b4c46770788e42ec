"""Binary codes for semantic hashing, from an autoencoder with one hidden layer."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb import memory
from jtemb.checks import check_count, check_number
from jtemb.embedding.batches import Labeled
from jtemb.embedding.deep import adam_schedule
from jtemb.embedding.linear import project
from jtemb.embedding.loss import Batch, Params
from jtemb.embedding.network import DeepMap, Layer, random_layers
from jtemb.embedding.trainer import Hooks, train
from jtemb.embedding.unlabeled import reconstruction_error
from jtemb.embedding.variables import strongest_directions
from jtemb.numerics import working_dtype
from jtemb.rows import Rows

MOST_DIRECTIONS = 256


@dataclass(frozen=True)
class HashLoss:
    """The squared error of a linear decoder that reads the bits, as -1 and 1, through noise.

    Noise makes bits back each other up, so that they describe the strong directions finely and
    near rows get near codes. The gradient passes through a bit as through a tanh.
    """

    noise: float = 2.0

    def __post_init__(self) -> None:
        check_number("noise", self.noise, positive=False)

    def __call__(
        self, params: Params, map_: DeepMap, batch: Batch, key: Array | None = None
    ) -> Array:
        soft = jnp.tanh(map_.embed(params.weights, batch.x, None))
        bits = soft + lax.stop_gradient(jnp.sign(soft) - soft)
        if key is not None:
            bits += self.noise * jax.random.normal(key, bits.shape, bits.dtype)
        decoded = map_.decode(params.weights, bits)
        return reconstruction_error(decoded, batch.x, batch.mask, gaussian=True)


def fit_hash(
    key: Array, rows: Rows, n_bits: int, loss: HashLoss = HashLoss(), hooks: Hooks = Hooks()
) -> Layer:
    """The encoder of centred rows: a bit is set where its output is positive.

    The autoencoder works in the strongest principal directions, which the result folds in.
    """
    check_count("n_bits", n_bits)
    # A bit has a drive for each row, a weight for each column, and Adam's state in two layers.
    per_bit = 4.0 * (len(rows) + rows.width) + 48 * MOST_DIRECTIONS
    memory.require(per_bit * n_bits, memory.device_bytes(), "This code", "n_bits")
    direction_key, start_key, train_key = jax.random.split(key, 3)
    directions = strongest_directions(direction_key, rows, MOST_DIRECTIONS)
    points = project(rows, directions)
    spread = np.sqrt(np.mean(np.square(points, dtype=float))).item()
    data = Labeled.blank(Rows.of(points / spread))
    encoder, decoder = random_layers(start_key, [len(directions), n_bits, len(directions)])
    zero = np.zeros((), working_dtype())
    start = Params([encoder, decoder._replace(weights=0 * decoder.weights)], zero)
    map_ = DeepMap(zero, "logistic", depth=1)
    end = train(train_key, map_, start, data, loss, adam_schedule(len(rows)), hooks=hooks)
    weights, bias = end.weights[0]
    return Layer(directions.T @ weights / spread, bias)


def hash_rows(rows: Rows, encoder: Layer) -> np.ndarray:
    """(n, bits / 8) bytes, with the first bit in the lowest place, as faiss packs them."""
    drive = project(rows, np.asarray(encoder.weights).T) + np.asarray(encoder.bias)
    return np.packbits(drive > 0, axis=1, bitorder="little")
