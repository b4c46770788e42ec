"""The defaults suit the rows, and an argument is obeyed or refused."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import jtemb
from jtemb import NeighborClassifier, NeighborRegressor, TEmbedding, core
from jtemb.run.training import Diverged

pytestmark = pytest.mark.slow


def score(model, x, y, n, voter=KNeighborsClassifier):
    points = model.set_params(random_state=0).fit(x[:n], y[:n]).transform(x)
    return voter(5).fit(points[:n], y[:n]).score(points[n:], y[n:])


def pixels(rng):
    x, y = load_digits(return_X_y=True)
    order = rng.permutation(len(y))
    return x[order], y[order], 500


def faint_classes(rng):
    y = np.arange(2000) % 4
    return rng.normal(size=(2000, 300)) + rng.normal(size=(4, 300))[y] / 7, y, 500


def drowned_classes(rng):
    x, y, n = faint_classes(rng)
    return x + rng.normal(size=(2000, 30)) @ rng.normal(size=(30, 300)), y, n


@pytest.mark.parametrize(
    ("rows", "expected"), [(pixels, "nca"), (faint_classes, "mcml"), (drowned_classes, "mcml")]
)
def test_the_default_objective_is_within_a_point_of_the_best(rng, rows, expected):
    draws, default = [rows(rng) for _ in range(3)], TEmbedding(10)
    models = [default, *(TEmbedding(10, objective=x) for x in ("mcml", "nca", "pca"))]
    own, *others = (np.mean([score(model, *data) for data in draws]) for model in models)
    assert own > max(others) - 0.01 > min(others)
    assert default.objective_ == expected and default.objective is None
    assert jtemb.preset("paper")[1].objective == "mcml"


def test_early_stopping_keeps_the_accurate_epoch(rng):
    x, y, n = faint_classes(rng)
    held, models = np.arange(n) >= 400, {}
    for rule in ("auto", "accuracy", "objective"):
        model = TEmbedding(10, objective="mcml", n_iterations=1, stop_on=rule, random_state=0)
        models[rule] = model.fit(x[:n], y[:n], validation=held)
    assert models["auto"].history_ == models["accuracy"].history_ != models["objective"].history_
    errors = [epoch["validation_loss"] for epoch in models["auto"].history_]
    assert errors[models["auto"].best_epoch_ - 1] == min(errors) < errors[0]


def test_values_are_trained_by_the_objective_that_is_named(blobs):
    x, y = blobs[0], blobs[0][:, 0]
    named, function, default = (
        TEmbedding(2, objective=objective, target="values", random_state=0).fit(x, y)
        for objective in ("mcml", core.mcml, None)
    )
    np.testing.assert_array_equal(named.components_, function.components_)
    assert (named.objective_, default.objective_) == ("mcml", "nca")


@pytest.mark.parametrize(("given", "expected"), [(49, 49), (50, 50), ("auto", 2)])
def test_a_given_number_of_dimensions_wins_over_the_maps(blobs, given, expected):
    model = TEmbedding(given, map=core.linear(2), max_epochs=1)
    assert model.fit_transform(*blobs).shape == (120, expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"pretrain": True}, "pretrain=True is for"),
        ({"dropout": 0.5}, "dropout=0.5 is for"),
        ({"dropout": 0.5, "hidden_layers": (4,), "solver": "cg"}, "dropout is for solver"),
        ({"validation_fraction": 0.2}, "not both"),
    ],
)
def test_an_argument_that_would_do_nothing_is_refused(blobs, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        TEmbedding(2, **arguments).fit(*blobs, validation=np.arange(120) < 30)


def test_an_objective_with_no_labels_is_refused(blobs):
    with pytest.raises(ValueError, match="objective would go unused"):
        TEmbedding(2, objective=core.nca, hidden_layers=(4,)).fit(blobs[0])


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_gradient_of_nan_is_an_error(blobs, solver):
    def distances(z, y, alpha, *, mask):
        return jnp.linalg.norm(z[:, None] - z, axis=2).sum()

    with pytest.raises(Diverged):
        TEmbedding(2, objective=distances, solver=solver, max_epochs=2).fit(*blobs)


def test_no_tag_is_a_label_and_nan_is_none(rng):
    x = rng.normal(size=(900, 6))
    tags = np.c_[x[:, 0] > 0.3, x[:, 0] > 0.8] & (x[:, :1] > 0)
    assert score(TEmbedding(2, objective="cmm"), x, tags.astype(float), 400) > 0.93
    gapped = np.where(np.arange(900)[:, None] < 400, tags, np.nan)
    whole, part = (
        TEmbedding(2, objective="cmm", standardize=False, random_state=0).fit(x[:n], gapped[:n])
        for n in (900, 400)
    )
    np.testing.assert_allclose(whole.history_[-1]["loss"], part.history_[-1]["loss"], rtol=0.01)


def test_two_measured_columns_are_values(rng):
    x = rng.normal(size=(900, 8))
    y = np.c_[x[:, 0] + x[:, 1], 5 + x[:, 2]]
    assert score(TEmbedding(2, target="values"), x, y, 600, KNeighborsRegressor) > 0.97
    with pytest.raises(ValueError, match="target='values'"):
        TEmbedding(2).fit(x, y)


@pytest.mark.parametrize("k", [1, 2, 5])
def test_tied_distances_have_one_rule_whatever_the_order(rng, k):
    x, queries = rng.integers(3, size=(2, 60, 2)).astype(float)
    y, order = rng.integers(3, size=60), rng.permutation(60)
    expected = NeighborClassifier(k).fit(x, y).predict(queries)
    for rows in (slice(None), order):
        said = core.knn_predict(queries, x[rows], y[rows], k=k, n_classes=3)
        np.testing.assert_array_equal(said, expected)
        shares = NeighborClassifier(k).fit(x[rows], y[rows]).predict_proba(queries)
        values = NeighborRegressor(k).fit(x[rows], y[rows] + 0.0).predict(queries)
        np.testing.assert_allclose(values, shares @ np.arange(3), atol=1e-4)
