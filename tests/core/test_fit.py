import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from scipy.special import rel_entr
from scipy.stats import spearmanr

from jtemb import core

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def rows(blobs):
    x, y = blobs
    return ((x - x.mean(axis=0)) / x.std(axis=0)).astype("f"), y


def accuracy(map_, fitted, x, y):
    z = map_.apply(fitted.params, x)
    return np.mean(core.knn_predict(z[1::2], z[::2], y[::2], k=5, n_classes=3) == y[1::2])


@pytest.mark.parametrize("solver", [lambda _: core.lbfgs(3), core.adam], ids=["lbfgs", "adam"])
def test_a_vmapped_fit_equals_the_loop_of_single_fits(rows, solver):
    def fit(key, beta, alpha, rate):
        settings = {"beta": beta, "alpha": alpha, "solver": solver(rate)}
        return core.fit(key, core.linear(2), *rows, batch_size=50, n_epochs=2, **settings)

    with jax.enable_x64():
        rows = rows[0].astype(float), rows[1]
        grid = (
            jax.random.split(KEY, 3),
            *np.array([[0.001, 0.01, 0.1], [1, 3, 9], [0.1, 0.01, 0.3]]),
        )
        together, alone = jax.jit(jax.vmap(fit))(*grid), jax.jit(fit)
        for number, point in enumerate(zip(*grid, strict=True)):
            for many, one in zip(*map(jax.tree.leaves, (together, alone(*point))), strict=True):
                np.testing.assert_allclose(many[number], one, atol=1e-9)
    assert together.losses.shape == together.n_refused.shape == (3, 2)
    assert len(np.unique(together.losses)) == 6


def test_fit_is_init_and_a_loop_of_epochs(rows):
    method = core.Method(core.linear(2), core.shuffle(120, 50), solver=core.adam(0.1))
    start_key, epochs_key = jax.random.split(KEY)
    start = method.map.init(start_key, rows[0])
    state, epoch, losses = (
        core.init(start_key, method, rows[0], params=start),
        jax.jit(core.epoch),
        [],
    )
    for number in range(2):
        key = jax.random.fold_in(epochs_key, number)
        state, reports = epoch(key, method, state, core.Batch(*rows, np.ones(120, bool)))
        losses.append(reports.loss.mean())
    settings = {"solver": method.solver, "batch_size": 50, "n_epochs": 2, "params": start}
    fitted = core.fit(KEY, method.map, *rows, **settings)
    np.testing.assert_allclose(fitted.params, state.params.weights, atol=1e-5)
    np.testing.assert_allclose(fitted.losses, losses, rtol=1e-5)


def test_a_line_search_on_the_points_takes_the_steps_of_one_on_the_weights(rows):
    line = core.linear(2)
    with jax.enable_x64():
        x = rows[0].astype(float)
        solver = core.lbfgs(5, preconditioner=core.fit_preconditioner(KEY, x * np.arange(1, 7)))
        quick, plain = (
            core.fit(KEY, map_, x, rows[1], solver=solver, n_epochs=1)
            for map_ in (line, core.Map(line.init, line.apply))
        )
        np.testing.assert_allclose(quick.params, plain.params, atol=1e-9)
        assert accuracy(line, quick, *rows) > 0.95


@pytest.mark.parametrize(
    "solver",
    [
        optax.lbfgs(),
        optax.partition(
            {"w": optax.adamw(0.1, weight_decay=0.1), "b": optax.set_to_zero()},
            {"w": "w", "b": "b"},
        ),
    ],
    ids=["with a line search", "with the map's own tree"],
)
def test_any_optax_optimiser_trains_a_map_of_ones_own(rows, solver):
    def init(key, x):
        return {"w": 0.1 * jax.random.normal(key, (6, 2)), "b": jnp.ones(2)}

    own = core.Map(init, lambda params, x: x @ params["w"] * params["b"])
    fitted = core.fit(KEY, own, *rows, solver=solver, alpha=3.0, learn_alpha=False, n_epochs=40)
    assert accuracy(own, fitted, *rows) > 0.95 and fitted.alpha == pytest.approx(3)


def test_batch_statistics_are_carried_and_a_step_that_is_not_finite_is_refused(rows):
    def apply_training(params, x, key):
        mean = x.mean(axis=0)
        return (x - mean) @ params["w"], {**params, "mean": 0.5 * params["mean"] + 0.5 * mean}

    centring = core.Map(
        lambda key, x: {"w": 0.1 * jax.random.normal(key, (6, 2)), "mean": jnp.zeros(6)},
        lambda params, x: (x - params["mean"]) @ params["w"],
        apply_training=apply_training,
    )
    x = rows[0] + 7
    x[5, 0] = np.nan
    fitted = core.fit(KEY, centring, x, rows[1], solver=core.adam(0.1), batch_size=40, n_epochs=20)
    assert (fitted.n_refused == 1).all() and np.isfinite(fitted.losses).all()
    np.testing.assert_allclose(fitted.params["mean"], 7, atol=0.5)
    assert accuracy(centring, fitted, rows[0] + 7, rows[1]) > 0.95


