"""Two random views of an image as a pair."""

import jax
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from jtemb import TEmbedding, check_gradients, core, load, save
from jtemb.core.views import random_views, viewed

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def stripes():
    """Level or upright stripes, of any phase and brightness, under noise."""
    rng, y = np.random.default_rng(0), np.arange(128) % 2
    waves = np.sin(1.2 * np.arange(12) + rng.uniform(0, 7, (128, 1)))[:, :, None] * np.ones(12)
    images = np.where(y[:, None, None], waves, waves.swapaxes(1, 2))
    return images + rng.normal(size=(128, 1, 1)) + 0.2 * rng.normal(size=images.shape), y


def test_a_minibatch_holds_each_row_twice_and_the_views_are_its_only_pairs():
    x, groups = np.arange(4.0)[:, None], np.array([[0, 3], [1, 2]])
    target = core.views(4, lambda key, x: x + jax.random.uniform(key, x.shape) / 2)
    batch = viewed(KEY, core.Batch(x, target, np.arange(4) < 3, groups))
    assert np.floor(batch.x).ravel().tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert len(np.unique(batch.x)) == 8 and batch.mask.sum() == 6
    np.testing.assert_array_equal(batch.y.similarity(batch.y), np.kron(np.eye(4), np.ones((2, 2))))
    assert np.sort(batch.groups).tolist() == [[0, 1, 6, 7], [2, 3, 4, 5]]


def test_a_view_is_a_part_of_the_image_mirrored_half_the_time_and_grey_a_fifth():
    ramp = np.linspace(0, 1, 16, dtype="f")[None, None, :, None] * np.ones((2000, 16, 1, 3), "f")
    seen = np.asarray(random_views(KEY, ramp + np.float32([0.3, 0, 0])))
    rises = (seen[:, 0, -1] - seen[:, 0, 0]).mean(axis=1)
    assert np.mean(rises > 0) == pytest.approx(0.5, abs=0.04)
    assert 0.2 < abs(rises).min() < 0.35 and abs(rises).max() < 1.41
    assert np.mean(np.ptp(seen[:, 0, 0], axis=1) < 1e-6) == pytest.approx(0.2, abs=0.03)


def test_the_gradient_through_views_matches_differences(stripes):
    assert check_gradients(core.linear(2), stripes[0][:6], core.views(6)).passed


@pytest.mark.slow
def test_a_network_finds_the_kinds_with_no_label(stripes, tmp_path):
    images, y = stripes
    model = TEmbedding(map=core.conv(2, widths=(8,)), target="views", max_epochs=40, random_state=0)
    z = model.fit_transform(images, y)
    assert KNeighborsClassifier().fit(z[:64], y[:64]).score(z[64:], y[64:]) > 0.9
    np.testing.assert_array_equal(model.fit_transform(images), z)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(images), z)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_the_linear_map_and_a_line_search_learn_from_views(stripes, solver):
    model = TEmbedding(map=core.linear(2), target="views", solver=solver, random_state=0)
    losses = [x["loss"] for x in model.set_params(max_epochs=12).fit(stripes[0]).history_]
    assert len(losses) > 1 and min(losses) < np.log(255) - 0.2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"target": "views"}, "needs a map"),
        ({"target": "views", "map": core.linear(2)}, "images"),
        ({"target": "views", "map": core.linear(2), "validation_fraction": 0.2}, "Early stopping"),
        ({"objective": "tsne"}, "deep map"),
        ({"spread": True, "objective": "pca"}, "spread"),
    ],
)
def test_what_cannot_go_together_is_refused(blobs, settings, cause):
    with pytest.raises(ValueError, match=cause):
        TEmbedding(**settings).fit(blobs[0])
