"""The tiled objectives against the papers' equations, in value and in the whole gradient."""

import jax
import numpy as np
import pytest

from jtemb import core
from jtemb.core import equations
from tests import plain


@pytest.mark.parametrize("alpha", [3.0, None])
@pytest.mark.parametrize(("normalization", "axis"), [("joint", None), ("row", 1)])
@pytest.mark.parametrize("name", ["mcml", "cmm", "nca"])
def test_the_tiled_form_equals_the_equation(name, normalization, axis, alpha, rng):
    # Three blocks of points, and a class of one.
    z, y = rng.normal(size=(530, 3)), np.append(rng.integers(4, size=529), 4)
    labels = np.eye(5)[y] if name == "cmm" else y

    def written(z, alpha):
        return getattr(equations, name)(z, labels, alpha, axis)

    def tiled(z, alpha):
        return getattr(core, name)(z, y, alpha, normalization=normalization)

    with jax.enable_x64():
        expected, found = (
            jax.jit(jax.value_and_grad(form, (0, 1)))(z, alpha) for form in (written, tiled)
        )
    assert expected[0] == pytest.approx(plain.objective(name, z, y, alpha, normalization))
    for own, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-6, atol=1e-12)


def test_a_round_of_the_dictionary_equals_the_equation(rng):
    key, patches = jax.random.key(0), rng.normal(size=(3000, 9)).astype("f")
    first, second = (core.learn_dictionary(key, patches, 70, n_rounds=n) for n in (1, 2))
    np.testing.assert_allclose(second, equations.omp_round(first, patches), atol=1e-5)
