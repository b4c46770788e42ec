import json
from functools import partial

import jax
import numpy as np
import pytest
from sklearn.linear_model import Lasso, orthogonal_mp
from sklearn.metrics import average_precision_score

from experiments.beyond import __main__ as beyond
from experiments.beyond.coders import MatchingPursuit, ReceptiveFields, SparseCoding
from experiments.beyond.codes import mean_average_precision
from jtemb.features import learn_dictionary

omp = partial(learn_dictionary, n_rounds=10)


@pytest.fixture
def problem(rng):
    atoms = rng.normal(size=(12, 8)).astype("f")
    return rng.normal(size=(6, 8)).astype("f"), atoms / np.linalg.norm(atoms, axis=1)[:, None]


@pytest.mark.slow
def test_the_methods_run_at_a_tiny_size(tmp_path):
    tries = ("base", "mirror", "three-sizes", "three-layers", "averaged", "deep-2d", "pca")
    cells = [*(f"try-{name}" for name in tries), "try-self-taught-embedding", "codes-autoencoder"]
    cells += ["try-autoencoder", "try-mnist-both"]
    flags = ["--tiny", "--cache-dir", str(tmp_path / "cache"), "--output", str(tmp_path)]
    beyond.main([*flags, "--only", *cells])
    for cell in cells:
        result = json.loads((tmp_path / "beyond" / f"{cell}.json").read_text(encoding="utf-8"))[
            "runs"
        ][0]["result"]
        assert result.get("accuracy", result.get("map")) > 25, cell


def test_matching_pursuit_equals_scikit_learns(problem):
    patches, atoms = problem
    expected = orthogonal_mp(atoms.T, patches.T, n_nonzero_coefs=3).T
    positive, negative = jax.jit(MatchingPursuit(n_active=3))(patches, atoms)
    np.testing.assert_allclose(positive - negative, expected, atol=1e-4)


def test_sparse_coding_reaches_the_lasso(problem):
    patches, atoms = problem
    expected = Lasso(0.5 / 8, fit_intercept=False, tol=1e-6).fit(atoms.T, patches.T).coef_
    codes = jax.jit(SparseCoding(penalty=0.5, n_steps=500).signed)(patches, atoms)
    np.testing.assert_allclose(codes, expected, atol=1e-3)


def test_refitted_atoms_rebuild_patches_better_than_omp_1s(rng):
    patches = (rng.normal(size=(500, 8)) * (rng.random((500, 8)) < 0.25)).astype("f")
    coder, key = MatchingPursuit(n_active=2), jax.random.key(0)

    def error(atoms):
        return np.sum((jax.jit(coder.signed)(patches, atoms) @ atoms - patches) ** 2)

    start = omp(key, patches, 8)
    assert error(coder.learn(key, patches, 8, omp)) < error(start)


def test_a_receptive_field_holds_the_inputs_that_are_loud_together(rng):
    loudness = rng.exponential(size=(2000, 2))[:, [0, 1] * 4]
    patches = (loudness * rng.normal(size=(2000, 8))).astype("f")
    atoms = ReceptiveFields(n_fields=2, share=0.5).learn(jax.random.key(0), patches, 4, omp)
    assert {tuple(np.flatnonzero(atom)) for atom in atoms} <= {(0, 2, 4, 6), (1, 3, 5, 7)}


def test_mean_average_precision_equals_scikit_learns(rng):
    codes, labels = rng.integers(256, size=(60, 2), dtype=np.uint8), np.arange(60) % 3
    distances = np.unpackbits(codes[:10, None] ^ codes[10:], axis=2).sum(axis=2, dtype=int)
    expected = [average_precision_score(labels[10:] == labels[i], -distances[i]) for i in range(10)]
    value = mean_average_precision(codes[:10], labels[:10], codes[10:], labels[10:])
    assert value == pytest.approx(np.mean(expected))
