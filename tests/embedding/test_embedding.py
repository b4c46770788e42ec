import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from jtemb import NeighborClassifier, TEmbedding, core, load, objectives, save
from jtemb.classify import knn_accuracies
from jtemb.run import memory
from jtemb.run.callbacks import Hooks


def fit(x, y, n_components=2, **arguments):
    return TEmbedding(n_components, **{"random_state": 0, **arguments}).fit(x, y)


def accuracy(model, x, y):
    z = model.transform(x)
    return KNeighborsClassifier().fit(z[::2], y[::2]).score(z[1::2], y[1::2])


@pytest.fixture(scope="module")
def model(blobs):
    return fit(*blobs)


def test_the_linear_map_is_its_mean_and_components(model, blobs):
    x, y = blobs
    np.testing.assert_allclose(
        model.transform(x), (x - model.mean_) @ model.components_.T, atol=1e-5
    )
    assert accuracy(model, x, y) > 0.95 and model.alpha_ != 1
    assert model.history_[-1]["loss"] < model.history_[0]["loss"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"objective": "cmm", "schedule": "pooled"},
        {"schedule": "pooled", "map": core.linear(2)},
        {"objective": "nca", "solver": "cg", "kernel": "gaussian", "validation_fraction": 0.2},
    ],
)
def test_other_methods_find_the_classes(blobs, arguments):
    assert accuracy(fit(*blobs, **arguments), *blobs) > 0.95


def test_training_stops_when_it_stops_gaining_and_averages_its_last_epochs(blobs):
    epochs = []
    hooks = Hooks(on_epoch=lambda state: epochs.append(np.asarray(state.latest.params.weights)))
    model = TEmbedding(2, objective="mcml", batch_size=40, random_state=0).fit(*blobs, hooks=hooks)
    *before, last = (epoch["loss"] for epoch in model.history_)
    assert model.stop_reason_ == "converged" and last > 0.998 * min(before) and len(epochs) < 10
    mean = epochs[0]
    for count, weights in enumerate(epochs[1:], 2):
        mean = mean + max(1 / count, 0.4) * (weights - mean)
    np.testing.assert_allclose(model.components_ * model.scale_, mean, atol=1e-5)
    assert len(fit(*blobs, objective="mcml", batch_size=40, max_epochs=12).history_) == 12


@pytest.mark.slow
def test_nca_on_many_rows_of_pixels_starts_from_pca_and_beats_it():
    digits = load_digits()
    noise = np.random.default_rng(0).uniform(0, 0.7, (2, *digits.data.shape))
    x, y = np.vstack(digits.data / 16 * 0.3 + noise), np.tile(digits.target, 2)
    model, pca = fit(x, y, 10, objective="nca", max_epochs=2), PCA(10).fit(x)
    assert model.recipe_ == "neighbourhoods"
    assert accuracy(model, x, y) > accuracy(pca, x, y) + 0.01


def test_one_component_with_an_objective_of_ones_own(blobs, tmp_path):
    def twice(z, y, alpha, *, mask=None):
        return 2 * objectives.mcml(z, y, alpha, mask=mask)

    model = fit(*blobs, 1, objective=twice, learn_alpha=False)
    assert model.alpha_ == 1 and accuracy(model, *blobs) > 0.8
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").components_, model.components_)


def test_more_components_than_classes_or_columns_under_x64(blobs):
    with jax.enable_x64():
        model = fit(*blobs, 8, max_epochs=2)
        z = model.transform(blobs[0])
    assert z.shape == (120, 8) and np.isfinite(z).all()
    np.testing.assert_allclose(model.transform(blobs[0]), z, atol=1e-4)


def test_cmm_takes_several_labels_a_row(blobs):
    x, y = blobs
    vectors = np.column_stack([np.eye(3)[y], y > 0])
    assert accuracy(fit(x, vectors, objective="cmm"), x, y) > 0.95
    with pytest.raises(ValueError, match="objective='cmm'"):
        fit(x, vectors)


def test_units_offsets_and_a_constant_column_do_not_matter(blobs):
    x, y = blobs
    odd = (x * [1e-6, 1, 1e9, 1, 1, 0] + [0, 1e4, 0, 0, 0, 0.1]).astype(np.float32)
    assert accuracy(fit(odd, y), odd, y) > 0.95


def test_the_same_seed_gives_the_same_model_from_any_container(model, blobs, tmp_path):
    x, y = blobs
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for container in (x.tolist(), pd.DataFrame(x), sparse.csc_array(x), mapped):
        np.testing.assert_allclose(fit(container, y).components_, model.components_, atol=1e-6)
    for container in (jnp.asarray(x), x.astype(np.float16)):
        assert accuracy(fit(container, jnp.asarray(y)), container, y) > 0.95
    assert not np.allclose(fit(x, y, random_state=1).components_, model.components_)


@pytest.mark.parametrize("names", [["a", "b", "c"], [-1, 5, 100], [0.0, 1.0, 2.0]])
def test_the_labels_names_do_not_matter(model, blobs, names):
    x, y = blobs
    np.testing.assert_array_equal(fit(x, np.array(names)[y]).components_, model.components_)


