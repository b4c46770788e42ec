import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from experiments.field.losses import LOSSES, SemiHardTriplet
from jtemb import TEmbedding, check_gradients, core

# `python -m experiments.field.reference` writes these.
BATCH, *CASES = json.loads(Path(__file__).with_name("field_values.json").read_bytes())
POINTS, LABELS, PROXIES = (np.array(BATCH[key]) for key in ("points", "labels", "proxies"))


@jax.jit
def value_and_gradient(loss, z, y, mask, proxies):
    def of(z, proxies):
        return loss(core.Batch(None, y, mask, z=z), core.Params(None, 0.0, proxies))

    value, gradients = jax.value_and_grad(of, (0, 1))(z, proxies)
    return value, jnp.vstack(gradients)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["loss"])
def test_each_loss_and_its_gradient_are_pytorch_metric_learnings(case):
    """Rows of padding are added, which must change nothing. One is of the absent class."""
    loss, n = replace(LOSSES[case["loss"]], **case["settings"]), len(POINTS)
    z, y = np.vstack([POINTS, POINTS[:2] + 0.1]), np.append(LABELS, [0, 5])
    with jax.enable_x64():
        found = value_and_gradient(loss, z, y, np.arange(n + 2) < n, PROXIES)
    value, gradient = jax.device_get(found)
    assert value == pytest.approx(case["value"], rel=1e-9) and not gradient[n : n + 2].any()
    found = np.delete(gradient, [n, n + 1], axis=0).ravel()
    expected = np.pad(case["gradient"], (0, len(found) - len(case["gradient"])))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert np.abs(expected).max() > 0.01


@pytest.mark.parametrize("name", LOSSES)
def test_each_gradient_agrees_with_finite_differences(name):
    check = check_gradients(core.linear(3), POINTS, LABELS, objective=LOSSES[name], beta=0)
    assert check.passed and ("head" in check.errors) == (name == "proxy-anchor"), check


def test_the_running_sums_equal_a_loop_over_triplets_in_32_bits(rng):
    z, y = rng.normal(size=(40, 3)).astype(np.float32), rng.integers(4, size=40)
    d = cdist(normalize(z), normalize(z))
    hinges = [
        d[a, p] - d[a, n] + 0.2
        for a, p, n in product(range(40), repeat=3)
        if a != p and y[a] == y[p] != y[n] and d[a, p] < d[a, n] < d[a, p] + 0.2
    ]
    value, _ = value_and_gradient(SemiHardTriplet(), z, y, np.ones(40, bool), np.ones((1, 3)))
    assert value == pytest.approx(np.mean(hinges), rel=1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_odd_minibatches_have_a_finite_loss_and_gradient(name):
    z, y, everything = POINTS[:6].astype(np.float32), np.arange(6), np.ones(6, bool)
    odd = [(z, y), (z, 0 * y), (z[y // 3], y % 2), (z * (y > 0)[:, None].astype(z.dtype), y % 2)]
    for points, labels in odd:
        value, gradient = value_and_gradient(LOSSES[name], points, labels, everything, z)
        assert np.isfinite(value) and np.isfinite(gradient).all()


@pytest.mark.parametrize("name", LOSSES)
def test_a_target_that_is_not_classes_is_refused(name):
    model = TEmbedding(2, objective=LOSSES[name], solver="adam", target="values")
    with pytest.raises(ValueError, match=r"needs (a class|classes)"):
        model.fit(POINTS, POINTS[:, 0])
