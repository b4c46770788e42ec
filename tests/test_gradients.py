import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jtemb import check_gradients, core
from jtemb.core.unlabeled import SemiSupervisedLoss


@pytest.fixture
def rows(blobs):
    return blobs[0][:24] / 10, blobs[1][:24]


@jax.custom_jvp
def slightly_wrong(x):
    return x


slightly_wrong.defjvp(lambda x, slope: (x[0], 1.001 * slope[0]))


class Proxies(core.Loss):
    def __init__(self, seen=lambda x: x):
        self.seen = seen

    def init(self, key, n_classes, d):
        return {"proxies": jax.random.normal(key, (n_classes, d)), "scale": jnp.ones(())}

    def __call__(self, batch, params, key=None):
        squared = jnp.sum((batch.z[:, None] - self.seen(params.head["proxies"])) ** 2, axis=2)
        logs = jax.nn.log_softmax(params.head["scale"] * core.log_kernel(squared, params.alpha))
        return -jnp.take_along_axis(logs, batch.y[:, None], 1).mean(where=batch.mask[:, None])


def test_a_loss_with_parameters_passes_and_each_has_a_name(rows):
    check = check_gradients(core.mlp((3,), 2), *rows, objective=Proxies())
    assert check.passed and len(check.errors) == 7 and "head['proxies']" in check.errors
    assert len(check.figure.axes[0].lines) == 8 and not jax.enable_x64.value


@pytest.mark.parametrize("fault", [slightly_wrong, jax.lax.stop_gradient])
def test_a_wrong_gradient_fails_by_name(rows, fault):
    check = check_gradients(core.linear(2), *rows, objective=Proxies(fault))
    assert not check and check.failed == ["head['proxies']"] and "proxies" in repr(check)


def test_a_gradient_that_is_nan_fails_and_a_frozen_part_can_be_skipped(rows):
    def distances(z, y, alpha, *, mask):
        return jnp.sqrt(jnp.sum((z[:, None] - z) ** 2, axis=2)).mean()

    assert check_gradients(core.linear(2), *rows, objective=distances).failed == ["weights"]
    frozen = Proxies(jax.lax.stop_gradient)
    assert check_gradients(core.linear(2), *rows, objective=frozen, skip=["head['p"]).passed


def test_any_target_and_the_training_path_of_a_map(rows):
    line = core.linear(2)
    faulty = core.Map(
        line.init,
        line.apply,
        apply_training=lambda w, x, key: (line.apply(slightly_wrong(w), x), w),
    )
    values = core.values(rows[0][:, 0])
    assert check_gradients(line, rows[0], values, objective=core.cmm).passed
    assert check_gradients(faulty, rows[0], values, objective=core.cmm).failed == ["weights"]


@pytest.mark.parametrize("gaussian", [False, True])
def test_the_terms_over_unlabelled_rows(rows, gaussian):
    class Terms(core.Loss):
        def init(self, key, n_classes, d):
            return core.mlp((3,), 6).init(key, np.eye(d))

        def __call__(self, batch, params, key=None):
            loss = SemiSupervisedLoss(core.PairLoss(), 0.5, 2.0, gaussian, "logistic")
            return loss(batch._replace(unlabeled=batch), params)

    assert check_gradients(core.mlp((3,), 2, activation="logistic"), *rows, objective=Terms())
