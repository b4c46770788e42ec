import jax
import numpy as np
import pytest

from experiments.benchmarks.minibatch import dense_loss
from experiments.benchmarks.stages import plain_encode
from jtemb.embedding.loss import Params
from jtemb.features.encoding import Encoding
from jtemb.features.pipeline import DictionarySettings, encode_images, fit_codebook
from tests import plain


@pytest.mark.parametrize("objective", ["mcml", "cmm"])
def test_the_dense_baseline_is_the_same_loss(blobs, rng, objective):
    (x, y), weights = blobs, rng.normal(size=(2, 6)) / 10
    value = jax.jit(dense_loss, static_argnums=3)(Params(weights, np.log(3)), x, y, objective)
    expected = plain.objective(objective, x @ weights.T, y, 3, "joint") + 0.01 * np.sum(weights**2)
    assert value == pytest.approx(expected, rel=1e-4)


def test_the_plain_encoder_gives_the_same_codes(rng):
    images, encoding = rng.random((2, 8, 8, 3), np.float32), Encoding(4)
    book = fit_codebook(
        jax.random.key(0), [images], (0, 1), DictionarySettings(16, "random", 99), encoding
    )
    np.testing.assert_allclose(
        plain_encode(images, book, encoding), encode_images(images, book, encoding), atol=1e-4
    )
