"""The strongest principal directions of rows, and the preconditioner that evens them out."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray

from jtemb.core.hardware import products_in
from jtemb.core.numerics import AnyArray, as_floats

# Directions with less than this share of the mean variance are ruled by the penalty, not the data.
_WEAK_SHARE = 0.1
RANK = 384


class Preconditioner(NamedTuple):
    """V -> V P, where P shrinks each of the orthonormal `directions` by its share in `shrink`."""

    directions: AnyArray
    shrink: AnyArray

    def apply(self, variables: AnyArray) -> Any:
        with products_in("highest"):
            return variables - (variables @ self.directions.T * self.shrink) @ self.directions

    def inverse(self) -> "Preconditioner":
        return self._replace(shrink=self.shrink / (self.shrink - 1))


def strongest_directions(noise: Any, x: Any) -> tuple[Any, Any]:
    """Orthonormal directions of centred rows, strongest first, and the rows' energy along each.

    A randomised range finder, which is sure only of the stronger half of what it returns. `noise`
    is (directions, rows) normal draws. Both may be NumPy's arrays.
    """
    linalg = x.__array_namespace__().linalg
    with products_in("highest"):
        basis = linalg.qr(x @ (noise @ x).T)[0]
        directions, lengths, _ = linalg.svd((basis.T @ x).T, full_matrices=False)
    return directions.T, lengths**2


def evening_out(directions: Any, energy: Any, x: Any) -> Preconditioner:
    floor = _WEAK_SHARE * (x * x).sum() / x.shape[1] + jnp.finfo(x.dtype).tiny
    return Preconditioner(directions, 1 - ((energy[-1] + floor) / (energy + floor)) ** 0.5)


@partial(jax.jit, static_argnames="rank")
def fit_preconditioner(
    key: PRNGKeyArray, x: Float[AnyArray, "n p"], rank: int = RANK
) -> Preconditioner:
    """Scale the `rank` strongest principal directions of centred rows down to the weakest's size.

    Direction i is multiplied by sqrt((e_rank + floor) / (e_i + floor)), where e is its energy and
    the floor is a tenth of the mean energy. A sample will do: an error costs only speed.

    >>> x = jnp.array([[30.0, 0.0], [0.0, 10.0]])
    >>> print(jnp.diag(core.fit_preconditioner(jax.random.key(0), x).apply(x)).round())
    [12. 10.]
    """
    x = as_floats(x)
    noise = jax.random.normal(key, (min(rank, *x.shape), len(x)), x.dtype)
    return evening_out(*strongest_directions(noise, x), x)
