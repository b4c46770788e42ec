"""The convolutional map and what trains it: augmentation, Muon, class centres and class runs."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy.signal import correlate
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from jtemb import core
from jtemb.core.augmentation import reoriented, symmetric_views
from jtemb.core.loss import Params
from jtemb.core.maps.convolution import convolve, quickened

KEY = jax.random.key(0)


@pytest.mark.parametrize(("height", "width", "pool"), [(1, 3, False), (7, 8, True), (9, 14, True)])
def test_winograd_and_xla_give_the_plain_sum_and_one_gradient(rng, height, width, pool):
    x, kernel = rng.normal(size=(height, width, 2, 3)), rng.normal(size=(3, 3, 3, 4))
    framed = np.pad(x, [(1, 1), (1, 1), (0, 0), (0, 0)])
    expected = np.concatenate(
        [correlate(framed, kernel[:, :, None, :, n], "valid") for n in range(4)], axis=-1
    )
    if pool:
        h, w = height // 2, width // 2
        expected = expected[: 2 * h, : 2 * w].reshape(h, 2, w, 2, 2, 4).max(axis=(1, 3))

    @jax.jit
    def both(kernel, x):
        forms = (lambda k, x: convolve(quickened(k), x, pool=pool), partial(convolve, pool=pool))
        return [(y, back(y)) for y, back in (jax.vjp(form, kernel, x) for form in forms)]

    fast, plain = both(kernel.astype("f"), x.astype("f"))
    np.testing.assert_allclose(fast[0], expected, atol=1e-4)
    jax.tree.map(partial(np.testing.assert_allclose, atol=2e-3), fast, plain)


def test_the_training_gradient_against_differences_and_on_an_accelerator(rng, request):
    network, images = core.conv(2, widths=(3,), distortion=1.0), rng.random((33, 6, 5, 1))

    def loss(layers, params):
        points, _ = network.apply_training(params._replace(layers=layers), images, KEY)
        return (points**3).sum()

    with jax.enable_x64():
        params = jax.jit(network.init)(KEY, images)
        move = jax.tree.map(lambda x: 1e-7 * rng.normal(size=x.shape), params.layers)
        evaluate = jax.jit(jax.value_and_grad(loss))
        value, gradient = evaluate(params.layers, params)
        ahead, behind = (
            evaluate(jax.tree.map(step, params.layers, move), params)[0]
            for step in (np.add, np.subtract)
        )
        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, move)))
        assert slope == pytest.approx(float(ahead - behind) / 2, rel=1e-5) and slope != 0
        request.getfixturevalue("as_accelerator")
        network = network.with_precision("highest")
        assert jax.jit(partial(loss))(params.layers, params) == pytest.approx(float(value))


@pytest.mark.parametrize(
    "shape", [(8, 8), (45, 45, 3), (92, 112, 1), (224, 224, 3), (2, 500, 5), (1, 1, 3)]
)
@pytest.mark.parametrize("symmetry", ["none", "turns"])
def test_images_of_any_size_and_shape(shape, symmetry):
    network = core.conv(7, symmetry=symmetry)

    def both(images):
        params = network.init(KEY, images)
        return network.apply(params, images), network.apply_training(params, images, KEY)[0]

    for points in jax.eval_shape(both, jax.ShapeDtypeStruct((3, *shape), np.uint8)):
        assert points.shape == (3, 7)


def test_rows_and_wrong_settings_are_named():
    with pytest.raises(ValueError, match=r"images, got \(4, 9\)"):
        core.conv(2).init(KEY, np.ones((4, 9)))
    wrong = {"widths": (), "symmetry": "up", "shift": 1, "distortion": "x", "reorient": "x"}
    for name, value in wrong.items():
        with pytest.raises(ValueError, match=name):
            core.conv(2, **{name: value})


def test_turns_draws_each_of_the_eight_views_and_gives_them_one_point(rng):
    image = rng.random((1, 4, 6, 1), np.float32)
    views = np.asarray(symmetric_views(image, "turns"))[:, 0]
    square = np.pad(image[0], [(1, 1), (0, 0), (0, 0)], "symmetric")
    expected = {np.rot90(x, k).tobytes() for x in (square, square[::-1]) for k in range(4)}
    drawn = jax.jit(partial(core.augment, symmetry="turns", shift=0))(KEY, image.repeat(99, 0))
    assert {x.tobytes() for x in views} == {x.tobytes() for x in np.asarray(drawn)} == expected
    network = core.conv(2, widths=(3,), symmetry="turns")
    points = jax.jit(lambda x: network.apply(network.init(KEY, x), x))(
        np.stack([*views, square**2])
    )
    assert np.ptp(points[:8], axis=0).max() < 1e-5 < abs(points[8] - points[0]).max()


@pytest.mark.parametrize(("width", "n_ways"), [(4, 8), (5, 4)])
def test_a_reoriented_minibatch_is_turned_as_a_whole(rng, width, n_ways):
    images = rng.random((3, 4, width, 1), np.float32)
    drawn = jax.vmap(reoriented, (0, None))(jax.random.split(KEY, 99), images)
    ways = [np.rot90(x, k, (1, 2)) for x in (images, images[:, ::-1]) for k in range(4)]
    expected = {x.tobytes() for x in ways if x.shape == images.shape}
    assert {x.tobytes() for x in np.asarray(drawn)} == expected and len(expected) == n_ways


def test_batch_statistics_do_not_tell_which_rows_lie_side_by_side(rng):
    network, images = core.conv(2, widths=(3,), shift=0), rng.random((256, 4, 4, 1), np.float32)
    params, training = jax.jit(network.init)(KEY, images), jax.jit(network.apply_training)
    changed = np.where(np.arange(256)[:, None, None, None] == 100, 3 * images, images)
    before, after = (np.asarray(training(params, x, KEY)[0]) for x in (images, changed))
    moved = abs(after - before).sum(axis=1)
    assert moved.argmax() == 100 and np.count_nonzero(moved) == 32
    assert np.count_nonzero(moved[96:128]) < 12


def test_shifts_reach_their_limit_and_no_distortion_changes_nothing():
    dot = np.zeros((300, 16, 32, 1), np.float32)
    dot[:, 8, 16] = 1
    moved = np.asarray(jax.jit(partial(core.augment, distortion=0.0))(KEY, dot))
    _, rows, columns, _ = np.nonzero(moved > 0.99)
    assert (set(rows), set(columns), len(rows)) == ({7, 8, 9}, set(range(14, 19)), 300)


def test_muon_keeps_a_kernels_size_and_evens_out_its_step(rng):
    params = {"kernel": rng.normal(size=(3, 3, 2, 4)).astype("f"), "bias": np.zeros(4, "f")}
    gradient = {"kernel": rng.normal(size=(3, 3, 2, 4)) * [1, 1, 3, 9], "bias": np.full(4, 50.0)}
    optimizer = core.muon().make(0.001, 10)
    step = jax.jit(lambda g, p: optimizer.update(g, optimizer.init(p), p)[0])(gradient, params)
    moved = params["kernel"] + step["kernel"]
    assert np.linalg.norm(moved) == pytest.approx(np.linalg.norm(params["kernel"]), rel=1e-6)
    assert np.linalg.cond(step["kernel"].reshape(-1, 4)) < 2
    assert np.vdot(step["kernel"], gradient["kernel"]) < 0
    np.testing.assert_allclose(step["bias"], -0.001, rtol=1e-3)


def test_the_centre_loss_and_supcon_equal_their_plain_forms(rng):
    z, head, y = rng.normal(size=(12, 4)), rng.normal(size=(3, 4)), np.arange(12) % 3
    batch = core.Batch(None, y, np.arange(12) < 10, z=np.vstack([z[:10], np.full((2, 4), 99)]))
    z, y = z[:10], y[:10]
    log_q = log_softmax(-2 * np.log1p(cdist(z, head, "sqeuclidean") / 3), axis=1)
    term = -np.mean(0.8 * log_q[np.arange(10), y] + 0.2 * log_q.mean(axis=1))
    value = jax.jit(core.CentreLoss(weight=2.0).__call__)(batch, Params(None, np.log(3), head))
    assert value == pytest.approx(float(core.mcml(z, y, 3.0)) + 2 * term, rel=1e-5)

    others = ~np.eye(10, dtype=bool)
    log_q = log_softmax(np.where(others, (1 - cdist(z, z, "cosine")) / 0.1, -np.inf), axis=1)
    expected = -log_q.mean(axis=1, where=others & (y[:, None] == y)).mean()
    assert core.supcon(batch.z, batch.y, mask=batch.mask) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("group_size", [None, 50])
def test_runs_keep_small_classes_together_and_drop_no_row(rng, group_size):
    labels = rng.permutation(np.repeat(np.arange(-5, 195), [2, 3, 5, 9] * 50))
    sampler = core.shuffle(950, 100, group_size=group_size, multiple=8, together=4)
    data = core.Batch(None, np.resize(labels, 960), np.arange(960) < 950)
    drawn = jax.tree.map(np.asarray, jax.jit(sampler.draw)(KEY, data))
    assert sorted(drawn.x[drawn.mask]) == list(range(950)) and set(drawn.mask.sum(axis=1)) == {95}
    y = np.where(drawn.mask, drawn.y, np.nan)
    if group_size:
        y = np.take_along_axis(y[:, None], drawn.groups, axis=2).reshape(20, -1)
    assert np.sum((y[:, :, None] == y[:, None]).sum(axis=2) > 1) > 0.97 * 950
