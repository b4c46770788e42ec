import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest, ttest_rel

from experiments.harness.verdicts import gap_of_accuracies, paired_gap


@pytest.mark.parametrize("n_items", range(1, 9))
def test_seeds_that_agree_on_a_few_items_prove_no_more_than_a_sign_test(n_items):
    gap = paired_gap(np.ones((2, n_items)), np.zeros((2, n_items)))
    is_proved = binomtest(n_items, n_items).pvalue < 0.05
    assert gap.verdict == ("better" if is_proved else "unresolved") and gap.low < gap.lead


def test_one_item_in_twenty_five_is_not_a_verdict():
    theirs = np.tile(np.arange(25) > 0, (2, 1))
    gap = paired_gap(np.ones_like(theirs), theirs)
    assert gap.lead == pytest.approx(4) and gap.low < -5 and gap.verdict == "unresolved"


def test_with_very_many_items_it_is_the_t_test_over_seeds():
    ours, theirs = [92.0, 92.5, 93.1], [92.4, 92.6, 93.9]
    gap = gap_of_accuracies(ours, theirs, 10**6)
    expected = ttest_rel(ours, theirs).confidence_interval()
    assert (gap.low, gap.high) == pytest.approx(expected, abs=0.005)


def test_one_seed_gives_the_items_interval_and_no_verdict():
    gap, apart = gap_of_accuracies([98.6], [97.38], 10_000), np.repeat([1, -1, 0], [262, 140, 9598])
    assert (gap.high - gap.low) / 2 == pytest.approx(1.96 * apart.std(), rel=0.01)
    assert gap.low > 0 and gap.verdict == "needs more seeds"


def drawn(rng, n_items, of_seeds, of_items, lead=0.0):
    """Three seeds of one recipe. It has its own luck with each seed, and with each item."""
    logits = 1 + lead + of_seeds * rng.normal(size=(3, 1)) + of_items * rng.normal(size=n_items)
    return rng.random(logits.shape) < expit(logits)


@pytest.mark.parametrize("noise", [(30, 0, 9), (1000, 0, 9), (1000, 0.5, 0), (200, 0.3, 3)])
def test_equal_recipes_get_a_verdict_at_most_one_time_in_twenty(noise, rng):
    gaps = [paired_gap(drawn(rng, *noise), drawn(rng, *noise)) for _ in range(400)]
    wrong = sum(gap.verdict != "unresolved" for gap in gaps)
    assert binomtest(wrong, len(gaps), 0.05, "greater").pvalue > 0.01


def test_a_real_gap_is_found_and_the_totals_alone_give_a_wider_interval(rng):
    ours, theirs = drawn(rng, 2000, 0.05, 1, lead=0.7), drawn(rng, 2000, 0.05, 1)
    gap, bound = (
        paired_gap(ours, theirs),
        gap_of_accuracies(100 * ours.mean(axis=1), 100 * theirs.mean(axis=1), 2000),
    )
    assert gap.verdict == "better" and paired_gap(theirs, ours).verdict == "worse"
    assert bound.low < gap.low < gap.high < bound.high and bound.lead == pytest.approx(gap.lead)
