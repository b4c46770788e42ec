"""Stacked restricted Boltzmann machines, as a start for the deep map."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from jtemb.core import train
from jtemb.core.batches import Batch, Sampler, shuffle
from jtemb.core.hardware import products_in
from jtemb.core.loss import Params
from jtemb.core.maps.base import Map, built_in
from jtemb.core.maps.mlp import Dense, forward
from jtemb.core.numerics import AnyArray, Number, as_floats, example_rows, matmul
from jtemb.core.pytrees import pytree, static
from jtemb.core.solvers.stochastic import Stochastic

BATCH_SIZE = 100
_WEIGHT_DECAY = 2e-4
_SLOW_MOMENTUM_EPOCHS = 5
_LEAST_SPREAD = 0.1


class Units(NamedTuple):
    """Whether each side is Gaussian with unit variance; if not, it is binary."""

    gaussian_visible: bool
    gaussian_hidden: bool


class RBM(NamedTuple):
    up: Dense
    visible_bias: AnyArray

    @property
    def down(self) -> Dense:
        return Dense(self.up.weights.T, self.visible_bias)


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
    """A loss whose gradient is contrastive divergence's update."""
    return jnp.mean(free_energy(rbm, visible, units) - free_energy(rbm, dreamed, units), where=mask)


def hidden_means(below: Sequence[Dense], x: AnyArray) -> Array:
    x = as_floats(x).reshape(len(x), -1)
    with products_in("highest"):
        for layer in below:
            x = jax.nn.sigmoid(layer(x))
    return x


@pytree
class _Divergence:
    below: list[Dense]
    units: Units = static()

    def __call__(self, batch: Batch, params: Params, key: Array | None) -> Array:
        assert key is not None
        rbm, visible = params.weights, hidden_means(self.below, batch.x)
        with products_in("highest"):
            dreamed = jax.lax.stop_gradient(reconstruct(key, rbm, visible, self.units))
            return contrastive_loss(rbm, visible, dreamed, batch.mask, self.units)


def _with_momentum(rate: Number, n_slow_steps: Number) -> optax.GradientTransformation:
    def momentum(count: Any) -> Array:
        return jnp.where(count < n_slow_steps, 0.5, 0.9)

    return optax.inject_hyperparams(optax.sgd)(rate, momentum)


def _init(n_hidden: int, units: Units, key: Array, visible: Array) -> RBM:
    n_visible, dtype = visible.shape[1], visible.dtype
    spread = min(0.1, n_visible**-0.5) if units.gaussian_visible else 0.1
    weights = spread * jax.random.normal(key, (n_visible, n_hidden), dtype)
    return RBM(Dense(weights, jnp.zeros(n_hidden, dtype)), jnp.zeros(n_visible, dtype))


def rbm_method(below: list[Dense], n_hidden: int, units: Units, sampler: Sampler) -> train.Method:
    """One-step contrastive divergence on what the layers `below` make of the rows.

    Give its `init` the example rows' `hidden_means`.
    """
    # The loss reads the weights themselves, so the map's points are never computed.
    map_ = Map(partial(_init, n_hidden, units), lambda rbm, x: x)
    map_ = built_in(map_, "rbm", n_hidden=n_hidden, units=units)
    rate, n_slow_steps = 0.001 if any(units) else 0.1, _SLOW_MOMENTUM_EPOCHS * sampler.n_batches
    solver = Stochastic(rate, n_slow_steps, _with_momentum)
    return train.Method(map_, sampler, _Divergence(below, units), solver, _WEIGHT_DECAY / 2)


def _train_rbm(
    key: Array, x: Any, stack: Sequence[RBM], n_hidden: int, units: Units, n_epochs: int
) -> RBM:
    visible = hidden_means([lower.up for lower in stack], x)
    method = rbm_method([], n_hidden, units, shuffle(len(x), BATCH_SIZE))
    data = Batch(visible, None, jnp.ones(len(x), bool))
    rbm: RBM = train.fit_method(key, method, data, n_epochs=n_epochs).params
    return rbm


def pretrain(
    key: Array,
    x: Any,
    widths: Sequence[int],
    *,
    gaussian_inputs: bool,
    n_epochs: int = 50,
    train_one: Callable[..., RBM] = _train_rbm,
) -> list[RBM]:
    """An RBM of each width on the one below. `train_one` may stream the rows, or cache."""
    stack: list[RBM] = []
    for depth, width in enumerate(widths):
        units = Units(gaussian_inputs and depth == 0, depth == len(widths) - 1)
        stack.append(train_one(jax.random.fold_in(key, depth), x, stack, width, units, n_epochs))
    return stack


@jax.jit
def unrolled(stack: Sequence[RBM], examples: AnyArray) -> tuple[list[Dense], list[Dense]]:
    """The RBMs as layers going up, and as layers coming down again."""
    *lower, top = stack
    # RBMs that saw few rows put all points at one place, where the objective is flat.
    spread = forward([rbm.up for rbm in stack], examples, "logistic").std(axis=0).mean()
    gain = jnp.where(spread > 0, jnp.maximum(1, _LEAST_SPREAD / spread), 1)
    up = [*(rbm.up for rbm in lower), Dense(top.up.weights * gain, top.up.bias * gain)]
    down = [Dense(top.down.weights / gain, top.down.bias), *(rbm.down for rbm in lower[::-1])]
    return up, down


def rbm_start(
    key: PRNGKeyArray,
    x: Float[AnyArray, "n p"],
    hidden_layers: Sequence[int],
    d: int,
    *,
    gaussian_inputs: bool = False,
    n_epochs: int = 50,
) -> list[Dense]:
    """The `params` of `mlp(hidden_layers, d, activation="logistic")`, from a stack of RBMs.

    Each RBM descends F(v) - F(v'), where F is its free energy and v' is v rebuilt from one sample
    of the hidden units. The top one's are linear. `x` must lie in [0, 1] or, with
    `gaussian_inputs`, be standardised.

    >>> start = core.rbm_start(jax.random.key(0), jnp.eye(6), (), 2, n_epochs=1)
    >>> start[0].weights.shape
    (6, 2)
    """
    widths = [*hidden_layers, d]
    stack = pretrain(key, x, widths, gaussian_inputs=gaussian_inputs, n_epochs=n_epochs)
    layers: list[Dense] = unrolled(stack, x[example_rows(len(x))])[0]
    return layers
