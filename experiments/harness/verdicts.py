"""Whether one recipe beats another, allowing for the luck of the seeds and of the test items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

_UPPER_QUANTILE = 0.975


class Gap(NamedTuple):
    """A mean lead in percentage points, with its 95% interval."""

    lead: float
    low: float
    high: float
    n_seeds: int

    @property
    def verdict(self) -> str:
        """One seed shows nothing of the seeds' noise, so it can never prove a gap."""
        if self.low <= 0 <= self.high:
            return "unresolved"
        if self.n_seeds == 1:
            return "needs more seeds"
        return "better" if self.lead > 0 else "worse"

    @property
    def reach(self) -> float:
        return (self.high - self.low) / 2

    def interval(self, decimals: int = 2) -> str:
        return f"{self.low:+.{decimals}f} to {self.high:+.{decimals}f}"

    def with_interval(self) -> str:
        return f"{self.lead:+.1f} ({self.interval(1)})"


def _t(n: int) -> float:
    return float(stats.t.ppf(_UPPER_QUANTILE, max(n - 1, 1)))


def gap_of_seeds(ours: Sequence[float], theirs: Sequence[float]) -> Gap:
    """From two or more seeds' scores in percent, where each seed draws its own test items."""
    leads = np.subtract(ours, theirs)
    lead, reach = float(leads.mean()), _t(len(leads)) * float(stats.sem(leads))
    return Gap(lead, lead - reach, lead + reach, len(leads))


def paired_gap(ours: np.ndarray, theirs: np.ndarray) -> Gap:
    """From two (seeds, test items) arrays of scores on 0..1.

    The mean varies with the seeds, and with the items. Each gives a paired t-interval, and their
    half-widths add in squares. Noise that is neither's alone counts in both, which errs wide.
    """
    leads = np.subtract(ours, theirs, dtype=float)
    n_seeds, n_items = leads.shape
    of_seeds = _t(n_seeds) * stats.sem(leads.mean(axis=1)) if n_seeds > 1 else 0.0
    # A few items that all agree have no spread, and prove little. So one item that is won and one
    # that is lost are added, as in Laplace's rule of succession.
    by_item = np.append(leads.mean(axis=0), [1, -1])
    of_items = _t(n_items) * stats.sem(by_item, ddof=0)
    reach = np.hypot(of_seeds, of_items)
    low, high = np.clip([by_item.mean() - reach, by_item.mean() + reach], -1, 1)
    return Gap(100 * float(leads.mean()), 100 * float(low), 100 * float(high), n_seeds)


def gap_of_accuracies(ours: Sequence[float], theirs: Sequence[float], n_items: int) -> Gap:
    """For records that hold only each seed's accuracy in percent: the widest that they allow.

    That is where the two miss other items, and each misses the same ones with every seed.
    """

    def right(accuracies: Sequence[float]) -> np.ndarray:
        counts = np.asarray(accuracies)[:, None] / 100 * n_items
        return np.clip(counts - np.arange(n_items), 0, 1)

    return paired_gap(right(ours), right(theirs)[:, ::-1])
