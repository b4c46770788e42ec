from functools import cache, partial

import chex
import jax
import numpy as np
import pytest

from jtemb.objectives import OBJECTIVES, cmm, mcml, nca
from tests import plain

N, D = 530, 50  # three blocks of points, the last one padded
VARIANTS = [(name, normalization) for name in OBJECTIVES for normalization in ("joint", "row")]
each_variant = pytest.mark.parametrize(("name", "normalization"), VARIANTS)


@cache
def _compiled(name, normalization):
    return jax.jit(jax.value_and_grad(partial(OBJECTIVES[name], normalization=normalization)))


def evaluate(name, normalization, z, y, alpha=49.0, mask=None):
    mask = np.ones(len(z), bool) if mask is None else mask
    value, gradient = _compiled(name, normalization)(z.astype(np.float32), y, alpha, mask=mask)
    assert value.dtype == gradient.dtype == np.float32
    return float(value), np.asarray(gradient)


def points(scale):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=N)
    z = rng.normal(size=(N, D)) + 0.3 * rng.normal(size=(4, D))[y]
    return (scale * z).astype(np.float32), y


def assert_like_float64(name, normalization, z, y, step, alpha=49.0, tolerance=2e-3):
    """The value, and the slope along the gradient, against the plain version's."""
    value, gradient = evaluate(name, normalization, z, y, alpha)
    reference = partial(plain.objective, name, y=y, alpha=alpha, normalization=normalization)
    norm = np.linalg.norm(gradient.astype(float))
    move = step * gradient.astype(float) / norm
    assert value == pytest.approx(reference(z), rel=1e-4, abs=1e-6)
    assert norm == pytest.approx(
        (reference(z + move) - reference(z - move)) / (2 * step), rel=tolerance
    )


@each_variant
def test_student_t_matches_plain(name, normalization):
    assert_like_float64(name, normalization, *points(0.3), step=1e-3)


@each_variant
def test_gaussian_matches_plain(name, normalization):
    z, y = points(0.1)
    value = OBJECTIVES[name](z, y, None, normalization=normalization)
    assert value == pytest.approx(plain.objective(name, z, y, None, normalization), rel=1e-4)


@each_variant
def test_far_points_whose_kernel_underflows(name, normalization):
    assert_like_float64(name, normalization, *points(30), step=1e-2)


@each_variant
def test_points_within_a_thousandth(name, normalization):
    assert_like_float64(name, normalization, *points(5e-5), step=1e-5, tolerance=1e-2)


@each_variant
def test_an_offset_changes_nothing(name, normalization):
    z, y = points(0.3)
    moved = z + np.float32(1e4)
    value, _ = evaluate(name, normalization, moved, y)
    assert value == pytest.approx(plain.objective(name, moved, y, 49.0, normalization), rel=5e-4)


@each_variant
def test_masked_rows_are_left_out_whatever_they_hold(name, normalization):
    z, y = points(0.3)
    mask = (np.arange(N) % 3 > 0) & (np.arange(N) > 200)
    z[~mask] = np.nan
    value, gradient = evaluate(name, normalization, z, y, mask=mask)
    expected = plain.objective(name, z[mask], y[mask], 49.0, normalization)
    assert value == pytest.approx(expected, rel=1e-4)
    assert np.isfinite(gradient).all() and not gradient[~mask].any()


@each_variant
def test_a_class_of_one_matches_plain(name, normalization):
    z, y = points(0.3)
    y[7] = 4
    assert_like_float64(name, normalization, z, y, step=1e-3)


@each_variant
def test_degenerate_minibatches_stay_finite(name, normalization):
    z, y = points(0.3)
    cases = {
        "duplicates": (np.repeat(z[: N // 2], 2, axis=0), y, None),
        "one point": (np.zeros_like(z), y, None),
        "one class": (z, np.zeros_like(y), None),
        "no equal labels": (z, np.arange(N), None),
        "one row": (z, y, np.arange(N) == 3),
        "no rows": (z, y, np.zeros(N, bool)),
    }
    for case, (z, y, mask) in cases.items():
        value, gradient = evaluate(name, normalization, z, y, mask=mask)
        assert np.isfinite(value) and np.isfinite(gradient).all(), case


def test_cmm_takes_label_vectors(rng):
    z, y = rng.normal(size=(20, 3)), (rng.random((20, 4)) < 0.5) | np.eye(4, dtype=bool)[0]
    assert cmm(z, y, 2.0) == pytest.approx(plain.objective("cmm", z, y, 2.0, "joint"), rel=1e-4)


def test_dtype_follows_z_under_x64(rng):
    z, y = rng.normal(size=(9, 2)), np.arange(9) % 2
    with jax.enable_x64():
        for objective in OBJECTIVES.values():
            for dtype in (np.float32, np.float64):
                assert jax.eval_shape(objective, z.astype(dtype), y, np.float64(2)).dtype == dtype
        assert mcml(z, y, 2.0) == pytest.approx(
            plain.objective("mcml", z, y, 2, "joint"), rel=1e-12
        )


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="normalization"):
        mcml(np.zeros((4, 2)), np.zeros(4, int), 1.0, normalization="column")
    with pytest.raises(ValueError, match="shape"):
        nca(np.zeros((4, 2)), np.zeros(5, int), 1.0)


class TestTransformations(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_under_vmap_with_the_papers_normalisations(self):
        z, y = np.random.default_rng(0).normal(size=(3, 9, 2)), np.arange(9) % 3
        for name, normalization in (("mcml", "joint"), ("cmm", "joint"), ("nca", "row")):
            values = self.variant(jax.vmap(OBJECTIVES[name], (0, None, None)))(z, y, 1.0)
            expected = [plain.objective(name, one, y, 1.0, normalization) for one in z]
            np.testing.assert_allclose(values, expected, rtol=1e-4)
