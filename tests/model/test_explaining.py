"""The one vote, as an explanation, as a JAX function, and with an interval for values."""

import copy

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline

import jtemb
from jtemb import NeighborClassifier, TEmbedding
from jtemb.classify import voting
from tests.model.conftest import make_blobs

pytestmark = pytest.mark.slow

(X, Y), (NEW, _) = make_blobs(150, 2, 0), make_blobs(20, 2, 1)


def pipeline(k="auto", calibrated=True):
    model = make_pipeline(TEmbedding(3, random_state=0), NeighborClassifier(k)).fit(X, Y)
    return jtemb.calibrate(model, X) if calibrated else model


def by_class(model, k):
    weights = jtemb.explain(model, NEW, k)
    return weights.pivot_table("weight", "query", "label", "sum", fill_value=0).to_numpy()


@pytest.mark.parametrize("most_sampled", [8192, 30])
def test_the_weights_sum_to_the_probabilities(most_sampled, monkeypatch):
    model = copy.deepcopy(pipeline())
    monkeypatch.setattr(voting, "MOST_SAMPLED", most_sampled)
    np.testing.assert_allclose(by_class(model, 1000), model.predict_proba(NEW), atol=1e-5)
    whole, first = jtemb.explain(model, NEW, 1000), jtemb.explain(model, NEW)
    pd.testing.assert_frame_equal(first, whole[whole["rank"] <= 8])
    assert (whole.groupby("query")["weight"].diff().dropna() <= 0).all()
    assert (first["label"] == Y[first.index]).all() and len(first) == 8 * 20


def test_a_given_k_is_explained_by_its_votes():
    model = pipeline(5)
    assert jtemb.explain(model, NEW)["weight"].tolist() == [0.2] * 100
    votes = model.predict_proba(NEW, calibrated=False)
    np.testing.assert_allclose(by_class(model, 8), votes, atol=1e-5)


@pytest.mark.parametrize("most_sampled", [8192, 30])
@pytest.mark.parametrize(("k", "calibrated"), [("auto", True), (4, True), (4, False)])
def test_the_function_gives_the_models_probabilities(k, calibrated, most_sampled, monkeypatch):
    model = copy.deepcopy(pipeline(k, calibrated))
    monkeypatch.setattr(voting, "MOST_SAMPLED", most_sampled)
    function, rows = jtemb.as_function(model, output="probabilities"), NEW.astype("f")
    served = jax.export.export(jax.jit(function))(rows)
    for shares in (function(NEW), served.call(rows), jax.jit(lambda f: f(rows))(function)):
        np.testing.assert_allclose(shares, model.predict_proba(NEW), atol=1e-4)
        np.testing.assert_array_equal(shares.argmax(axis=1), model.predict(NEW))


def test_the_probabilities_have_a_gradient_in_the_input(rng):
    model, direction = pipeline(), rng.normal(size=NEW.shape)
    function = jtemb.as_function(model, "probabilities")
    gradient = jax.jit(jax.grad(lambda x: function(x)[:, 0].sum()))(NEW)
    ahead, behind = (model.predict_proba(NEW + x * direction)[:, 0].sum() for x in (0.01, -0.01))
    assert np.vdot(gradient, direction) == pytest.approx((ahead - behind) / 0.02, rel=0.01)
    with pytest.raises(ValueError, match="needs a NeighborClassifier"):
        jtemb.as_function(model[0], "probabilities")
    with pytest.raises(ValueError, match="output must be"):
        jtemb.as_function(model, "labels")


def measured(n, seed, noise):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1, 1, (n, 5)))
    draws = {
        "even": lambda: rng.normal(0, 0.3, n),
        "skewed": lambda: rng.exponential(0.5, n),
        "growing": lambda: rng.normal(0, 0.3, n) * (1.1 + table[0]),
    }
    return table, (1e6 + 2 * table[0] + table[1] ** 2 + draws[noise]()).to_numpy()


@pytest.mark.parametrize("noise", ["even", "skewed", "growing"])
def test_a_values_interval_covers_nine_in_ten(noise):
    model, (new, truth) = (
        jtemb.fit(*measured(1500, 0, noise), target="values"),
        measured(5000, 1, noise),
    )
    said = jtemb.assess(model, new)
    assert 0.87 < np.mean((said["low"] <= truth) & (truth <= said["high"])) < 0.93
    widths = (said["high"] - said["low"]).groupby(new[0] > 0).mean()
    assert noise != "growing" or widths[True] > 1.5 * widths[False]
    weights = jtemb.explain(model, new[:5], 1500)
    means = ((weights["label"] - 1e6) * weights["weight"]).groupby(weights["query"]).sum()
    np.testing.assert_allclose(means, said["value"][:5] - 1e6, atol=1e-4)


def test_results_have_the_frames_own_index():
    model = jtemb.fit(pd.DataFrame(X), Y, map="linear")
    frame = pd.DataFrame(NEW, index=[f"r{n}" for n in range(20)]).sort_values(0)
    frame["said"] = jtemb.assess(model, frame)["label"]
    assert frame["said"].tolist() == model.predict(frame).tolist()
    assert jtemb.embed(model, frame).index.equals(frame.index)
    assert jtemb.suggest(model, frame, 3).index.isin(frame.index).all()
    for verb in (jtemb.search, jtemb.explain):
        assert verb(model, frame, 1)["query"].tolist() == frame.index.tolist()


def test_sparse_rows_are_stored_and_learned_from_again(tmp_path):
    x, y = make_blobs(180, 5, 0)
    rows, path = sparse.csr_array(np.where(x > 1, x, 0)), tmp_path / "model"
    jtemb.save(jtemb.fit(rows[y < 2], y[y < 2], vectors=True), path)
    jtemb.add(path, rows[y == 2], y[y == 2])
    assert sparse.issparse(jtemb.load(path)[-1].items_["features"])
    assert jtemb.evaluate(path)["accuracy"] > 0.95 and len(jtemb.search(path, rows, 1)) == 180


def test_the_command_explains(command, tmp_path):
    pd.DataFrame(X).assign(y=Y).to_csv(table := tmp_path / "t.csv", index=False)
    command("fit", table, "--label", "y", "--vectors", "-o", tmp_path / "m")
    printed = pd.DataFrame(command("explain", tmp_path / "m", table, "-k", 2, "--json"))
    assert list(printed) == ["query", "rank", "match", "label", "weight"] and len(printed) == 300
    assert jtemb.load(tmp_path / "m")[1].standardize == "together"
