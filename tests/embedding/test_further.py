"""Losses with parameters of their own, callbacks, and training a fit further."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.base import clone

from jtemb import TEmbedding, core, load, save
from tests.embedding.test_own_code import accuracy
from tests.test_gradients import Proxies

KEY = jax.random.key(0)
ADAM = {"solver": "adam", "learning_rate": 0.05, "random_state": 0}


@pytest.mark.parametrize("solver", [core.lbfgs(), core.adam(0.05)], ids=["lbfgs", "adam"])
def test_the_core_trains_a_loss_with_parameters_and_follows_a_validation_curve(blobs, solver):
    (x, y), line = (blobs[0] / blobs[0].std(axis=0), blobs[1]), core.linear(2)
    options = {"objective": Proxies(), "solver": solver, "batch_size": 30, "n_epochs": 30}
    end = core.fit(KEY, line, x[::2], y[::2], validation=(x[1::2], y[1::2]), **options)
    z = line.apply(end.params, x[1::2])
    nearest = jnp.linalg.norm(z[:, None] - end.head["proxies"], axis=2).argmin(axis=1)
    assert np.mean(nearest == y[1::2]) > 0.9 and end.validation_losses.shape == (30,)
    batch = core.Batch(None, y[1::2], np.ones(60, bool), z=z)
    last = Proxies()(batch, core.Params(None, jnp.log(end.alpha), end.head))
    assert end.validation_losses[-1] == pytest.approx(float(last), rel=1e-3)


def test_a_sweep_over_a_losss_numbers_and_traced_labels(blobs):
    def last_loss(weight, y, n_classes=3):
        options = {"solver": core.adam(), "n_epochs": 1, "n_classes": n_classes}
        loss = core.CentreLoss(weight=weight)
        return core.fit(KEY, core.linear(2), blobs[0], y, objective=loss, **options).losses[0]

    low, middle, high = jax.jit(jax.vmap(last_loss, (0, None)))(jnp.arange(3.0), blobs[1])
    assert high - middle == pytest.approx(float(middle - low), rel=1e-4) and high > low
    with pytest.raises(ValueError, match="n_classes"):
        jax.jit(lambda y: last_loss(1.0, y, None))(blobs[1])


def test_such_a_loss_stops_early_resumes_and_is_saved(blobs, tmp_path):
    def die(epoch):
        seen.append(epoch)
        if len(seen) == 3:
            raise KeyboardInterrupt

    stopping = {"validation_fraction": 0.3, "stop_on": "objective", "max_epochs": 30}
    model, seen = TEmbedding(2, objective=Proxies(), learn_alpha=False, **stopping, **ADAM), []
    resumed = clone(model).set_params(checkpoint_dir=tmp_path, callback=die)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(*blobs)
    z = model.fit(*blobs).transform(blobs[0])
    assert seen[:3] + resumed.fit(*blobs).history_[3:] == seen == model.history_
    assert accuracy(z, blobs[1]) > 0.9 and model.alpha_ == 1 and model.head_[0].shape == (3, 2)
    save(resumed, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(blobs[0]), z)
    centred = TEmbedding(2, objective=core.CentreLoss(), max_epochs=1, **ADAM).fit(*blobs)
    assert pickle.loads(pickle.dumps(centred)).head_[0].shape == (3, 2)


def test_a_clone_shares_the_callback_and_trials_do_not_call_it(blobs, tmp_path):
    class Log:
        def write(self, epoch):
            self.lines = [*getattr(self, "lines", []), epoch["loss"]]

    model = clone(TEmbedding(2, objective="auto", max_epochs=2, callback=(log := Log()).write))
    assert [x["loss"] for x in model.fit(*blobs).history_] == getattr(log, "lines", [])
    members = TEmbedding(2, n_members=2, max_epochs=2, callback=(log := Log()).write, **ADAM)
    assert [x["loss"] for x in members.fit(*blobs).history_] == log.lines


@pytest.mark.parametrize(
    "arguments",
    [
        {"objective": Proxies(), **ADAM},
        {"hidden_layers": (8,), "dropout": 0, **ADAM},
        {"objective": "mcml", "n_iterations": 1, "schedule": "pooled", "random_state": 0},
    ],
    ids=["loss", "deep", "pooled"],
)
def test_a_warm_start_goes_on_where_the_fit_ended(blobs, arguments, tmp_path):
    model = TEmbedding(2, max_epochs=2, warm_start=True, **arguments).fit(*blobs)
    first, mean = [x["loss"] for x in model.history_], model.mean_
    save(model, tmp_path / "model")
    for again in (load(tmp_path / "model").set_params(objective=model.objective), model):
        losses = [x["loss"] for x in again.fit(*blobs).history_]
        assert losses[:2] == first and losses[2] < first[1] and again.best_epoch_ == 4
    np.testing.assert_array_equal(model.fit(blobs[0][:60], blobs[1][:60]).mean_, mean)
    z = model.transform(blobs[0])
    with pytest.raises(ValueError, match="warm_start needs the map"):
        model.set_params(n_components=3).fit(*blobs)
    np.testing.assert_array_equal(model.transform(blobs[0]), z)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"objective": Proxies}, "an instance"),
        ({"objective": Proxies(), "kernel": "gaussian"}, "its own kernel"),
        ({"objective": Proxies(), "hidden_layers": (4,), "tsne_weight": 1}, "cannot be added"),
        ({"callback": "log.csv"}, "callback must"),
        ({"warm_start": True, "n_members": 2}, "rules out n_members"),
        ({"map": core.Map(lambda key, x: {"rng": key}, lambda w, x: x)}, r"\['rng'\] is not"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(blobs, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        TEmbedding(**arguments).fit(*blobs)
