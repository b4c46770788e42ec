from functools import partial

import chex
import jax
import numpy as np
import pytest

from jtemb.core.patches.encoding import encode_image
from jtemb.core.patches.layer import Layer
from jtemb.core.patches.pooling import axis_weights
from jtemb.core.patches.sampling import normalize_contrast, sample_patches
from jtemb.core.patches.strips import encode_layers
from jtemb.features import Encoding, encode, fit_whitening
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
        ((24, 17, 3), Encoding(5), {"at_once": 2}),
        ((24, 17, 3), Encoding(5), {"map_limit": 1000}),
        ((28, 28, 1), Encoding(contrast=False), {}),
        ((8, 8, 5), Encoding(4, contrast_step=False, pool_grid=3), {}),
        ((9, 9, 1), Encoding(1, contrast=False), {}),  # too many atoms to fold
    ],
)
def test_every_path_matches_plain(shape, encoding, options):
    arguments, expected = problem(shape, encoding)
    np.testing.assert_allclose(encode(*arguments, encoding, **options), expected, atol=1e-3)
    images, whitening, atoms = arguments
    layer = Layer(encoding.layer(len(atoms)), whitening, atoms)
    short = jax.jit(jax.vmap(encode_image, (0, None)))(images, layer)
    np.testing.assert_allclose(short.reshape(2, -1), expected, atol=1e-3)


@pytest.mark.parametrize("precision", ["highest", "bfloat16"])
def test_patches_are_filtered_by_a_convolution_on_every_device(either_platform, precision):
    (images, whitening, atoms), _ = problem((9, 9, 3), Encoding(4))
    layers = [Layer(Encoding(4).layer(len(atoms)), whitening, atoms)]
    program = encode_layers.lower(images, layers, precision).as_text()
    assert "stablehlo.convolution" in program and "stablehlo.gather" not in program


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_integer_images_give_the_codes_of_the_same_images_on_the_unit_range(dtype):
    (images, *learned), _ = problem((9, 9, 3), Encoding(4))
    white = np.iinfo(dtype).max
    whole = (white * images).astype(dtype)
    codes = encode(whole, *learned, Encoding(4))
    np.testing.assert_allclose(codes, encode(whole / white, *learned, Encoding(4)), atol=1e-4)
    assert codes.std() > 0.1
    with pytest.raises(ValueError, match=r"int32.*0\.\.1"):
        encode(whole.astype(np.int32), *learned, Encoding(4))


def test_half_precision_images_do_not_round_the_filters():
    (images, *learned), _ = problem((9, 9, 3), Encoding(4))
    half = images.astype(np.float16)
    np.testing.assert_array_equal(
        *(encode(x, *learned, Encoding(4)) for x in (half, half.astype("f")))
    )


def test_the_cores_encoder_matches_plain_on_each_platform_and_in_bfloat16(either_platform):
    (images, whitening, atoms), expected = problem((24, 17, 3), Encoding(5))
    layers = [Layer(Encoding(5).layer(len(atoms)), whitening, atoms)]
    exact, rounded = (
        encode_layers(images, layers, precision).reshape(2, -1)
        for precision in ("highest", "bfloat16")
    )
    np.testing.assert_allclose(exact, expected, atol=1e-3)
    assert 1e-4 < abs(rounded - exact).max() < 0.03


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
