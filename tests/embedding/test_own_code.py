"""`TEmbedding` with a user's objective, map, optimiser or target."""

import pickle
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier

from jtemb import TEmbedding, core, load, save
from jtemb.run.callbacks import Hooks


def accuracy(z, y):
    return KNeighborsClassifier(3).fit(z[::2], y[::2]).score(z[1::2], y[1::2])


@dataclass
class Weighted:
    weight: float

    def __call__(self, z, y, alpha, *, mask):
        return self.weight * jnp.sum(z**2, where=mask[:, None])


class Plain(Weighted):
    __hash__, __eq__ = object.__hash__, object.__eq__


@pytest.mark.parametrize("kind", [Weighted, Plain])
def test_an_objective_that_changed_is_compiled_again(blobs, kind):
    objective = kind(1.0)
    model = TEmbedding(2, objective=objective, beta=0, solver="adam", max_epochs=1, random_state=0)
    first = model.fit(*blobs).history_[0]["loss"]
    objective.weight = 3.0
    assert model.fit(*blobs).history_[0]["loss"] == pytest.approx(3 * first)


def closure(weights):
    return lambda z, y, alpha, *, mask: jnp.sum(weights * z**2, where=mask[:, None])


def scaling(gain):
    return core.Map(lambda key, x: jnp.ones(6), lambda w, x: gain * w * x)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda n: {"objective": closure(np.array([1.0, n]))},
        lambda n: {"objective": Weighted(1.0), "map": scaling(n)},
        lambda n: {"objective": Weighted(1.0), "solver": optax.sgd(n / 1e4)},
    ],
    ids=["objective", "map", "solver"],
)
def test_only_the_same_code_resumes_a_checkpoint(blobs, tmp_path, arguments):
    def first_step_of_a_killed_fit(number):
        steps = []

        def die(stage, done, total):
            steps.append(done)
            if done == 2:
                raise KeyboardInterrupt

        shared = {"solver": "adam", "checkpoint_dir": tmp_path, "random_state": 0}
        with pytest.raises(KeyboardInterrupt):
            TEmbedding(2, **shared | arguments(number)).fit(*blobs, hooks=Hooks(die))
        return steps[0]

    assert [first_step_of_a_killed_fit(number) for number in (1.0, 2.0, 1.0)] == [0, 0, 1]


def convolution():
    def init(key, images):
        kernel, top = jax.random.split(key)
        return {
            "kernel": jax.random.normal(kernel, (3, 3, 1, 8)) / 3,
            "top": jax.random.normal(top, (288, 10)) / 50,
        }

    def apply(params, images):
        layout = ("NHWC", "HWIO", "NHWC")
        maps = jax.lax.conv_general_dilated(
            images, params["kernel"], (1, 1), "VALID", dimension_numbers=layout
        )
        return jax.nn.relu(maps).reshape(len(images), -1) @ params["top"]

    return core.Map(init, apply)


def test_a_network_of_ones_own_on_images_with_an_optax_optimiser(digits, tmp_path):
    images, labels = digits[0][..., None], digits[1]
    model = TEmbedding(map=convolution(), solver=optax.adamw(0.01), max_epochs=30, random_state=0)
    z = model.fit(images[::2], labels[::2]).transform(images)
    assert z.shape == (256, 10) and accuracy(z, labels) > 0.85
    assert len(set(model.mean_)) == 1 and len(model.get_feature_names_out()) == 10
    scaled = (images - model.mean_[0]) / model.scale_[0]
    np.testing.assert_allclose(model.map.apply(model.params_, scaled.astype("f")), z, atol=1e-4)
    with pytest.raises(ValueError, match=r"\(2, 8, 7, 1\).*\(8, 8, 1\)"):
        model.transform(images[:2, :, :7])

    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"set_params\(map="):
        loaded.transform(images)
    with pytest.raises(ValueError, match="other shapes"):
        loaded.set_params(map=core.linear(10)).transform(images)
    np.testing.assert_array_equal(loaded.set_params(map=convolution()).transform(images), z)


@pytest.mark.parametrize("map_", [core.linear(2), core.mlp((16,), 2)], ids=["linear", "mlp"])
def test_jtembs_own_maps_are_cloned_pickled_and_saved_whole(blobs, map_, tmp_path):
    model = clone(TEmbedding(map=map_, random_state=0)).fit(*blobs)
    z = model.transform(blobs[0])
    save(model, tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.map == map_
        np.testing.assert_array_equal(copy.transform(blobs[0]), z)
    assert accuracy(z, blobs[1]) > 0.95


def test_a_changed_copy_of_a_built_in_map_is_not_taken_for_it():
    line = core.linear(2)
    assert line == core.linear(2) != replace(line, penalty=lambda weights: abs(weights).sum())
    assert line != core.linear(3) and line != core.linear(2, precision="bfloat16")


def test_a_map_of_ones_own_can_have_the_rows_as_they_are(blobs):
    model = TEmbedding(map=scaling(1.0), standardize=False, max_epochs=1).fit(*blobs)
    np.testing.assert_allclose(model.transform(blobs[0]), model.params_ * blobs[0], rtol=1e-5)


@pytest.mark.slow
def test_values_and_given_pairs_as_targets(blobs):
    x, y = blobs
    z = TEmbedding(1, objective="cmm", random_state=0).fit_transform(x, core.values(x[:, 3]))
    assert abs(spearmanr(z[:, 0], x[:, 3]).statistic) > 0.99
    pairs = core.given_pairs(np.column_stack([np.arange(117), np.arange(3, 120)]), 120)
    model = TEmbedding(2, batch_size=32, validation_fraction=0.3, max_epochs=5, random_state=0)
    assert accuracy(model.fit_transform(x, pairs), y) > 0.9


def test_the_solvers_numbers_and_the_precision_are_used(blobs):
    def fit(**arguments):
        return TEmbedding(2, max_epochs=1, random_state=0, **arguments).fit(*blobs)

    assert (
        2 <= fit(n_iterations=1).history_[0]["n_evaluations"] < fit().history_[0]["n_evaluations"]
    )
    slow, fast = (fit(solver="adam", learning_rate=rate) for rate in (0.001, 0.101))
    np.testing.assert_allclose(abs(fast.components_ - slow.components_) * fast.scale_, 0.1, 1e-2)
    rounded = slow.transform(blobs[0]) - slow.set_params(precision="bfloat16").transform(blobs[0])
    assert 1e-4 < abs(rounded).max() < 0.05


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"map": "conv"}, "core.Map"),
        ({"map": core.linear(2), "hidden_layers": (4,)}, "hidden_layers"),
        ({"map": scaling(1.0), "schedule": "pooled"}, "schedule"),
        ({"learning_rate": 0.1}, "learning_rate is for"),
        ({"learning_rate": 0, "solver": "adam"}, "learning_rate must"),
        ({"n_iterations": 3, "solver": "adam"}, "n_iterations is for"),
        ({"precision": "half"}, "precision"),
    ],
)
def test_settings_that_do_not_go_together_are_named(blobs, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        TEmbedding(2, **arguments).fit(*blobs)


def test_a_target_of_another_length_or_with_nan_is_refused(blobs):
    with pytest.raises(ValueError, match="120 rows"):
        TEmbedding(2).fit(blobs[0], core.values(np.arange(9.0)))
    with pytest.raises(ValueError, match="NaN"):
        TEmbedding(2).fit(blobs[0], core.values(np.append(np.arange(119.0), np.nan)))
