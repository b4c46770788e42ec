import jax
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.datasets import make_circles
from sklearn.neighbors import KNeighborsClassifier

from jtemb import TEmbedding, core, load, save
from jtemb.core.maps.mlp import Dense, forward, random_layers
from jtemb.core.maps.rbm import RBM, Units, contrastive_loss, pretrain
from jtemb.run.rbm import train_rbm
from jtemb.run.rows import Rows


@pytest.mark.parametrize("units", [Units(False, False), Units(True, False), Units(False, True)])
def test_autodiff_gives_the_contrastive_divergence_update(rng, units):
    weights, (real, dreamed) = rng.normal(size=(4, 3)), rng.random((2, 10, 4))
    rbm = RBM(Dense(weights, rng.normal(size=3)), rng.normal(size=4))
    up = np.asarray if units.gaussian_hidden else expit
    on, off = (up(visible @ weights + rbm.up.bias) for visible in (real, dreamed))
    gradient = jax.jit(jax.grad(contrastive_loss), static_argnums=4)(
        rbm, real, dreamed, np.ones(10, bool), units
    )
    expected = (dreamed.T @ off - real.T @ on) / 10
    np.testing.assert_allclose(gradient.up.weights, expected, atol=1e-5)
    np.testing.assert_allclose(gradient.up.bias, (off - on).mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(gradient.visible_bias, (dreamed - real).mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("on_host", [True, False])
def test_an_rbm_learns_to_reconstruct_digits(digits, on_host):
    options = {"gaussian_inputs": False, "n_epochs": 80} | (
        {"train_one": train_rbm} if on_host else {}
    )
    x = digits[0].reshape(256, -1) / 16
    first, top = pretrain(jax.random.key(0), Rows.of(x) if on_host else x, [32, 2], **options)
    rebuilt = expit(first.down(expit(first.up(x))))
    assert np.mean((rebuilt - x) ** 2) < 0.5 * x.var(axis=0).mean()
    assert top.up.weights.shape == (32, 2)


def test_binary_units_refuse_inputs_outside_the_unit_range(blobs):
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        pretrain(
            jax.random.key(0), Rows.of(blobs[0]), [4, 2], gaussian_inputs=False, train_one=train_rbm
        )


def test_a_random_start_has_points_one_apart_and_a_silent_decoder(rng):
    x, network = rng.normal(size=(200, 300)), core.mlp((32,), 50)
    z = network.apply(network.init(jax.random.key(0), x), x)
    assert pdist(z, "sqeuclidean").mean() == pytest.approx(1, rel=0.02)
    assert not forward(
        random_layers(jax.random.key(0), (50, 32, 300), silent=True), z, "relu"
    ).any()


def test_an_rbm_that_diverges_says_so(blobs):
    with pytest.raises(ValueError, match="RBM 1 diverged"):
        train_rbm(jax.random.key(0), Rows.of(100 * blobs[0]), [], 4, Units(True, True), 50)


def test_a_random_start_is_not_blown_up_by_rows_that_are_alike():
    layers = core.mlp((32,), 2).init(jax.random.key(0), np.full((7, 3), 1.7))
    assert all(np.abs(layer.weights).max() < 10 for layer in layers)


def held_out_accuracy(z, y):
    return KNeighborsClassifier().fit(z[::2], y[::2]).score(z[1::2], y[1::2])


def test_the_deep_map_separates_rings_in_any_units(tmp_path):
    x, y = make_circles(256, noise=0.05, factor=0.4, random_state=0)
    x = x * [1000, 1] - 50
    model = TEmbedding(2, hidden_layers=(32,), random_state=0).fit(x[::2], y[::2])
    assert held_out_accuracy(model.transform(x), y) > 0.95
    save(model, tmp_path / "deep")
    np.testing.assert_array_equal(load(tmp_path / "deep").transform(x), model.transform(x))


@pytest.mark.slow
def test_the_slides_recipe_takes_inputs_far_outside_the_unit_range(blobs):
    x, y = 1000 * blobs[0], blobs[1]
    model = TEmbedding(2, hidden_layers=(32,), solver="lbfgs", random_state=0).fit(x[::2], y[::2])
    assert "logistic" in repr(model.method_.map) and held_out_accuracy(model.transform(x), y) > 0.9
