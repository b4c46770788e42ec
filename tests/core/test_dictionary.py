import chex
import jax
import numpy as np
import pytest
from scipy.stats import kstest

from jtemb import core
from jtemb.core import draws
from jtemb.core.patches.dictionary import atom_sums, best_atoms, unit_atoms
from jtemb.core.patches.sampling import normalize_contrast, sample_patches
from jtemb.features import fit_whitening, learn_dictionary, whiten
from jtemb.run.keys import host_uniform
from tests import plain

KEY = jax.random.key(0)


def test_patches_are_cut_from_every_set():
    small = np.arange(2 * 4 * 4 * 2).reshape(2, 4, 4, 2)
    large = 1000 + np.arange(6 * 9 * 5 * 2).reshape(6, 9, 5, 2)
    patches = sample_patches(KEY, [small, large], 2000, 3)
    patches = np.asarray(patches)
    real = {
        tuple(image[top : top + 3, left : left + 3].ravel())
        for image in (*small, *large)
        for top, left in np.ndindex(image.shape[0] - 2, image.shape[1] - 2)
    }
    assert set(map(tuple, patches)) == real
    assert 0.2 < np.mean(patches[:, 0] < 1000) < 0.3


@pytest.mark.parametrize("count", [5, draws.RUN + 5])
def test_the_host_draws_the_cores_numbers(count):
    np.testing.assert_array_equal(host_uniform(KEY, count), draws.uniform(KEY, count))
    assert kstest(draws.normal(host_uniform, KEY, (count,)), "norm").pvalue > 0.01


def test_whitening_is_symmetric_and_whitens(rng):
    patches = (rng.normal(size=(2000, 5)) @ rng.normal(size=(5, 5)) + 3).astype(np.float32)
    whitening = fit_whitening(patches, epsilon=1e-8)
    np.testing.assert_allclose(whitening.matrix, whitening.matrix.T, atol=1e-5)
    np.testing.assert_allclose(
        np.cov(whiten(patches, whitening).T, bias=True), np.eye(5), atol=2e-3
    )


def test_whitening_in_float32_is_close_to_float64s(digits):
    images = np.kron(digits[0][..., None] / 16, np.ones((1, 2, 2, 3))).astype("f")
    patches = np.asarray(normalize_contrast(sample_patches(KEY, [images], 5000, 9)))
    variances, axes = np.linalg.eigh(np.cov(patches.astype(float).T, bias=True))
    exact = axes / np.sqrt(variances + 0.1) @ axes.T
    assert np.linalg.norm(fit_whitening(patches).matrix - exact) < 1e-4 * np.linalg.norm(exact)


def test_the_hosts_rounds_are_the_cores(rng):
    patches = rng.normal(size=(301, 8)).astype("f")
    in_steps = learn_dictionary(KEY, patches, 12, n_rounds=5)
    np.testing.assert_allclose(
        in_steps, core.learn_dictionary(KEY, patches, 12, n_rounds=5), atol=1e-5
    )


def test_a_singular_covariance_gives_a_finite_whitening(rng):
    patches = (1e3 * rng.normal(size=(2000, 1)) * rng.normal(size=5)).astype(np.float32)
    assert np.isfinite(fit_whitening(patches, epsilon=1e-6).matrix).all()


def test_a_round_matches_plain(rng, either_platform):
    patches, atoms = rng.normal(size=(60_001, 8)), rng.normal(size=(70, 8))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    fast = unit_atoms(jax.jit(atom_sums)(atoms, patches), atoms, 0)
    np.testing.assert_allclose(fast, plain.omp_round(atoms, patches), atol=1e-5)


def test_planted_atoms_are_found_and_unused_ones_redrawn(rng):
    planted = np.eye(8, dtype=np.float32)[:3]
    patches = planted[rng.integers(3, size=301)] * rng.normal(size=(301, 1)).astype(np.float32)
    atoms = learn_dictionary(KEY, patches, 12, n_rounds=5)
    np.testing.assert_allclose(np.linalg.norm(atoms, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(abs(atoms @ planted.T).max(axis=0), 1, atol=1e-5)


def test_random_atoms_are_distinct_normalised_patches(rng):
    patches = rng.normal(size=(50, 8))
    atoms = learn_dictionary(KEY, patches, 12, method="random")
    cosines = atoms @ patches.T / np.linalg.norm(patches, axis=1)
    np.testing.assert_allclose(cosines.max(axis=1), 1, atol=1e-5)
    assert len(set(cosines.argmax(axis=1))) == 12


class TestTransformations(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_normalise_and_assign_under_vmap(self):
        rng = np.random.default_rng(0)
        patches, atoms = rng.random((2, 30, 8)), rng.normal(size=(130, 8))
        assign = jax.vmap(lambda rows: best_atoms(normalize_contrast(rows), atoms))
        expected = abs((patches - patches.mean(axis=-1, keepdims=True)) @ atoms.T).argmax(axis=-1)
        np.testing.assert_array_equal(self.variant(assign)(patches), expected)
