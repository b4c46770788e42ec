"""Stacked restricted Boltzmann machines, trained by one-step contrastive divergence."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jtemb import devices
from jtemb.callbacks import Progress, silent
from jtemb.embedding.batches import Batcher, Labeled
from jtemb.embedding.loss import Batch
from jtemb.embedding.network import Layer
from jtemb.numerics import host_generator, matmul, pad_rows, round_up, working_dtype
from jtemb.rows import Rows

_BATCH_SIZE = 100
_ROWS_AT_ONCE = 10_000
_MOST_KEPT_NUMBERS = 2**27
_WEIGHT_DECAY = 2e-4
_SLOW_MOMENTUM_EPOCHS = 5


class Units(NamedTuple):
    """Whether each side is Gaussian with unit variance; if not, it is binary."""

    gaussian_visible: bool
    gaussian_hidden: bool

    @property
    def rate(self) -> float:
        return 0.001 if any(self) else 0.1


class RBM(NamedTuple):
    up: Layer
    visible_bias: Array | np.ndarray

    @property
    def down(self) -> Layer:
        return Layer(self.up.weights.T, self.visible_bias)


def free_energy(rbm: RBM, visible: Array, units: Units) -> Array:
    """Minus the log of each row's unnormalised probability, with the hidden units summed out."""
    drive = rbm.up(visible)
    hidden = drive**2 / 2 if units.gaussian_hidden else jax.nn.softplus(drive)
    if units.gaussian_visible:
        return jnp.sum((visible - rbm.visible_bias) ** 2, axis=1) / 2 - hidden.sum(axis=1)
    return -matmul(visible, rbm.visible_bias) - hidden.sum(axis=1)


def reconstruct(key: Array, rbm: RBM, visible: Array, units: Units) -> Array:
    """The mean of the visible units, given one sample of the hidden ones."""
    drive = rbm.up(visible)
    if units.gaussian_hidden:
        hidden = drive + jax.random.normal(key, drive.shape, drive.dtype)
    else:
        hidden = jax.random.bernoulli(key, jax.nn.sigmoid(drive)).astype(drive.dtype)
    return rbm.down(hidden) if units.gaussian_visible else jax.nn.sigmoid(rbm.down(hidden))


def contrastive_loss(rbm: RBM, visible: Array, dreamed: Array, mask: Array, units: Units) -> Array:
    """A loss whose gradient is contrastive divergence's update, with weight decay."""
    gap = free_energy(rbm, visible, units) - free_energy(rbm, dreamed, units)
    return jnp.where(mask, gap, 0).mean() + _WEIGHT_DECAY / 2 * jnp.sum(rbm.up.weights**2)


@jax.jit
def _hidden_means(below: list[Layer], x: Array) -> Array:
    for layer in below:
        x = jax.nn.sigmoid(layer(x))
    return x


@partial(jax.jit, static_argnames="units")
def _sweep(
    key: Array, state: Any, below: list[Layer], batch: Batch, momentum: float, *, units: Units
) -> Any:
    """One update for every 100 rows of `batch`, in a random order."""
    order_key, noise_key = jax.random.split(key)
    visible = _hidden_means(below, batch.x)
    n_rows = round_up(len(visible), _BATCH_SIZE)
    visible, mask = pad_rows(visible, n_rows), pad_rows(batch.mask, n_rows)
    optimizer = optax.sgd(units.rate, momentum)

    def update(state: Any, step: tuple[Array, Array]) -> tuple[Any, None]:
        (rbm, velocity), (rows, step_key) = state, step
        dreamed = reconstruct(step_key, rbm, visible[rows], units)
        gradient = jax.grad(contrastive_loss)(rbm, visible[rows], dreamed, mask[rows], units)
        change, velocity = optimizer.update(gradient, velocity)
        return (optax.apply_updates(rbm, change), velocity), None

    order = jax.random.permutation(order_key, n_rows).reshape(-1, _BATCH_SIZE)
    return lax.scan(update, state, (order, jax.random.split(noise_key, len(order))))[0]


def train_rbm(
    key: Array,
    rows: Rows,
    stack: Sequence[RBM],
    n_hidden: int,
    units: Units,
    n_epochs: int,
    progress: Progress = silent,
) -> RBM:
    """Train one more RBM on what `stack` makes of the rows."""
    if not (stack or units.gaussian_visible or rows.in_unit_range()):
        raise ValueError("Binary units need inputs in [0, 1]. Rescale, or use Gaussian inputs.")
    mesh, dtype = devices.row_mesh(), working_dtype()
    n_visible = len(stack[-1].up.bias) if stack else rows.width
    below = devices.copy_to_all([lower.up for lower in stack], mesh)
    if stack and len(rows) * n_visible <= _MOST_KEPT_NUMBERS:
        rows, below = Rows.of(rows.map(partial(_hidden_means, below), n_visible)), []
    at_once = min(_ROWS_AT_ONCE, max(_BATCH_SIZE, 2**25 // rows.width))
    batcher = Batcher(Labeled.blank(rows), at_once)
    key, start_key = jax.random.split(key)
    spread = min(0.1, n_visible**-0.5) if units.gaussian_visible else 0.1
    weights = spread * host_generator(start_key).standard_normal((n_visible, n_hidden), dtype)
    rbm = RBM(Layer(weights, np.zeros(n_hidden, dtype)), np.zeros(n_visible, dtype))
    state = devices.copy_to_all((rbm, optax.sgd(units.rate, 0.5).init(rbm)), mesh)
    for epoch in range(n_epochs):
        epoch_key = jax.random.fold_in(key, epoch)
        momentum = 0.5 if epoch < _SLOW_MOMENTUM_EPOCHS else 0.9
        for number, batch in enumerate(batcher.epoch(epoch_key)):
            sweep_key = jax.random.fold_in(epoch_key, number)
            state = jax.block_until_ready(
                _sweep(sweep_key, state, below, batch, momentum, units=units)
            )
        progress(f"RBM {len(stack) + 1}", epoch + 1, n_epochs)
    rbm = devices.to_host(state[0])
    if not np.isfinite(rbm.up.weights).all():
        raise ValueError(
            f"RBM {len(stack) + 1} diverged. Standardise the inputs, or start without pretraining."
        )
    return rbm


def pretrain(
    key: Array,
    rows: Rows,
    widths: Sequence[int],
    *,
    gaussian_inputs: bool,
    n_epochs: int = 50,
    progress: Progress = silent,
    train_one: Callable[..., RBM] = train_rbm,
) -> list[RBM]:
    """Train an RBM of each width on the one below. The top one's hidden units are linear.

    Inputs must lie in [0, 1] or, with `gaussian_inputs`, be standardised. `train_one` may wrap
    `train_rbm`, to cache it.
    """
    stack: list[RBM] = []
    for depth, width in enumerate(widths):
        units = Units(gaussian_inputs and depth == 0, depth == len(widths) - 1)
        layer_key = jax.random.fold_in(key, depth)
        stack.append(train_one(layer_key, rows, stack, width, units, n_epochs, progress))
    return stack
