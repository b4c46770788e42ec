import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import entropy
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

from jtemb import TEmbedding, load, save
from jtemb.core.batches import Batch, Graph, paired
from jtemb.core.loss import PairLoss, Params
from jtemb.core.maps.mlp import Dense, forward, random_layers
from jtemb.core.maps.rbm import RBM, unrolled
from jtemb.core.unlabeled import SemiSupervisedLoss, gaussian_chances
from jtemb.embedding.graph import near_rows, search_space, semi_supervised_sampler, tsne_graph
from jtemb.run.batches import Feed, Labeled
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule

KEY = jax.random.key(0)


def one_epoch(sampler, data, others=None):
    batches = Feed(sampler, data, others).minibatches(jax.random.key_data(KEY), 0)
    return jax.device_get([batch for _, batch in batches])


def test_each_row_gets_a_gaussian_of_the_asked_perplexity_in_any_units(rng):
    squared = np.sort(rng.random((4, 30)), axis=1) * [[1e-8], [1], [1e8], [0]]
    chances = np.asarray(gaussian_chances(squared, 7.0))
    np.testing.assert_allclose(np.exp(entropy(chances, axis=1)), [7, 7, 7, 30], rtol=1e-3)
    assert np.corrcoef(np.log(chances[1]), squared[1])[0, 1] == pytest.approx(-1, abs=1e-4)


def test_the_search_space_keeps_the_distances_of_wide_offset_rows(rng):
    x = rng.normal(size=(60, 8)) @ rng.normal(size=(8, 200)) + 1000
    reduced = search_space(KEY, Rows.of(x, np.ones(200), np.full(200, 2.0)))
    assert reduced.shape == (60, 50)
    np.testing.assert_allclose(cdist(reduced, reduced), cdist(x, x) / 2, atol=0.01)


def test_three_rows_are_enough_for_a_graph():
    graph = tsne_graph(KEY, Rows.of(np.array([[0.0], [1], [5]])), 30)
    assert graph.neighbors[:, 0].tolist() == [1, 0, 1]
    np.testing.assert_allclose(graph.chances.sum(axis=1), 1, rtol=1e-5)


def test_past_the_limit_nearly_the_same_neighbours_are_found(monkeypatch, rng):
    x = rng.normal(size=(7000, 4)) + 1e4
    exact = near_rows(x, 5)
    monkeypatch.setattr("jtemb.run.index.MOST_EXACT", 10)
    distances, found = near_rows(x, 5)
    assert np.mean(found == exact[1]) > 0.95 and (found != np.arange(7000)[:, None]).all()
    np.testing.assert_allclose(distances, np.linalg.norm(x[found] - x[:, None], axis=2), atol=1e-2)


def test_a_row_keeps_its_two_nearest_and_those_that_name_it_too():
    graph = tsne_graph(KEY, Rows.of(np.r_[np.arange(20.0), 100][:, None]), 3)
    assert (graph.chances[-1] > 0).tolist() == [True] * 2 + [False] * 7
    assert (graph.chances[9, :6] > 0).all()


def test_every_row_is_followed_by_a_neighbour_drawn_with_its_chance():
    rows = np.arange(1000)
    graph = Graph((rows[:, None] + [1, 2, 3]) % 1000, np.tile([0.8, 0, 0.2], (1000, 1)))
    batches = one_epoch(paired(graph, 300, 8), Labeled(Rows.of(rows[:, None])))
    pairs = np.concatenate([np.asarray(b.x)[np.asarray(b.mask)] for b in batches]).reshape(-1, 2)
    assert sorted(pairs[:, 0]) == list(rows)
    shares = np.bincount(np.diff(pairs).ravel().astype(int) % 1000) / 1000
    assert shares == pytest.approx([0, 0.8, 0, 0.2], abs=0.04) and shares[2] == 0


def test_the_labelled_rows_go_round_until_all_rows_are_seen():
    everything = Rows.of(np.arange(100)[:, None])
    few = Labeled(everything.subset(np.arange(15)))
    sampler = semi_supervised_sampler(None, few, everything, Schedule(batch_size=10))
    batches = one_epoch(sampler, few, everything)
    seen = np.concatenate([b.unlabeled.x[b.unlabeled.mask] for b in batches]).ravel()
    assert sorted(seen) == list(range(100))
    labelled = np.concatenate([b.x[b.mask] for b in batches]).ravel().astype(int)
    assert np.bincount(labelled).tolist() == [5] * 15


