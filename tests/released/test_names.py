"""Programs written against the released names. Only an entry in the changelog may change one."""

import inspect
import pickle
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.base import clone

import jtemb
from jtemb import classify, data, embedding, features, objectives

KEY = jax.random.key(0)
SHARED = {"verbose": True, "random_state": None}
ESTIMATORS = {
    "PatchFeatures": dict(
        n_atoms=4000, patch_size=9, dictionary="omp", contrast="auto", pool_size=4, pool_grid=2,
        value_range=None, n_patches="auto", n_rounds=50, **SHARED,
    ),
    "LayeredFeatures": dict(n_atoms=1024, pool_grid=4, value_range=None, **SHARED),
    "TEmbedding": dict(
        objective=None, kernel="t", alpha="auto", learn_alpha=True,
        hidden_layers=(), unlabeled=None, normalization=None, beta="auto", solver="auto",
        pretrain="auto", standardize="auto", batch_size="auto", max_epochs="auto",
        validation_fraction=None, schedule="paper", tsne_weight="auto", autoencoder_weight="auto",
        perplexity=10, checkpoint_dir=None, **SHARED,
    ),
    "NeighborClassifier": {"n_neighbors": "auto", "unlabeled": None, "random_state": None},
    "BinaryCodes": dict(n_bits=64, noise=2.0, **SHARED),
}  # fmt: skip
FUNCTIONS = {
    "preset": "name * random_state",
    "save": "model path",
    "load": "path",
    "objectives.mcml": "z y alpha * normalization mask",
    "objectives.cmm": "z y alpha * normalization mask",
    "objectives.nca": "z y alpha * normalization mask",
    "features.fit_whitening": "patches epsilon",
    "features.whiten": "patches whitening",
    "features.learn_dictionary": "key patches n_atoms * method n_rounds progress",
    "features.encode": "images whitening atoms encoding * map_limit at_once",
    "features.Encoding": "patch_size contrast contrast_step threshold pool_size pool_grid",
    "embedding.fit": "key x y n_components * objective beta max_epochs",
    "classify.nearest_neighbors": "queries stored k",
    "classify.hamming_neighbors": "queries stored k",
    "classify.knn_accuracies": "queries query_labels stored stored_labels ks",
    "classify.fit_svm": "x y penalty * tolerance max_iterations",
    "data.load_dataset": "name data_dir",
}


def find(dotted):
    module, _, name = dotted.rpartition(".")
    return getattr(getattr(jtemb, module) if module else jtemb, name)


@pytest.mark.parametrize(("name", "defaults"), ESTIMATORS.items())
def test_estimators_keep_their_arguments_and_defaults(name, defaults):
    assert find(name)().get_params().items() >= defaults.items()
    first = next(iter(inspect.signature(find(name)).parameters))
    given = clone(find(name)(7, **{key: defaults[key] for key in defaults.keys() - {first}}))
    assert given.get_params()[first] == 7


@pytest.mark.parametrize(("name", "arguments"), FUNCTIONS.items())
def test_functions_keep_their_arguments_in_order(name, arguments):
    positional, _, keywords = (part.split() for part in arguments.partition("*"))
    signature = inspect.signature(find(name))
    bound = signature.bind(*positional, **{key: key for key in keywords})
    assert bound.arguments == {key: key for key in positional + keywords}


def test_every_name_on_the_api_page_exists():
    page = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    names = set(re.findall(r"`jtemb\.([\w.]+)", page))
    assert names >= {*ESTIMATORS, *FUNCTIONS} - {
        *("objectives.cmm", "objectives.nca", "features.Encoding")
    }
    assert all(find(name) is not None for name in names)
    words = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", page))))
    assert words >= {*jtemb.__all__, *jtemb.core.__all__}


def test_the_image_estimators_and_presets(digits, tmp_path):
    images, labels = digits
    patches = jtemb.PatchFeatures(16, patch_size=4, n_patches=2000, n_rounds=2, random_state=0)
    patches.fit(images, extra_images=[images[:9]])
    assert patches.atoms_.shape == (16, 16) and patches.value_range_.tolist() == [0, 16]
    assert patches.mean_.shape == patches.scale_.shape == (64,) and patches.contrast_ is False

    model = jtemb.preset("best", random_state=0)
    assert list(model.named_steps) == ["features", "embedding", "neighbors"]
    model.set_params(features__n_atoms=8, embedding__n_components=8).fit(images, labels)
    assert len(model[0].layers_) == 2 and model[0].mean_.shape == (128,)
    assert set(model[0].layers_[0]) == {"settings", "whitening", "atoms", "mixing"}
    assert model[0].layers_[0]["whitening"].matrix.shape == (25, 25)
    assert model[0].value_range_.tolist() == [0, 16]
    jtemb.save(model, tmp_path / "model")
    for copy in (jtemb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(images), model.predict(images))
    assert jtemb.preset("best-mirror")[0].symmetry == "mirror"
    assert jtemb.preset("paper")[0].n_atoms == 4000


