import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.base import clone

from jtemb import TEmbedding, core
from jtemb.embedding import differ_in_leaves, sweep
from jtemb.run import steps


@core.pytree
class Contrastive(core.Loss):
    margin: float

    def __call__(self, batch, params, key=None):
        squared = jnp.sum((batch.z[:, None] - batch.z) ** 2, axis=-1)
        pushed = jnp.maximum(self.margin - squared, 0)
        costs = jnp.where(batch.y[:, None] == batch.y, squared, pushed)
        return costs.mean(where=batch.mask[:, None] & batch.mask)


LINE = core.linear(2)
SWEEPS = {
    "built in": (
        TEmbedding(2, objective="mcml", max_epochs=1, n_iterations=3),
        [{"beta": 0.001, "alpha": 1.0}, {"beta": 0.3, "alpha": 1.0}, {"beta": 0.3, "alpha": 9.0}],
    ),
    "own code": (
        TEmbedding(map=core.Map(LINE.init, LINE.apply), batch_size=60, max_epochs=5),
        [
            {"objective": Contrastive(margin), "learning_rate": rate}
            for margin, rate in ((1.0, 0.01), (9.0, 0.01), (9.0, 0.1))
        ],
    ),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_is_one_vmapped_program_and_equals_the_loop(
    name, blobs, as_accelerator, monkeypatch
):
    (model, settings), widths = SWEEPS[name], []
    model, vmapped = clone(model).set_params(random_state=0), steps.take_side_by_side

    def counted(calls):
        widths.append(len(calls))
        return vmapped(calls)

    with monkeypatch.context() as patch:
        patch.setattr(steps, "take_side_by_side", counted)
        patch.delattr(steps, "take_steps")
        together = [one.transform(blobs[0]) for one in sweep(model, settings, *blobs)]
    assert set(widths) == {3}
    in_turn = [clone(model).set_params(**changes).fit_transform(*blobs) for changes in settings]
    np.testing.assert_allclose(together, in_turn, atol=2e-3)
    assert np.abs(np.diff(in_turn, axis=0)).max(axis=(1, 2)).min() > 0.05


def test_a_sweep_on_a_cpu_compiles_its_training_once(blobs):
    traces = []

    def counted(z, y, alpha, *, mask):
        traces.append(z.shape)
        return core.nca(z, y, alpha, mask=mask)

    def n_traces(betas):
        traces.clear()
        model = TEmbedding(2, objective=counted, solver="adam", max_epochs=2, random_state=0)
        sweep(model, [{"beta": beta} for beta in betas], *blobs)
        return sum(n > 100 for n, _ in traces)

    assert n_traces([0.01, 0.1, 1.0]) == n_traces([0.01]) > 0


def test_a_setting_that_decides_the_program_is_refused(blobs):
    with pytest.raises(ValueError, match=r"\{'kernel': 'gaussian'\} needs another program"):
        sweep(TEmbedding(2), [{"kernel": "t"}, {"kernel": "gaussian"}], *blobs)
    assert not differ_in_leaves(TEmbedding(objective=Contrastive(1.0)), TEmbedding(objective="nca"))
    assert not differ_in_leaves(TEmbedding(objective=core.nca), TEmbedding(objective=core.mcml))
