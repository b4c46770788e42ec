from functools import partial

import chex
import jax
import numpy as np
import pytest

from jtemb.features import encode, fit_whitening
from jtemb.features.encoding import Encoding
from jtemb.features.patches import normalize_contrast, sample_patches
from jtemb.features.pooling import axis_weights
from tests import plain


def problem(shape, encoding):
    rng = np.random.default_rng(0)
    images = rng.random((2, *shape), np.float32)
    images[1, :7, :7] = 0.98  # bright and flat, which folded filters are least kind to
    patches = sample_patches(jax.random.key(0), [images], 500, encoding.patch_size)
    whitening = fit_whitening(normalize_contrast(patches) if encoding.contrast else patches)
    atoms = rng.normal(size=(11, patches.shape[1])).astype(np.float32)
    expected = [plain.encode(image, whitening, atoms, encoding) for image in images]
    return (images, whitening, atoms), expected


@pytest.mark.parametrize(
    ("shape", "encoding", "options"),
    [
        ((24, 17, 3), Encoding(5), {}),
        ((24, 17, 3), Encoding(5), {"unfolded": True, "at_once": 2}),
        ((24, 17, 3), Encoding(5), {"map_limit": 1000}),
        ((28, 28, 1), Encoding(contrast=False), {}),
        ((8, 8, 5), Encoding(4, contrast_step=False, pool_grid=3), {"unfolded": True}),
    ],
)
def test_every_path_matches_plain(shape, encoding, options):
    arguments, expected = problem(shape, encoding)
    np.testing.assert_allclose(encode(*arguments, encoding, **options), expected, atol=1e-3)


def test_an_odd_number_of_cells_shares_the_middle_one():
    weights = axis_weights(20, 4, 2)
    np.testing.assert_allclose(weights[0], [1 / 12] * 12 + [0] * 8)
    np.testing.assert_allclose(weights[1], weights[0, ::-1])


@pytest.mark.parametrize("grid", [1, 2, 3, 4])
def test_pooling_averages_and_drops_no_position(grid):
    for n_positions in range(1, 40):
        weights = axis_weights(n_positions, 4, grid)
        np.testing.assert_allclose(weights.sum(axis=1), 1)
        assert weights.any(axis=0).all()


class TestTransformations(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_under_vmap(self):
        (images, whitening, atoms), expected = problem((9, 9, 3), Encoding(4))
        mapped = jax.vmap(partial(encode, encoding=Encoding(4)), (0, None, None))
        codes = self.variant(mapped)(images[:, None], whitening, atoms)
        np.testing.assert_allclose(codes[:, 0], expected, atol=1e-3)
