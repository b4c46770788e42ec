"""The strongest principal directions of rows, and the preconditioner that evens them out."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from jtemb.core.numerics import AnyArray, as_floats, matmul

# Directions with less than this share of the mean variance are ruled by the penalty, not the data.
_WEAK_SHARE = 0.1


class Preconditioner(NamedTuple):
    """V -> V P, where P shrinks each of the orthonormal `directions` by its share in `shrink`."""

    directions: AnyArray
    shrink: AnyArray

    def apply(self, variables: AnyArray) -> Array:
        along = matmul(variables, self.directions.T)
        return jnp.asarray(variables) - matmul(along * self.shrink, self.directions)

    def inverse(self) -> "Preconditioner":
        return self._replace(shrink=self.shrink / (self.shrink - 1))


@partial(jax.jit, static_argnames="rank")
def principal_directions(key: Array, x: Array, rank: int) -> tuple[Array, Array]:
    """Orthonormal directions of centred rows, strongest first, and the rows' energy along each.

    A randomised range finder, which is sure only of the stronger half of what it returns.
    """
    mixtures = matmul(jax.random.normal(key, (min(rank, *x.shape), len(x)), x.dtype), x)
    basis = jnp.linalg.qr(matmul(x, mixtures.T))[0]
    directions, lengths, _ = jnp.linalg.svd(matmul(basis.T, x).T, full_matrices=False)
    return directions.T, lengths**2


@partial(jax.jit, static_argnames="rank")
def fit_preconditioner(
    key: PRNGKeyArray, x: Float[AnyArray, "n p"], rank: int = 384
) -> Preconditioner:
    """Scale the `rank` strongest principal directions of centred rows down to the weakest's size.

    Direction i is multiplied by sqrt((e_rank + floor) / (e_i + floor)), where e is its energy and
    the floor is a tenth of the mean energy. A sample will do: an error costs only speed.

    >>> x = jnp.array([[30.0, 0.0], [0.0, 10.0]])
    >>> print(jnp.diag(core.fit_preconditioner(jax.random.key(0), x).apply(x)).round())
    [12. 10.]
    """
    x = as_floats(x)
    directions, energy = principal_directions(key, x, rank)
    floor = _WEAK_SHARE * jnp.sum(x * x) / x.shape[1] + jnp.finfo(x.dtype).tiny
    return Preconditioner(directions, 1 - jnp.sqrt((energy[-1] + floor) / (energy + floor)))
