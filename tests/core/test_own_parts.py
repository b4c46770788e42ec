"""A user's kernel, distance, sampler, weights and coder, in the core."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import jtemb
from jtemb import core
from tests.plain import laplace, uneven, uneven_cdist

KEY = jax.random.key(0)
DISTANCES = {"cosine": lambda a, b: 2 * cdist(a, b, "cosine"), uneven: uneven_cdist}


def plain_loss(name, log_k, y, by_row):
    others = ~np.eye(len(y), dtype=bool)
    log_k, alike = np.where(others, log_k, -np.inf), (y[:, None] == y) & others
    log_q = log_k - logsumexp(log_k, axis=1 if by_row else None, keepdims=True)
    if name == "cmm":
        return -np.corrcoef(np.exp(log_q[others]), alike[others])[0, 1]
    if name == "mcml":
        return np.mean(-np.log(alike.sum()) - log_q[alike])
    shares = np.exp(log_q).sum(axis=1, where=alike)
    return -shares.mean() if name == "nca" else -np.log(shares).mean()


@pytest.mark.parametrize("distance", DISTANCES, ids=["cosine", "function"])
@pytest.mark.parametrize("name", ["mcml", "cmm", "nca", "log_nca"])
def test_each_objective_takes_a_kernel_and_a_distance_over_several_tiles(name, distance, rng):
    z, y = 2 + rng.normal(size=(700, 3)).astype("f"), np.arange(700) % 4
    mask = np.arange(700) < 690
    z[~mask] = np.nan
    log_k = -2 * np.sqrt(DISTANCES[distance](z[mask], z[mask]).clip(0) + 0.01)
    value, slope = jax.value_and_grad(getattr(core, name))(
        z, y, 2.0, mask=mask, kernel=laplace, distance=distance
    )
    expected = plain_loss(name, log_k, y[mask], by_row="nca" in name)
    assert value == pytest.approx(expected, rel=1e-3, abs=1e-5)
    assert np.isfinite(slope).all() and not slope[~mask].any()


@pytest.mark.parametrize("objective", [core.mcml, core.cmm, core.nca])
def test_their_gradients_are_checked(objective, rng):
    x, y = rng.normal(size=(24, 4)), np.arange(24) % 3
    options = {"objective": objective, "kernel": laplace}
    assert jtemb.check_gradients(core.linear(3), x, y, distance=uneven, **options)

    def frozen(a, b):
        return uneven(jax.lax.stop_gradient(a), b)

    assert jtemb.check_gradients(core.linear(3), x, y, distance=frozen, **options).failed


@pytest.mark.parametrize("distance", DISTANCES, ids=["cosine", "function"])
def test_neighbours_and_scores_go_by_the_distance(distance, rng):
    z, y = 1 + rng.normal(size=(90, 3)).astype("f"), rng.integers(3, size=90)
    squared = DISTANCES[distance](z, z) + np.diag(np.full(90, np.inf))
    order = squared[:20, 20:].argsort(axis=1)[:, :3]
    assert (order != cdist(z[:20], z[20:]).argsort(axis=1)[:, :3]).any()
    for search in (core.nearest_neighbors, jtemb.classify.nearest_neighbors):
        distances, found = search(z[:20], z[20:], 3, distance=distance)
        np.testing.assert_array_equal(found, order)
        np.testing.assert_allclose(distances**2, np.sort(squared[:20, 20:])[:, :3], atol=1e-4)
    said = core.knn_predict(z[:20], z[20:], y[20:], k=1, n_classes=3, distance=distance)
    np.testing.assert_array_equal(said, y[20:][order[:, 0]])
    recall = core.retrieval(z, y, ks=[1], distance=distance).recall[0]
    assert recall == pytest.approx(np.mean(y[squared.argmin(axis=1)] == y))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"distance": "manhattan"}, "distance must be"),
        ({"distance": lambda a, b: (a**2).sum(1)}, r"\(n, m\) squared"),
        ({"kernel": lambda squared, alpha: squared.sum()}, "a number for each pair"),
        ({"kernel": laplace, "objective": core.supcon}, "kernel of its own"),
        ({"distance": "cosine", "objective": core.CentreLoss()}, "A Loss has its own"),
        ({"sampler": core.shuffle(6, 3), "batch_size": 3}, "rules out batch_size"),
        ({"sampler": "balanced"}, "must be a jtemb.core.Sampler"),
        ({"sampler": core.balanced(np.arange(9) % 2, 2, 2)}, "9 labels"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        core.fit(KEY, core.linear(2), np.eye(6), np.arange(6) % 2, n_epochs=1, **options)


def test_balanced_minibatches_hold_as_many_different_rows_of_each_class():
    labels = np.repeat([7, 3, 9, 4, 5], [400, 40, 30, 28, 2])
    mask = np.arange(500) % 10 != 0
    sampler = core.balanced(labels, 3, 4)
    drawn = jax.jit(sampler.draw)(KEY, core.Batch(None, labels, mask))
    assert drawn.x.shape == (42, 12)
    for rows, is_real in zip(np.asarray(drawn.x), np.asarray(drawn.mask), strict=True):
        names, counts = np.unique(labels[rows[is_real]], return_counts=True)
        assert counts.tolist() == [2 if name == 5 else 4 for name in names] and len(names) == 3
        assert len(set(rows[is_real])) == is_real.sum() and mask[rows[is_real]].all()
    assert 0.1 < np.mean(drawn.y == 7) < 0.3
    with pytest.raises(ValueError, match="more than the labels' 5"):
        core.balanced(labels, 6, 4)


def test_a_sampler_decides_which_rows_are_trained_on(rng):
    class FirstHalf(core.Sampler):
        n_batches = 1

        def draw(self, key, data):
            return data.at_rows(jnp.arange(10)[None])

    x, y = rng.normal(size=(20, 3)), np.arange(20) % 2
    start = {"params": rng.normal(size=(2, 3)), "n_epochs": 1, "solver": core.lbfgs(2)}
    drawn = core.fit(KEY, core.linear(2), x, y, sampler=FirstHalf(), **start)
    alone = core.fit(KEY, core.linear(2), x[:10], y[:10], **start)
    np.testing.assert_allclose(drawn.params, alone.params, atol=1e-4)


def test_weighted_pairs_give_the_loss_of_t_sne(rng):
    pairs, weights = np.array([[0, 1], [2, 0], [1, 0], [3, 4]]), np.array([1.0, 2.0, 0.5, 4.0])
    p = np.zeros((5, 5))
    np.add.at(p, tuple(pairs.T), weights)
    p, z = (p + p.T) / (2 * p.sum()), rng.normal(size=(5, 2))
    q = 1 / (1 + cdist(z, z, "sqeuclidean")) - np.eye(5)
    expected = np.sum(p[p > 0] * np.log(p[p > 0] * q.sum() / q[p > 0]))
    assert core.mcml(z, core.given_pairs(pairs, 5, weights=weights), 1.0) == pytest.approx(expected)
    for wrong in (weights[:3], -weights, weights * np.nan):
        with pytest.raises(ValueError, match="weight"):
            core.given_pairs(pairs, 5, weights=wrong)


def test_a_lookup_knows_only_its_rows():
    points = core.lookup(3, 2).apply(jnp.ones((3, 2)), np.array([[2], [3], [-1], [0.5]]))
    assert np.isnan(points[:, 0]).tolist() == [False, True, True, True]