def test_the_estimators_on_rows(blobs):
    x, y = blobs
    line = jtemb.TEmbedding(2, random_state=0).fit(x, y)
    z = line.transform(x)
    assert jtemb.TEmbedding(max_epochs=1).fit_transform(x, y).shape == (120, 50)
    np.testing.assert_allclose(z, (x - line.mean_) @ line.components_.T, atol=1e-4)
    assert list(line.history_[0]) == [
        *("loss", "validation_loss", "alpha", "n_evaluations", "n_refused")
    ]
    assert line.stop_reason_ in ("max_epochs", "no_improvement", "converged", "interrupted")
    assert isinstance(line.alpha_, float) and line.best_epoch_ == len(line.history_)

    neighbors = jtemb.NeighborClassifier().fit(z, y)
    assert neighbors.n_neighbors_ in (1, 3, 5, 10, 15, 20, 25)
    assert neighbors.classes_.tolist() == [0, 1, 2] and np.mean(neighbors.predict(z) == y) > 0.9
    assert neighbors.predict_proba(z).shape == (120, 3)
    assert neighbors.kneighbors(z, 1)[1].ravel().tolist() == list(range(120))

    hasher = jtemb.BinaryCodes(8, random_state=0).fit(z)
    bits = (z - hasher.mean_) @ hasher.components_.T + hasher.bias_ > 0
    codes = hasher.transform(z)
    assert np.mean(np.packbits(bits, axis=1, bitorder="little") == codes) > 0.98
    assert not classify.hamming_neighbors(codes, codes, 1)[0].any()


def test_the_functions_for_notebooks(blobs, rng):
    digits = data.load_dataset("digits", data_dir=None)
    assert isinstance(digits, data.Dataset) and digits.class_names[3] == "3"
    assert digits.unlabeled_images is None and digits.folds is None
    assert len(digits.train_labels) + len(digits.test_labels) == 1797
    patches = digits.train_images[:, 2:6, 2:6].reshape(-1, 16) / np.float32(16)
    whitening = features.fit_whitening(patches, epsilon=0.1)
    assert isinstance(whitening.mean, np.ndarray) and whitening.matrix.shape == (16, 16)
    white = features.whiten(patches, whitening)
    atoms = features.learn_dictionary(KEY, white, 8, method="omp", n_rounds=2)
    assert isinstance(atoms, np.ndarray) and atoms.shape == (8, 16)
    encoding = features.Encoding(patch_size=4, contrast=False)
    assert features.encode(digits.test_images[:3] / 16, whitening, atoms, encoding).shape == (3, 32)

    x, y = (blobs[0] - blobs[0].mean(axis=0)) / blobs[0].std(axis=0), blobs[1]
    end = embedding.fit(KEY, x, y, 2, objective=objectives.mcml, beta=0.01, max_epochs=2)
    assert isinstance(end.history, list) and end.history[0].loss > 0 and end.best_epoch == 2
    assert end.weights.shape == (2, 6) and end.alpha > 0 and isinstance(end.stop_reason, str)
    z = x @ end.weights.T
    for objective in (objectives.mcml, objectives.cmm, objectives.nca):
        assert objective(z, y, end.alpha) < objective(z, rng.permutation(y), end.alpha)
    distances, numbers = classify.nearest_neighbors(z, z, 1)
    assert not distances.any() and numbers.ravel().tolist() == list(range(120))
    assert classify.knn_accuracies(z, y, z, y, [1]) == {1: 1.0}
    svm = classify.fit_svm(x, y, penalty=0.03, tolerance=1e-3)
    assert svm.converged and svm.weights.shape == (3, 6) and svm.bias.shape == (3,)
    assert np.mean(svm.predict(x) == y) > 0.95


def test_the_tiled_pass():
    def count(tile, axis):
        return (tile.valid & tile.similarity & (tile.squared_distance >= 0)).sum(axis)

    z, y, mask = np.eye(4, dtype="f"), np.arange(4) // 2, np.ones(4, bool)
    assert jtemb.core.summarize_pairs(count, z, y, mask, by_row=False).sum() == 2
    assert set(objectives.OBJECTIVES) >= {"mcml", "cmm", "nca"}