def test_numeric_values_order_the_points(rows):
    x, line = rows[0], core.linear(1)
    measured = 1e4 + 50 * (x[:, 2] - x[:, 4])
    fitted = core.fit(KEY, line, x, core.values(measured), objective=core.cmm, n_epochs=3)
    assert abs(spearmanr(line.apply(fitted.params, x)[:, 0], measured).statistic) > 0.99


@pytest.mark.parametrize("batch_size", [120, 20])
def test_given_pairs_teach_what_the_classes_would(rows, batch_size):
    pairs = np.column_stack([np.arange(0, 90), np.arange(3, 93)])
    line, target = core.linear(2), core.given_pairs(pairs, 120)
    fitted = core.fit(
        KEY, line, rows[0], target, solver=core.adam(0.05), batch_size=batch_size, n_epochs=60
    )
    assert accuracy(line, fitted, *rows) > 0.95 and not fitted.n_refused[0]


def test_every_objective_reads_every_target_as_its_plain_similarity(rng):
    z, measured, vectors = rng.normal(size=(3, 9, 2))
    linked = np.zeros((9, 9))
    linked[[0, 0, 5, 1, 8, 2], [1, 8, 2, 0, 0, 5]] = 1
    unit = measured / measured.std(axis=0)
    cases = [
        (core.values(measured, bandwidth=2.0), np.exp(-cdist(unit, unit, "sqeuclidean") / 4)),
        (core.label_vectors(vectors), 1 - cdist(vectors, vectors, "cosine")),
        (core.given_pairs(np.array([[0, 1], [8, 0], [2, 5]]), 9), linked),
    ]
    others = ~np.eye(9, dtype=bool)
    q = 1 / (1 + cdist(z, z, "sqeuclidean"))[others]
    q /= q.sum()
    for target, similarity in cases:
        s = similarity[others].clip(min=0)
        assert core.mcml(z, target, 1.0) == pytest.approx(rel_entr(s / s.sum(), q).sum(), rel=1e-4)
        assert core.nca(z, target, 1.0, normalization="joint") == pytest.approx(-s @ q, rel=1e-4)
        r = np.corrcoef(q, similarity[others])[0, 1]
        assert core.cmm(z, target, 1.0) == pytest.approx(-r, rel=1e-3)


def test_two_targets_of_one_shape_never_share_a_program():
    numbers = np.eye(3)
    structures = [jax.tree.structure(make(numbers)) for make in (core.values, core.label_vectors)]
    assert structures[0] != structures[1]


def test_precision_reaches_a_maps_products_and_not_the_distances(rows):
    x, y = rows
    own = core.Map(core.linear(2).init, lambda w, x: x @ w.T).with_precision("bfloat16")
    assert "lhs_precision_type = bf16" in jax.jit(own.apply).lower(x[:2], x).as_text()
    for map_ in (core.linear(2), core.mlp((4,), 2)):
        params = map_.init(KEY, x)
        exact, rounded = (map_.with_precision(p).apply(params, x) for p in ("highest", "bfloat16"))
        assert 1e-4 < abs(rounded - exact).max() < 0.05
    exact = core.mcml(x, y, 1.0), core.fit_whitening(x).matrix, core.nearest_neighbors(x, x, 2)[0]
    with jax.default_matmul_precision("BF16_BF16_F32"):
        again = (
            core.mcml(x, y, 1.0),
            core.fit_whitening(x).matrix,
            core.nearest_neighbors(x, x, 2)[0],
        )
    jax.tree.map(np.testing.assert_array_equal, again, exact)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x, y: core.fit(KEY, core.linear(2), x, y[:9]), r"\(120, 6\).*\(9,\)"),
        (
            lambda x, y: core.fit(KEY, core.Map(lambda *_: 1.0, lambda w, x: w * x[:, 0]), x, y),
            r"\(n, d\)",
        ),
        (lambda x, y: core.fit(KEY, core.linear(2), x, y, alpha="large"), "alpha"),
        (lambda x, y: core.linear(2, precision="half"), "precision"),
        (lambda x, y: core.given_pairs(np.array([[0, 120]]), 120), "0 to 119"),
        (lambda x, y: core.learn_features(KEY, x, n_atoms=4), r"\(n, h, w, c\)"),
        (lambda x, y: core.knn_predict(x, x, y, k=121, n_classes=3), "121 neighbours among 120"),
    ],
)
def test_a_wrong_shape_or_setting_is_named(rows, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(*rows)
