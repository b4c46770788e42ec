import copy

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from jtemb import LayeredFeatures, TEmbedding, load, preset, save


@pytest.fixture(scope="module")
def fitted(digits):
    return LayeredFeatures(8, random_state=0).fit(digits[0])


def test_the_features_tell_digits_apart(fitted, digits):
    features, labels = fitted.transform(digits[0]), digits[1]
    assert features.shape == (256, 128) and len(fitted.get_feature_names_out()) == 128
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 10, rtol=1e-4)
    neighbors = KNeighborsClassifier(1).fit(features[:192], labels[:192])
    assert neighbors.score(features[192:], labels[192:]) > 0.7


def test_mirror_images_get_the_same_features_only_when_asked(fitted, digits):
    images, mirrored = digits[0], digits[0][:, :, ::-1]
    assert not np.allclose(fitted.transform(images), fitted.transform(mirrored), atol=0.1)
    blind = copy.copy(fitted).set_params(symmetry="mirror")
    blind.fit_standardizer(images)
    np.testing.assert_allclose(blind.transform(images), blind.transform(mirrored), atol=1e-5)


def test_a_saved_model_gives_the_same_features_and_blank_images_stay_finite(
    fitted, digits, tmp_path
):
    save(fitted, tmp_path / "model")
    images = digits[0].copy()
    images[0] = 0
    features = load(tmp_path / "model").transform(images)
    np.testing.assert_array_equal(features, fitted.transform(images))
    assert np.isfinite(features).all()


def test_images_of_another_size_get_features_of_the_same_length(fitted, rng):
    features = fitted.transform(16 * rng.random((1, 3, 70)))
    assert features.shape == (1, 128) and np.isfinite(features).all()


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"n_atoms": 1}, ValueError, "n_atoms"),
        ({"pool_grid": 0}, ValueError, "pool_grid"),
        ({"symmetry": "yes"}, ValueError, "symmetry"),
        ({"value_range": (3, 1)}, ValueError, "value_range"),
        ({"n_atoms": 10**6}, MemoryError, "n_atoms"),
    ],
)
def test_bad_arguments_are_named(digits, arguments, error, cause):
    with pytest.raises(error, match=cause):
        LayeredFeatures(**arguments).fit(digits[0])


def test_another_channel_count_names_the_shapes(fitted):
    with pytest.raises(ValueError, match=r"\(2, 8, 8, 3\) have 3 channel.*have 1"):
        fitted.transform(np.ones((2, 8, 8, 3)))


def test_the_best_preset_fits_and_the_papers_keeps_the_defaults(digits):
    model = preset("best", random_state=0).set_params(features__n_atoms=8)
    model.set_params(embedding__n_components=8).fit(digits[0][:192], digits[1][:192])
    assert model.score(digits[0][192:], digits[1][192:]) > 0.8
    assert preset("best-mirror")["features"].symmetry == "mirror"
    paper = preset("paper")
    assert (paper[0].n_atoms, paper[1].schedule, paper[1].beta) == (4000, "paper", "auto")
    with pytest.raises(ValueError, match="'best-mirror'"):
        preset("fastest")


def test_the_scaled_penalty_counts_labelled_rows_and_other_words_are_refused(blobs):
    x, y = blobs
    scaled, given = (
        TEmbedding(2, beta=beta, max_epochs=1, random_state=0).fit(x, y).components_
        for beta in ("scaled", 0.3 / 120**0.5)
    )
    np.testing.assert_array_equal(scaled, given)
    with pytest.raises(ValueError, match=r"beta.*'large'"):
        TEmbedding(beta="large").fit(x, y)
