import pickle

import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from jtemb import PatchFeatures


def small(**arguments):
    defaults = {"patch_size": 4, "n_patches": 2000, "n_rounds": 2, "random_state": 0}
    return PatchFeatures(16, **defaults | arguments)


@pytest.fixture(scope="module")
def fitted(digits):
    return small().fit(digits[0])


def test_digits_up_to_sixteen_give_standardised_useful_features(digits):
    search = GridSearchCV(
        make_pipeline(small(), RidgeClassifier()), {"patchfeatures__n_rounds": [2]}, cv=2
    )
    assert search.fit(*digits).best_score_ > 0.8
    features = clone(small()).set_output(transform="pandas").fit_transform(digits[0])
    assert features.shape == (256, 64) and features.columns[0] == "patchfeatures0"
    np.testing.assert_allclose(features.mean(), 0, atol=1e-5)
    assert 0.5 < features.std(ddof=0).max() < 1


@pytest.mark.parametrize("shape", [(45, 45, 3), (112, 92), (10, 10, 5)])
def test_any_size_and_channel_count(rng, shape):
    model = small(dictionary="random")
    features = model.fit_transform(rng.integers(256, size=(4, *shape), dtype=np.uint8))
    assert features.shape == (4, 64) and np.isfinite(features).all()
    assert model.contrast_


def test_floats_and_bytes_give_the_same_features(digits):
    as_bytes = digits[0] * 15
    features = [small(dictionary="random").fit_transform(x) for x in (as_bytes, as_bytes / 255)]
    np.testing.assert_allclose(*features, atol=1e-3)


def test_the_scale_is_fixed_at_fit_and_rows_do_not_depend_on_their_batch(fitted, digits):
    before, images = pickle.dumps(fitted), digits[0].copy()
    images[0] //= 2
    np.testing.assert_allclose(
        fitted.transform(images[:1]), fitted.transform(images)[:1], atol=1e-5
    )
    assert pickle.dumps(fitted) == before
    with pytest.raises(ValueError, match="at fit they ran from 0 to 16"):
        fitted.transform(images / 255)


@pytest.mark.parametrize("contrast", [False, True])
def test_blank_images_give_finite_features(digits, contrast):
    images = digits[0].copy()
    images[0], images[1] = 0, 16
    assert np.isfinite(small(contrast=contrast).fit_transform(images)).all()


def test_the_seed_fixes_the_atoms_and_extra_images_reach_them(fitted, digits, rng):
    np.testing.assert_array_equal(small().fit(digits[0]).atoms_, fitted.atoms_)
    wider = small().fit(digits[0], extra_images=[rng.integers(17, size=(200, 11, 6))])
    assert wider.atoms_.shape == fitted.atoms_.shape and not np.allclose(
        wider.atoms_, fitted.atoms_
    )


def test_under_x64(fitted, digits):
    with jax.enable_x64():
        features = fitted.transform(digits[0])
        assert np.isfinite(small().fit_transform(digits[0])).all()
    np.testing.assert_allclose(features, fitted.transform(digits[0]), atol=1e-4)


def test_constant_features_are_an_error(digits):
    for model, images in (
        (small(), np.ones((256, 8, 8))),
        (small(value_range=(0, 65535)), digits[0]),
    ):
        with pytest.raises(ValueError, match="constant"):
            model.fit(images)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((2, 3, 8, 8), r"\(2, 3, 8, 8\).*channels first"),
        ((2, 3, 8), r"4x4 patch.*\(2, 3, 8, 1\)"),
        ((2, 8, 8, 3), r"\(2, 8, 8, 3\).*\(4, 4, 1\)"),
        ((2, 64), r"\(2, 64\)"),
    ],
)
def test_wrong_shapes_are_named(fitted, rng, shape, cause):
    with pytest.raises(ValueError, match=cause):
        fitted.transform(16 * rng.random(shape))


def test_nan_pixels_and_oversized_jobs_are_refused(digits):
    with pytest.raises(ValueError, match="NaN"):
        small().fit(np.full((2, 8, 8), np.nan))
    with pytest.raises(MemoryError, match=r"GiB.*Lower n_atoms"):
        PatchFeatures(10**10, patch_size=4).fit(digits[0])


def test_contrast_is_normalised_but_for_drawings_on_a_blank_ground(digits, rng):
    features = PatchFeatures(8, patch_size=4, n_patches=500, n_rounds=1, random_state=0)
    assert not features.fit(digits[0]).contrast_ and not features.fit(16 - digits[0]).contrast_
    assert features.fit(rng.integers(255, size=(20, 8, 8))).contrast_
