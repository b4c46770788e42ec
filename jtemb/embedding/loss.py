"""The loss of a map on one minibatch: an objective over the embedded rows, plus a penalty."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb import devices
from jtemb.checks import check_choice
from jtemb.embedding.kernels import KERNELS
from jtemb.objectives import NORMALIZATIONS, Objective, mcml

# Beyond these, a learned alpha changes nothing but would overflow.
_LOG_ALPHA_RANGE = (-7.0, 16.0)


class Map(Protocol):
    """A pytree of a map's constants. What is trained comes in as `weights`."""

    def embed(self, weights: Any, x: Array, key: Array | None) -> Array:
        """Map (n, p) rows to (n, d). `key` is given only where noise may be added."""

    def penalty(self, weights: Any) -> Array: ...


class Params(NamedTuple):
    weights: Any
    log_alpha: Array | np.ndarray

    @property
    def alpha(self) -> Array:
        return jnp.exp(jnp.clip(self.log_alpha, *_LOG_ALPHA_RANGE))


class Batch(NamedTuple):
    """Padded rows. Pairs form within each row of `groups`, or over all rows if it is None.

    `unlabeled` holds further rows, for the terms that need no labels.
    """

    x: Array
    y: Array
    mask: Array
    groups: Array | None = None
    unlabeled: "Batch | None" = None


class Loss(Protocol):
    """A hashable function of the trained values. `key` is given only where noise may be added."""

    def __call__(
        self, params: Params, map_: Any, batch: Batch, key: Array | None = None
    ) -> Array: ...


@dataclass(frozen=True)
class PairLoss:
    """Which objective and kernel to use. `normalization=None` is the objective's own default."""

    objective: Objective = mcml
    kernel: str = "t"
    normalization: str | None = None
    learn_alpha: bool = True

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, KERNELS)
        check_choice("normalization", self.normalization, (None, *NORMALIZATIONS))

    def of_points(self, z: Array, y: Array, mask: Array, alpha: Array) -> Array:
        alpha = alpha if self.learn_alpha else lax.stop_gradient(alpha)
        options = {} if self.normalization is None else {"normalization": self.normalization}
        return self.objective(z, y, alpha if self.kernel == "t" else None, mask=mask, **options)

    def __call__(self, params: Params, map_: Map, batch: Batch, key: Array | None = None) -> Array:
        z = map_.embed(params.weights, batch.x, key)
        if batch.groups is None:
            value = self.of_points(z, batch.y, batch.mask, params.alpha)
        else:
            value = lax.map(
                lambda rows: self.of_points(rows[0], rows[1], rows[2], params.alpha),
                jax.tree.map(lambda rows: rows[batch.groups], (z, batch.y, batch.mask)),
                batch_size=None if devices.on_cpu() else len(batch.groups),
            ).mean()
        return value + map_.penalty(params.weights)
