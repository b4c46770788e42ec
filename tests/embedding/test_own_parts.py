"""A user's kernel, distance, sampler and coder, in the estimators."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import jtemb
from jtemb import NeighborClassifier, PatchFeatures, TEmbedding, core, features
from tests.plain import laplace, uneven, uneven_cdist

pytestmark = pytest.mark.slow
QUICK = {"objective": "mcml", "max_epochs": 2, "random_state": 0}


@pytest.fixture(scope="module")
def noisy():
    rng, y = np.random.default_rng(0), np.arange(150) % 3
    return rng.normal(size=(150, 5)) + np.eye(5)[y], y


@pytest.fixture(scope="module")
def model(noisy):
    embedding = TEmbedding(3, kernel=laplace, distance=uneven, alpha=1, **QUICK)
    return make_pipeline(embedding, NeighborClassifier(1)).fit(noisy[0][:100], noisy[1][:100])


def test_a_model_uses_the_distance_that_it_was_trained_with(model, noisy):
    x, y = noisy
    squared = uneven_cdist(model[0].transform(x[100:]), model[0].transform(x[:100]))
    np.testing.assert_array_equal(model.predict(x[100:]), y[squared.argmin(axis=1)])
    found = jtemb.search(model, x[100:], 2)
    np.testing.assert_array_equal(found.index, squared.argsort(axis=1)[:, :2].ravel())
    np.testing.assert_allclose(found["distance"] ** 2, np.sort(squared)[:, :2].ravel(), atol=1e-4)
    assert model[0].method_.loss.distance.function is uneven and model[0].alpha_ != 1
    again = pickle.loads(pickle.dumps(model[0].transform(x)))
    assert NeighborClassifier().fit(again[:100], y[:100]).distance_ is uneven


def test_the_calibrated_vote_does_too(noisy):
    (x, y), embedding = noisy, TEmbedding(3, distance=uneven, **QUICK)
    model = jtemb.calibrate(make_pipeline(embedding, NeighborClassifier()).fit(x, y), x)
    new = x[:20] + 0.3
    squared = uneven_cdist(model[0].transform(new), model[0].transform(x))
    kernel, reasons = model[-1].vote_.kernel, jtemb.explain(model, new[:1], k=150)
    weights = np.exp(core.log_kernel(squared[0] / kernel.width, kernel.alpha))
    ratios = (reasons["weight"] / weights[reasons.index]).groupby(reasons["label"])
    np.testing.assert_allclose(ratios.min(), ratios.max(), rtol=1e-2)
    traced = jtemb.as_function(model, output="probabilities")(new)
    np.testing.assert_allclose(traced, model.predict_proba(new), atol=1e-4)


def test_a_file_asks_for_its_distance_again(model, noisy, tmp_path):
    jtemb.save(model, tmp_path / "model.jtemb")
    for answer in (lambda m: m.predict(noisy[0]), lambda m: jtemb.search(m, noisy[0], 2)["match"]):
        loaded = jtemb.load(tmp_path / "model.jtemb")
        with pytest.raises(NotFittedError, match=r"set_params\(distance="):
            answer(loaded)
        loaded[0].set_params(distance=uneven)
        np.testing.assert_array_equal(answer(loaded), answer(model))


@pytest.mark.parametrize("layers", [(), (16,)])
def test_cosine_gives_points_of_length_one(blobs, layers):
    embedding = TEmbedding(3, hidden_layers=layers, distance="cosine", validation_fraction=0.2)
    model = make_pipeline(embedding.set_params(random_state=0), NeighborClassifier()).fit(*blobs)
    np.testing.assert_allclose(np.linalg.norm(model[0].transform(blobs[0]), axis=1), 1, rtol=1e-5)
    assert model[0].method_.loss.distance == "cosine" and model.score(*blobs) > 0.95


def test_a_distance_with_no_slope_at_zero_is_named(blobs):
    def manhattan_root(a, b):
        return jnp.sqrt(((a[:, None] - b) ** 2).sum(-1))

    with pytest.raises(ValueError, match="where two points coincide"):
        TEmbedding(2, distance=manhattan_root).fit(*blobs)


def test_a_balanced_sampler_follows_the_rows_that_are_trained_on(blobs, tmp_path):
    x, y = blobs
    names = np.array(["c", "a", "b"])[y]
    embedding = TEmbedding(2, sampler=core.balanced(names, 2, 8), random_state=0)
    embedding.set_params(validation_fraction=0.2, checkpoint_dir=str(tmp_path)).fit(x, names)
    assert embedding.method_.sampler.n_batches == 6 and len(embedding.method_.sampler.classes) == 96
    model = make_pipeline(embedding, NeighborClassifier())
    assert cross_val_score(model, x, names, cv=2, error_score="raise").min() > 0.9
    jtemb.save(embedding, tmp_path / "model.jtemb")
    with pytest.raises(ValueError, match=r"set_params\(sampler="):
        jtemb.load(tmp_path / "model.jtemb").fit(x, y)
    with pytest.raises(ValueError, match="rules out batch_size"):
        embedding.set_params(batch_size=50).fit(x, y)


def test_a_lookup_embeds_a_graph_in_minibatches_too():
    ring = np.c_[np.arange(60), (np.arange(60) + 1) % 30 + 30 * (np.arange(60) >= 30)]
    target, rows = core.given_pairs(ring, 60, weights=np.ones(60)), np.arange(60)[:, None]
    for batch_size in (60, 40):
        embedding = TEmbedding(map=core.lookup(60, 2), alpha=1, learn_alpha=False, random_state=0)
        z = embedding.set_params(batch_size=batch_size, max_epochs=30).fit_transform(rows, target)
        along = np.median(np.linalg.norm(z[ring[:, 0]] - z[ring[:, 1]], axis=1))
        assert along < 0.2 * np.median(np.linalg.norm(z[:, None] - z, axis=2))


def test_the_threshold_is_the_papers_and_is_saved(digits, tmp_path):
    images = digits[0][:40]
    stage = PatchFeatures(8, patch_size=3, threshold=0.6, contrast=True, random_state=0).fit(images)
    whitening = core.fit_whitening(np.eye(9))._make(
        (stage.whitening_mean_, stage.whitening_matrix_)
    )
    encoding = features.Encoding(patch_size=3, threshold=0.6)
    expected = features.encode(images[..., None] / 16, whitening, stage.atoms_, encoding)
    jtemb.save(stage, tmp_path / "stage.jtemb")
    found = jtemb.load(tmp_path / "stage.jtemb").codes(images)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_function_a_subclass_and_a_built_in_coder_are_all_obeyed(digits, tmp_path):
    def rectified(patches, atoms):
        return jnp.maximum(patches @ atoms.T, 0)

    class Rectified(core.TanhCoder):
        def __call__(self, patches, atoms):
            return rectified(patches, atoms)

    images, options = digits[0][:40], {"patch_size": 3, "random_state": 0}
    paper = PatchFeatures(8, **options).fit_transform(images)
    built_in = PatchFeatures(8, coder=core.Coder(both_signs=False), **options).fit(images)
    jtemb.save(built_in, tmp_path / "stage.jtemb")
    expected = jtemb.load(tmp_path / "stage.jtemb").transform(images)
    assert abs(expected - paper).max() > 0.1
    for coder in (rectified, Rectified()):
        own = PatchFeatures(8, coder=coder, **options).fit(images)
        np.testing.assert_allclose(own.transform(images), expected, atol=1e-3)
    jtemb.save(own, tmp_path / "stage.jtemb")
    with pytest.raises(NotFittedError, match=r"set_params\(coder="):
        jtemb.load(tmp_path / "stage.jtemb").transform(images)
    with pytest.raises(ValueError, match="threshold is the paper's"):
        PatchFeatures(8, coder=rectified, threshold=0.1, **options).fit(images)
