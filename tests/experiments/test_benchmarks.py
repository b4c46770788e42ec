import jax
import numpy as np
import pytest

from experiments.benchmarks.minibatch import dense_loss
from experiments.benchmarks.stages import plain_encode
from jtemb.core.loss import Params
from jtemb.core.patches.layer import paper_layer
from jtemb.run.patches import encode_stack, fit_stack
from tests import plain


@pytest.mark.parametrize("objective", ["mcml", "cmm"])
def test_the_dense_baseline_is_the_same_loss(blobs, rng, objective):
    (x, y), weights = blobs, rng.normal(size=(2, 6)) / 10
    value = jax.jit(dense_loss, static_argnums=3)(Params(weights, np.log(3)), x, y, objective)
    expected = plain.objective(objective, x @ weights.T, y, 3, "joint") + 0.01 * np.sum(weights**2)
    assert value == pytest.approx(expected, rel=1e-4)


def test_the_plain_encoder_gives_the_same_codes(rng):
    images, recipe = rng.random((2, 8, 8, 3), np.float32), (paper_layer(16, 4, n_patches=99),)
    stack = fit_stack(jax.random.key(0), [images], (0, 1), recipe)
    expected = encode_stack(images, stack)
    np.testing.assert_allclose(plain_encode(images, stack.layers[0]), expected, atol=1e-4)
