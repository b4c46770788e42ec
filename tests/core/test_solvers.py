from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jtemb.core.solvers.minimize import minimize

START = np.array([-1.2, 1.0], np.float32)
each_method = pytest.mark.parametrize("method", ["lbfgs", "cg"])


@cache
def solver(method):
    """Minimises `scale` times Rosenbrock's function, which is NaN to the right of `wall`."""

    def solve(start, scale=1.0, wall=np.inf, n_iterations=200):
        def loss(p, _):
            value = (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2
            return scale * jnp.where(p[0] > wall, jnp.nan, value)

        return minimize(loss, start, method=method, n_iterations=n_iterations)

    compiled = jax.jit(solve)
    return lambda start, scale=1.0, wall=np.inf, n=200: compiled(start, scale, wall, n)


@each_method
@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
def test_the_minimum_is_found_at_any_scale(method, scale):
    end = solver(method)(START, scale)
    np.testing.assert_allclose(end.params, 1, atol=2e-2)
    assert not end.refused


@each_method
def test_no_step_goes_uphill_or_into_nan(method):
    losses = [solver(method)(START, wall=0.0, n=n).loss for n in range(30)]
    assert np.isfinite(losses).all() and (np.diff(losses) <= 0).all() and losses[-1] < 2


@each_method
@pytest.mark.parametrize(("start", "wall"), [(START, -5.0), (np.ones(2, np.float32), np.inf)])
def test_a_run_that_cannot_descend_is_refused(method, start, wall):
    end = solver(method)(start, wall=wall)
    assert end.refused
    np.testing.assert_array_equal(end.params, start)
