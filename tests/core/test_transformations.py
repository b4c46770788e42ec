"""Each public function of the core under jit, vmap and grad, with its named axes checked."""

import doctest
import inspect
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from beartype import beartype
from jaxtyping import TypeCheckError, jaxtyped

import jtemb.core

pytestmark = pytest.mark.slow

FUNCTIONS = {
    name: value
    for name in jtemb.core.__all__
    if not inspect.isclass(value := getattr(jtemb.core, name)) and name != "pytree"
}
core = SimpleNamespace(**vars(jtemb.core))
for name, function in FUNCTIONS.items():
    checked = jaxtyped(inspect.unwrap(function), typechecker=beartype)
    setattr(core, name, checked)

KEY = jax.random.key(0)
Y, MASK = np.arange(12, dtype=np.int32) % 3, np.ones(12, bool)
PAIRS = np.array([[0, 3], [1, 4], [3, 6]], np.int32)


def trained(x, solver, run=core.step, batch_size=12):
    method = core.Method(core.linear(2), core.shuffle(12, batch_size), solver=solver)
    state, report = run(KEY, method, core.init(KEY, method, x), core.Batch(x, Y, MASK))
    return state.params.weights, report.loss


def images(x):
    return jax.nn.sigmoid(x).reshape(3, 4, 4, 1)


def paper_features(x):
    return core.learn_features(KEY, images(x), n_atoms=3, patch_size=2, n_patches=50, n_rounds=2)


def through(map_, x):
    return map_.apply(map_.init(KEY, x), x)


def kernel_step(x):
    kernel = x.reshape(2, 2, 3, 4)
    return kernel**2, core.muon().make(1, 9).init(kernel), kernel


def table_start(x):
    return core.table_start(KEY, core.table(2, hidden=3), x, Y)


def spread(tile, axis):
    return tile.squared_distance.sum(axis, where=tile.valid & tile.similarity)


def pairs_of(x):
    return core.given_pairs(PAIRS + (x[0, 0] > 9), 12, max_partners=2)


# Each case is a function of (12, 4) numbers. It is named for the public functions that it covers.
SMOOTH = {
    "log_kernel": lambda x: core.log_kernel(x**2, 1 + x[0, 0] ** 2),
    "mcml classes": lambda x: core.mcml(x, core.classes(Y), 2.0),
    "nca given_pairs": lambda x: core.nca(x, pairs_of(x), 2.0),
    "cmm values label_vectors": lambda x: [
        core.cmm(x[:, :2], target(x[:, 2:]), 2.0) for target in (core.values, core.label_vectors)
    ],
    "summarize_pairs": lambda x: core.summarize_pairs(spread, x, Y, MASK, by_row=True),
    "linear mlp": lambda x: [through(map_, x) for map_ in (core.linear(2), core.mlp((3,), 2))],
    "log_nca": lambda x: core.log_nca(x, Y, 2.0),
    "table": lambda x: core.table(2, hidden=3).apply(
        table_start(np.sin(np.arange(48.0) ** 2).reshape(12, 4)), x
    ),
    "lookup": lambda x: core.lookup(12, 4).apply(x, np.arange(3)) ** 2,
    "supcon": lambda x: core.supcon(x, Y),
    "augment": lambda x: core.augment(KEY, images(x), symmetry="turns", distortion=x[0, 0]),
    "views": lambda x: core.fit(
        KEY, core.linear(2), images(x), core.views(3), solver=core.adam(0.1), n_epochs=1
    )[:3],
    "conv": lambda x: through(core.conv(2, widths=(2,)), images(x).reshape(2, 4, 6, 1)),
    "fit_whitening whiten": lambda x: core.whiten(x, core.fit_whitening(x)),
    "fit_preconditioner": lambda x: core.fit_preconditioner(KEY, x).apply(x),
    "learn_features learn_dictionary extract": lambda x: [
        core.extract(paper_features(x), images(x)),
        core.learn_dictionary(KEY, x, 2, n_rounds=2),
    ],
    "nearest_neighbors": lambda x: core.nearest_neighbors(x[:3], x[3:], 2)[0],
    "init epoch shuffle adam": lambda x: trained(x, core.adam(0.1), core.epoch, 6),
    "muon": lambda x: core.muon().make(x[0, 0], 9).update(*kernel_step(x))[0],
    "fit": lambda x: core.fit(
        KEY, core.linear(2), x, Y, beta=x[0, 0] ** 2, solver=core.adam(0.1), n_epochs=2
    )[:3],
}
# A line search's loop, a vote and a sample have no gradient.
STEPPED = {
    "step lbfgs": lambda x: trained(x, core.lbfgs(2)),
    "cg": lambda x: trained(x, core.cg(2)),
    "knn_predict": lambda x: core.knn_predict(x[:3], x, Y, k=3, n_classes=3),
    "best_atoms": lambda x: core.best_atoms(x, x[:5]),
    "balanced": lambda x: (
        core.balanced(x.argmax(axis=1), 2, 2).draw(KEY, core.Batch(None, Y, MASK)).x
    ),
    "retrieval": lambda x: core.retrieval(x, Y, ks=(1, 2)),
    "table_start": lambda x: table_start(x).encoding.relevance,
    "rbm_start": lambda x: core.rbm_start(KEY, jax.nn.sigmoid(x), (3,), 2, n_epochs=1),
    "learn_layered_features": lambda x: (
        core.learn_layered_features(KEY, images(x), n_atoms=2, symmetry="mirror").layers[0].atoms
    ),
}
CASES = SMOOTH | STEPPED


def test_every_public_function_has_a_case():
    assert set(" ".join(CASES).split()) == set(FUNCTIONS)


@pytest.mark.parametrize("name", CASES)
def test_jit_vmap_and_grad(name, rng):
    def flat(x):
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(CASES[name](x))])

    (x, other, direction), step = rng.normal(size=(3, 12, 4)), 1e-6
    with jax.enable_x64():
        points = np.stack([x, other, x + step * direction, x - step * direction])
        here, there, ahead, behind = np.asarray(jax.jit(jax.vmap(flat))(points))
        if name in SMOOTH:
            mix = rng.normal(size=len(here))
            scalar = jax.grad(lambda x: (mix @ (value := flat(x)), value), has_aux=True)
            gradient, alone = jax.jit(scalar)(x)
            slope = mix @ (ahead - behind) / (2 * step)
            assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-5) and slope != 0
        else:
            alone = jax.jit(flat)(x)
    np.testing.assert_allclose(here, alone, atol=1e-8)
    assert np.isfinite(here).all() and not np.allclose(here, there)


@pytest.mark.parametrize("name", CASES)
def test_it_lowers_for_a_gpu_and_a_tpu(name, as_accelerator):
    exported = jax.export.export(jax.jit(CASES[name]), platforms=["cuda", "tpu"])(
        np.ones((12, 4), "f")
    )
    assert exported.platforms == ("cuda", "tpu") and "callback" not in exported.mlir_module()


def test_the_named_axes_are_checked():
    with pytest.raises(TypeCheckError):
        core.mcml(np.zeros((4, 2)), np.zeros(5, int), 1.0)


@pytest.mark.parametrize("name", [name for name in jtemb.core.__all__ if name != "pytree"])
def test_the_docstrings_example(name):
    names = {"core": jtemb.core, "jax": jax, "jnp": jnp}
    text = inspect.getdoc(getattr(jtemb.core, name))
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    )
    assert result.attempted and not result.failed
