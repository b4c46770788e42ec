from dataclasses import replace

import jax
import numpy as np
import pytest

from jtemb import LayeredFeatures, PatchFeatures, core
from jtemb.reading.inputs import make_key

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def framed(digits):
    """Digits on a wide black ground, as MNIST's are."""
    return np.pad(digits[0][:64, ..., None] / np.float32(16), ((0, 0), (5, 5), (5, 5), (0, 0)))


@pytest.fixture(scope="module")
def layered(framed):
    return jax.jit(lambda x: core.learn_layered_features(make_key(0), x, n_atoms=8))(framed)


def test_the_gradient_through_layers_on_a_digit_equals_finite_differences(layered, framed, rng):
    mix = rng.normal(size=128)

    def score(point):
        image, atoms = point
        layers = tuple(replace(x, atoms=a) for x, a in zip(layered.layers, atoms, strict=True))
        return core.extract(replace(layered, layers=layers), image)[0] @ mix

    with jax.enable_x64():
        atoms = [np.asarray(layer.atoms, float) for layer in layered.layers]
        point, both = (framed[:1].astype(float), atoms), jax.jit(jax.value_and_grad(score))
        gradient = jax.tree.leaves(both(point)[1])
        leaves, tree = jax.tree.flatten(point)
        for number, leaf in enumerate(leaves):
            move = 1e-8 * rng.normal(size=leaf.shape)
            ahead, behind = (
                both(tree.unflatten([*leaves[:number], moved, *leaves[number + 1 :]]))[0]
                for moved in (leaf + move, leaf - move)
            )
            assert np.isfinite(gradient[number]).all() and gradient[number].any()
            slope = float(ahead - behind) / 2
            assert np.vdot(gradient[number], move) == pytest.approx(slope, rel=1e-3, abs=0)


def test_a_blank_image_has_finite_gradients(layered, framed):
    paper = core.learn_features(KEY, framed, n_atoms=8, patch_size=4, contrast=True, n_rounds=2)
    for features in (paper, layered):
        total = jax.grad(lambda features, x: (core.extract(features, x) ** 3).sum(), (0, 1))
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(total(features, 0 * framed[:1])))


def test_the_estimators_learn_what_the_core_does(layered, framed):
    sizes = {"n_atoms": 8, "patch_size": 4, "n_rounds": 2}
    paper = core.extract(core.learn_features(make_key(0), framed, **sizes), framed)
    found = PatchFeatures(**sizes, random_state=0).fit_transform(framed)
    np.testing.assert_allclose(found, paper, atol=2e-3)
    # Rounding may turn a principal direction round, so the rows are compared by their products.
    found, expected = (
        LayeredFeatures(8, random_state=0).fit_transform(framed),
        core.extract(layered, framed),
    )
    assert np.corrcoef((found @ found.T).ravel(), (expected @ expected.T).ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    "features", [PatchFeatures(8, patch_size=4, n_rounds=2), LayeredFeatures(8)], ids=["one", "two"]
)
def test_one_encoding_gives_each_grids_own_features(features, framed):
    images = framed[:, 2:]
    for grid, codes in features.fit_dictionary(images).codes_by_grid(images, (1, 2, 4)).items():
        expected = features.set_params(pool_grid=grid).fit_standardizer(images)
        np.testing.assert_allclose(features.standardize_codes(codes), expected, atol=2e-3)
