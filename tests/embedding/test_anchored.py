"""The linear map that starts from the closed-form metric, and the metric of `search`."""

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import jtemb
from jtemb import TEmbedding, core
from jtemb.core.anchoring import AnchoredLoss
from jtemb.core.directions import Preconditioner
from jtemb.embedding.ridge import leave_one_out, one_hot

OPTIONS = {"standardize": False, "schedule": "pooled", "random_state": 0}


def drowned(n_classes, each, width=24, seed=0):
    """Classes differ in weak directions, and a few strong ones are noise."""
    rng, y = np.random.default_rng(seed), np.arange(n_classes * each) % n_classes
    x = rng.normal(size=(n_classes, width))[y] + 0.7 * rng.normal(size=(len(y), width))
    x[:, :4] += 12 * rng.normal(size=(len(y), 4))
    return x @ np.linalg.qr(rng.normal(size=(width, width)))[0], y


@pytest.mark.parametrize("shape", [(5, 20, 12), (4, 3, 40)], ids=["tall", "wide"])
def test_the_closed_form_is_whitening_within_classes(shape):
    x, y = drowned(*shape)
    x, width = x - x.mean(axis=0), x.shape[1]
    deviations = x - np.array([x[y == c].mean(axis=0) for c in np.unique(y)])[y]
    floor = 0.2 * (x**2).sum() / np.linalg.matrix_rank(x)
    whitening = scipy.linalg.sqrtm(np.linalg.inv(deviations.T @ deviations + floor * np.eye(width)))
    model = TEmbedding(width, objective="lda", shrinkage=0.2, standardize=False).fit(x, y)
    new = np.random.default_rng(1).normal(size=(9, width))
    ratios = pdist(model.transform(new)) / pdist(new @ whitening)
    np.testing.assert_allclose(ratios, ratios[0], rtol=2e-3)


def test_leaving_one_out_equals_fitting_without_it(rng):
    x, targets = rng.normal(size=(12, 5)), one_hot(np.arange(12) % 3)
    axes, lengths, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    expected = cross_val_predict(Ridge(2.0), x, targets, cv=LeaveOneOut())
    np.testing.assert_allclose(leave_one_out(axes, lengths**2, targets, 2.0), expected, atol=1e-9)


def test_the_anchored_loss_has_a_right_gradient(rng):
    whitening = Preconditioner(np.eye(2, 5), np.array([0.9, 0.3]))
    loss = AnchoredLoss(core.PairLoss(), rng.normal(size=(3, 5)), whitening, 0.1, 2.0)
    x, y = rng.normal(size=(18, 5)), np.arange(18) % 3
    assert jtemb.check_gradients(core.linear(3), x, y, objective=loss, beta=0)


@pytest.mark.slow
def test_beta_says_how_far_the_map_leaves_the_closed_form():
    x, y = drowned(20, 12)
    closed = TEmbedding(objective="lda", standardize=False, random_state=0).fit_transform(x, y)
    closed = pdist(closed / np.linalg.norm(closed, axis=1, keepdims=True))
    models = [
        TEmbedding(shrinkage="auto", beta=b, **OPTIONS).fit(x, y) for b in (1e4, "auto", 1e-4)
    ]
    gaps = [abs(pdist(model.transform(x)) - closed).mean() for model in models]
    assert gaps[0] < 1e-3 < gaps[1] < gaps[2] and models[1].n_components_ == 19
    stated = clone(models[1]).set_params(**models[1].settings_).fit(x, y)
    np.testing.assert_allclose(stated.components_, models[1].components_, atol=1e-5)


@pytest.mark.slow
def test_it_stops_early_goes_on_and_has_members():
    x, y = drowned(6, 30)
    plain = TEmbedding(shrinkage="auto", **OPTIONS)
    models = [
        clone(plain).set_params(validation_fraction=0.2, stop_on="objective").fit(x[:120], y[:120]),
        clone(plain).set_params(n_members=3).fit(x[:120], y[:120]),
        clone(plain).fit(x[:60], y[:60]).set_params(warm_start=True).fit(x[:120], y[:120]),
    ]
    for model in models:
        vote = jtemb.NeighborClassifier().fit(model.transform(x[:120]), y[:120])
        assert vote.score(model.transform(x[120:]), y[120:]) > 0.95


def test_a_shrinkage_that_cannot_be_obeyed_is_refused(blobs):
    with pytest.raises(ValueError, match="shrinkage is for the linear map on classes"):
        TEmbedding(2, shrinkage=0.1, target="values").fit(blobs[0], blobs[0][:, 0])
    with pytest.raises(ValueError, match="'lda' needs classes"):
        TEmbedding(2, objective="lda", target="values").fit(blobs[0], blobs[0][:, 0])


@pytest.mark.slow
def test_fit_learns_a_search_that_carries_over_to_new_classes(tmp_path):
    x, y = drowned(40, 10)
    known, new = y < 20, y >= 20
    model = jtemb.fit(x[known], y[known], vectors=True)
    jtemb.save(model, tmp_path / "model.jtemb")

    def recall(model, keep):
        vectors = jtemb.embed(model, x[new], keep=keep).to_numpy()
        return float(core.retrieval(vectors, y[new], ks=[1]).recall[0])

    assert recall(tmp_path / "model.jtemb", None) == recall(model, None) > 0.9
    assert recall(model, 1) < 0.4
    found = jtemb.search(model, x[:3], 1)
    assert found.index.tolist() == [0, 1, 2] and found["distance"].max() < 1e-3
    peer = cross_val_predict(LinearDiscriminantAnalysis("lsqr", "auto"), x[known], y[known])
    assert model[-1].report_["lda"]["accuracy"] > np.mean(peer == y[known]) - 0.02
    before = model[-1].metric_.matrix
    jtemb.add(model, x[new][:100], y[new][:100])
    assert not np.allclose(model[-1].metric_.matrix, before)


@pytest.mark.slow
def test_in_few_dimensions_the_length_of_a_vector_still_counts(rng):
    y = np.arange(300) % 3
    angles = rng.uniform(0, 2 * np.pi, 300)
    x = (1 + 2 * y + 0.1 * rng.normal(size=300))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    model = jtemb.fit(x[:240], y[:240], vectors=True)
    assert model.score(x[240:], y[240:]) > 0.95
    assert np.mean(jtemb.search(model, x[240:], 1)["label"].to_numpy() == y[240:]) > 0.95
