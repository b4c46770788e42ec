import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from jtemb import core
from jtemb.classify import calibration, voting
from jtemb.classify.choosing import Chosen, choose
from jtemb.classify.cross_fit import cross_fit, held_rows
from jtemb.core.vote import Kernel
from jtemb.run.callbacks import Hooks


def test_the_kernel_is_the_same_on_the_host_even_for_a_light_tail(rng):
    squared = (10 ** rng.uniform(-6, 6, 1000)).astype(np.float32)
    for alpha in (0.1, 9.0, 1e7):
        expected = -(alpha + 1) / 2 * np.log1p(squared.astype(float) / alpha)
        np.testing.assert_allclose(core.log_kernel(squared, alpha), expected, rtol=1e-5)


@pytest.mark.parametrize("vote", [voting.Vote(k=5), voting.Vote(kernel=Kernel(0.01, 9.0))])
def test_thousands_of_tied_rows_all_count_whatever_their_order(vote):
    points, labels = np.tile([[0.0], [9.0]], (10_000, 1)), np.arange(20_000) // 2 >= 7000
    shares = voting.probabilities(points[:2], voting.StoredPoints(points, labels.astype(int)), vote)
    np.testing.assert_allclose(shares, [[0.7, 0.3]] * 2, atol=0.02)


@pytest.mark.parametrize("of_values", [False, True])
def test_the_kernels_loss_has_the_gradient_of_its_differences(of_values, rng):
    points = rng.normal(size=(40, 2))
    targets = points[:, 0] if of_values else np.arange(40) % 3
    folds = cross_fit(None, Chosen(points), targets, np.arange(40) % 4)
    parts = [
        part
        for fold in folds
        for part in calibration._questions_of(fold, targets, 1 + rng.random(40))
    ]
    questions = calibration._joined(parts)
    wide = questions._replace(counts=questions.counts.astype(float))
    with jax.enable_x64():
        loss = jax.jit(lambda variables: calibration.kernel_loss(variables, wide))
        check_grads(loss, (np.array([-1.0, 1.0, 0.3, 0.2]),), 1, ["rev"], eps=1e-6)


def test_every_labelled_row_is_held_out_once_and_never_trained_on_then():
    folds = np.array([0, 1, 2, -1, 0, 1, 2, 2])
    found = cross_fit(None, Chosen(np.eye(8)), np.arange(8) % 2, folds)
    assert sorted(held_rows(found)) == [0, 1, 2, 4, 5, 6, 7]
    assert all(sorted([*x.train, *x.held]) == [0, 1, 2, 4, 5, 6, 7] for x in found)


def test_the_first_candidate_stays_unless_another_gains_by_the_margin():
    scores = {x: 1.0 * (np.arange(100) < n) for x, n in [("first", 0), ("lucky", 3), ("good", 9)]}

    def chosen(names, **options):
        return choose(names.split(), scores.get, **options)

    assert chosen("first lucky") == "lucky" and chosen("first lucky", margin=2) == "first"
    assert chosen("first good lucky", margin=2) == "good" and chosen("good good") == "good"
    assert chosen("first good", hooks=Hooks(should_stop=lambda: True)) == "first"
