from functools import partial

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from jtemb.core.patches.layer import Coder, Layer, LayerSettings
from jtemb.core.patches.pooling import gaussian_weights
from jtemb.core.patches.strips import encode_layer, encode_layers
from jtemb.core.patches.whitening import Whitening, partial_whitening, principal_axes

FIRST = LayerSettings(5, 3, 4, Coder(0.1), contrast=True, halves=True)


def plain_layer(image, whitening, atoms):
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), "reflect")
    windows = np.moveaxis(sliding_window_view(padded, (3, 3), axis=(0, 1)), 2, -1)
    patches = windows.reshape(*image.shape[:2], -1)
    patches = patches - patches.mean(axis=-1, keepdims=True)
    patches /= np.sqrt(patches.var(axis=-1, keepdims=True) + 10 / 255**2)
    white = (patches - whitening.mean) @ whitening.matrix
    floor = 0.1 * np.linalg.norm(white, axis=-1, keepdims=True)
    codes = np.maximum(white @ np.vstack([atoms, -atoms]).T - floor, 0)
    down, across = gaussian_weights(image.shape[0], 4), gaussian_weights(image.shape[1], 3)
    return np.sqrt(np.einsum("ih,jw,hwc->ijc", down, across, codes))


@pytest.mark.parametrize("strip_limit", [10**6, 300])
def test_a_layer_equals_its_plain_version_whole_and_in_strips(rng, strip_limit):
    image, atoms = rng.random((11, 5, 2)), rng.normal(size=(5, 7))
    whitening = Whitening(rng.normal(size=18), rng.normal(size=(18, 7)))
    encode = partial(encode_layer, strip_limit=strip_limit, at_once=1)
    (codes,) = jax.jit(encode)(image[None], Layer(FIRST, whitening, atoms))
    np.testing.assert_allclose(codes, plain_layer(image, whitening, atoms), atol=1e-3)


def test_a_large_image_never_holds_all_its_codes():
    settings = LayerSettings(128, 5, 24, contrast=True, halves=True)
    whitening = Whitening(np.zeros(75, "f"), np.eye(75, dtype="f"))
    image = jax.ShapeDtypeStruct((1, 1024, 1024, 3), "f")
    compiled = encode_layers.lower(
        image, [Layer(settings, whitening, np.zeros((128, 75), "f"))]
    ).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 1024**2 * 256 / 8


@pytest.mark.parametrize(("n_positions", "n_cells"), [(1, 4), (2, 3), (14, 4), (900, 24)])
def test_gaussian_cells_average_and_are_symmetric(n_positions, n_cells):
    weights = gaussian_weights(n_positions, n_cells)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(weights, weights[::-1, ::-1])
    assert (weights.max(axis=0) > 0).all()


def test_partial_whitening_keeps_the_strongest_directions_and_narrows_their_spread(rng):
    rows = (rng.normal(size=(20_000, 3)) * [1, 16, 4] + 7).astype("f")
    mean, matrix = partial_whitening(principal_axes(rows), 0.25, 2, 0)
    np.testing.assert_allclose(((rows - mean) @ matrix).var(axis=0), [0.4, 1.6], rtol=0.03)
    assert np.isfinite(partial_whitening(principal_axes(0 * rows), 0.5, None, 0.01).matrix).all()