@pytest.mark.parametrize("marker", [-1, "?", np.nan])
def test_unlabelled_rows_make_no_class(blobs, marker):
    x, y = blobs
    labels = [marker if row < 20 else "abc"[label] for row, label in enumerate(y)]
    steps = TEmbedding(2, unlabeled=marker, random_state=0), NeighborClassifier(unlabeled=marker)
    pipeline = make_pipeline(*steps).fit(x, labels)
    assert list(pipeline.classes_) == ["a", "b", "c"]
    assert pipeline.score(x[:20], np.array(list("abc"))[y[:20]]) >= 0.95


def test_a_row_embeds_the_same_alone_or_among_a_million(model, blobs):
    before = pickle.dumps(model)
    many = model.transform(np.tile(blobs[0].astype(np.float32), (8400, 1)))
    np.testing.assert_array_equal(many[-120:], many[:120])
    np.testing.assert_array_equal(model.transform(blobs[0][5:6].astype(np.float32)), many[5:6])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.zeros(120), "one class"),
        (np.arange(120), "Every label is different"),
        ([0, 1], "120 rows"),
    ],
)
def test_useless_labels_are_refused(blobs, labels, cause):
    with pytest.raises(ValueError, match=cause):
        fit(blobs[0], labels)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_values_that_are_not_finite_are_located(model, blobs, value, cause):
    x = blobs[0].copy()
    x[17, 4] = value
    for call in (lambda: fit(x, blobs[1]), lambda: model.transform(x)):
        with pytest.raises(ValueError, match=f"{cause} at row 17, column 4"):
            call()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", 0), ("objective", "lmnn"), ("kernel", "cauchy"), ("alpha", 0)],
        *[("beta", -1), ("solver", "sgd"), ("batch_size", 1), ("max_epochs", 2.5)],
        *[("validation_fraction", 1), ("hidden_layers", 5), ("schedule", "fast")],
    ],
)
def test_a_bad_setting_is_named(blobs, name, value):
    with pytest.raises(ValueError, match=name):
        fit(*blobs, **{name: value})


def test_a_job_too_large_is_refused_with_its_size(blobs, monkeypatch):
    with pytest.raises(MemoryError, match=r"GiB.*Lower hidden_layers"):
        fit(*blobs, hidden_layers=(10**6, 10**6))
    monkeypatch.setattr(memory, "device_bytes", lambda: 2000)
    with pytest.raises(MemoryError, match="Lower batch_size"):
        fit(*blobs)


def test_grid_search_pandas_output_and_pickle(blobs):
    x, y = pd.DataFrame(blobs[0], columns=list("abcdef")), blobs[1]
    pipeline = make_pipeline(TEmbedding(2, max_epochs=3, random_state=0), NeighborClassifier(3))
    search = GridSearchCV(
        pipeline.set_output(transform="pandas"), {"tembedding__beta": [0.01, 0.1]}, cv=3
    )
    best = pickle.loads(pickle.dumps(clone(search).fit(x, y))).best_estimator_
    assert best.score(x, y) > 0.95
    assert list(best[0].transform(x).columns) == ["tembedding0", "tembedding1"]


def test_early_stopping_can_watch_the_accuracy_of_given_rows(blobs):
    (x, y), held = blobs, np.arange(120) % 4 == 0
    noisy = np.where(np.arange(120) % 12 == 0, 1, y)
    model = TEmbedding(2, stop_on="accuracy", patience=2, batch_size=32, random_state=0)
    z = model.fit(x, noisy, validation=held).transform(x)
    errors = [epoch["validation_loss"] for epoch in model.history_]
    by_k = knn_accuracies(z[held], noisy[held], z[~held], noisy[~held])
    assert min(errors) == pytest.approx(1 - np.mean(list(by_k.values()))) and min(errors) > 0.3
    assert len(errors) == model.best_epoch_ + 2 == np.argmin(errors) + 3
    with pytest.raises(ValueError, match="True or False"):
        model.fit(x, y, validation=np.flatnonzero(held))


@pytest.mark.slow
def test_fits_share_their_lower_rbms(blobs, tmp_path):
    shared = {"hidden_layers": (8,), "pretrain": True, "pretrain_epochs": 2, "max_epochs": 1}

    def points(d, folder):
        return TEmbedding(d, **shared, checkpoint_dir=folder, random_state=0).fit_transform(*blobs)

    points(3, tmp_path)
    np.testing.assert_array_equal(points(2, tmp_path), points(2, None))
    assert len(list(tmp_path.iterdir())) == 3


def test_hidden_layers_is_a_short_way_to_write_a_map_and_the_method_shows_what_ran(blobs):
    short = fit(*blobs, hidden_layers=(16,), max_epochs=3)
    long = fit(*blobs, map=core.mlp((16,), 2, dropout=0.2), max_epochs=3)
    np.testing.assert_array_equal(short.transform(blobs[0]), long.transform(blobs[0]))
    method = short.method_
    assert method.map == long.map and method.loss.objective is core.mcml and method.beta == 0
    assert (short.recipe_, method.solver.n_steps) == ("deep", 3)
    assert method.solver.learning_rate == pytest.approx(1e-3 * (2000 / 16) ** 0.5)