@pytest.mark.parametrize(("d", "cauchy"), [(2, True), (2, False), (5, False)])
def test_the_terms_equal_their_plain_versions(rng, d, cauchy):
    x, layers = rng.random((14, 4)), random_layers(KEY, (4, d, 4))
    batch = Batch(x, np.zeros(14, int), np.arange(14) < 12, z=layers[0](x))
    loss = SemiSupervisedLoss(PairLoss(), 0.5, 3.0, gaussian_inputs=False, cauchy=cauchy)
    value = jax.jit(loss)(batch, Params(None, 0.0, layers[1:]))

    z = x[:12] @ layers[0].weights
    kernel = 1 / (1 + cdist(z[::2], z[1::2], "sqeuclidean"))
    of_neighbours = np.mean(np.log(kernel.sum(axis=1)) - 1.6 * np.log(kernel.diagonal()))
    rebuilt, own = expit(z[::2] @ layers[1].weights), x[:12:2]
    error = -np.mean(own * np.log(rebuilt) + (1 - own) * np.log(1 - rebuilt))
    assert value == pytest.approx(0.5 * of_neighbours + 3 * error, rel=1e-4)


def test_spreading_the_top_layer_leaves_the_unrolled_reconstruction_alone(rng):
    def rbm(m, n, scale):
        return RBM(Dense(scale * rng.normal(size=(m, n)), rng.normal(size=n)), rng.normal(size=m))

    first, top, x = rbm(6, 5, 1), rbm(5, 2, 0.05), rng.random((20, 6))
    up, down = unrolled([first, top], x)
    z = forward(up, x, "logistic")
    assert z.std(axis=0).mean() == pytest.approx(0.1, rel=1e-3)
    expected = first.down(expit(top.down(top.up(expit(first.up(x))))))
    np.testing.assert_allclose(forward(down, z, "logistic"), expected, atol=1e-4)


@pytest.mark.slow
def test_unlabelled_rows_make_up_for_few_labels(digits, tmp_path):
    x, y = digits[0].reshape(256, -1) / 16, digits[1]
    known = np.concatenate([np.flatnonzero(y == digit)[:2] for digit in range(10)])
    partial = np.where(np.isin(np.arange(256), known), y, -1)

    def error(model):
        z = model.transform(x)
        return 1 - KNeighborsClassifier(1).fit(z[known], y[known]).score(z, y)

    settings = {"hidden_layers": (64, 64), "unlabeled": -1, "random_state": 0}
    semi = TEmbedding(10, **settings).fit(x, partial)
    plain = TEmbedding(10, tsne_weight=0, autoencoder_weight=0, **settings).fit(x, partial)
    assert error(semi) < 0.8 * error(plain) and len(semi.params_) == 3
    save(semi, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(x), semi.transform(x))


@pytest.mark.slow
def test_no_labels_at_all_is_parametric_tsne(digits):
    x, y = digits[0].reshape(256, -1) / 16, digits[1]
    model = TEmbedding(2, hidden_layers=(64, 64), unlabeled=-1, random_state=0)
    # One seed's accuracy has a deviation of 0.04.
    maps = [model.set_params(random_state=seed).fit_transform(x) for seed in range(4)]
    linear, *scores = (
        KNeighborsClassifier(3).fit(z[::2], y[::2]).score(z[1::2], y[1::2])
        for z in (PCA(2).fit_transform(x), *maps)
    )
    assert np.mean(scores) > max(0.72, linear + 0.1)
    np.testing.assert_array_equal(model.fit_transform(x, np.full(256, -1)), maps[-1])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hidden_layers": (), "tsne_weight": 1}, "hidden_layers"),
        ({"tsne_weight": -1}, "tsne_weight"),
        ({"autoencoder_weight": "high"}, "autoencoder_weight"),
        ({"perplexity": 0}, "perplexity"),
        ({"tsne_weight": 0}, "No row has a label"),
        ({"validation_fraction": 0.2}, "needs labels"),
    ],
)
def test_bad_settings_name_their_cause(blobs, settings, cause):
    with pytest.raises(ValueError, match=cause):
        TEmbedding(2, **{"hidden_layers": (4,), **settings}).fit(blobs[0])
