"""Fitting the vote's kernel, and a value's interval, to out-of-fold answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import minimize

from jtemb.classify.cross_fit import Fold, held_rows, thinned
from jtemb.classify.voting import are_classes, even_sample, kernel_voters
from jtemb.core import vote as core
from jtemb.core.numerics import AnyArray, namespace, round_up
from jtemb.core.vote import Kernel
from jtemb.run.devices import jit_small

COVERAGE = 0.9
_MOST_QUERIES, _MOST_PAIRS = 1000, 2**22
_MOST_FOR_SPREAD = 2**16
# Padding lets data of similar size share a compiled loss.
_SHARED_MULTIPLE = 128
# Of the logarithms of the width and alpha, of the evenness, and of the logarithm of the power.
_BOUNDS = ((-12, 4), (-2, 6), (0, 1), (-1, 1))
_FIRST_LOG_WIDTHS, _FIRST_LOG_ALPHA = (-8, -6, -4, -2, 0), 1.5


def spread(points: np.ndarray) -> float:
    """The unit of squared distance, in which a width carries over from one fit to the next."""
    some = points[:: 1 + len(points) // _MOST_FOR_SPREAD]
    return float(np.median(np.sum((some - np.median(some, axis=0)) ** 2, axis=1))) or 1.0


def at_scale_of(points: np.ndarray, kernel: Kernel) -> Kernel:
    """A kernel from `fit_kernel`, for these stored points."""
    return replace(kernel, width=kernel.width * spread(points))


class _Questions(NamedTuple):
    """Held-out items with their voters, whose distances are in units of their fold's `spread`.

    An item's `weight` is the number of held-out items that it stands for.
    """

    truth: np.ndarray
    weight: np.ndarray
    class_sizes: np.ndarray
    squared: np.ndarray
    counts: np.ndarray
    targets: np.ndarray


def _standardized(values: np.ndarray, all_values: np.ndarray) -> np.ndarray:
    return np.asarray((values - np.nanmean(all_values)) / (np.nanstd(all_values) or 1), np.float32)


def _questions_of(fold: Fold, targets: np.ndarray, weights: np.ndarray) -> list[_Questions]:
    stored, held, sizes = fold.voting(targets), fold.held, np.zeros(1, int)
    known = stored.targets
    if are_classes(targets):
        sizes = np.bincount(known, minlength=targets.max() + 1)
        held = held[sizes[targets[held]] > 0]
    else:
        known, targets = (_standardized(x, targets) for x in (known, targets))
    if len(held) == 0:
        return []
    unit = spread(stored.points)
    return [
        _Questions(
            truth=targets[held[block]],
            weight=weights[held[block]],
            class_sizes=np.tile(sizes.astype(np.float32), (len(voters.rows), 1)),
            squared=np.minimum(voters.squared / unit, 1e20).astype(np.float32),
            counts=np.asarray(voters.counts),
            targets=known[voters.rows],
        )
        for block, voters in kernel_voters(fold.points[held], stored)
    ]


def _joined(parts: Sequence[_Questions]) -> _Questions:
    """One padded set of questions. The padding weighs nothing."""
    width = round_up(max(part.squared.shape[1] for part in parts), _SHARED_MULTIPLE)

    def widened(part: _Questions) -> _Questions:
        margin = [(0, 0), (0, width - part.squared.shape[1])]
        voters = (np.pad(x, margin) for x in (part.squared, part.counts, part.targets))
        return _Questions(part.truth, part.weight, part.class_sizes, *voters)

    n = sum(len(part.truth) for part in parts)
    rows = np.arange(round_up(n, _SHARED_MULTIPLE))
    columns = zip(*map(widened, parts), strict=True)
    joined = _Questions(*(np.concatenate(column)[rows % n] for column in columns))
    return joined._replace(weight=np.where(rows < n, joined.weight, 0))


def _kernel(variables: AnyArray) -> Kernel:
    log_width, log_alpha, evenness, log_power = variables
    xp = namespace(variables)
    return Kernel(xp.exp(log_width), xp.exp(log_alpha), evenness, xp.exp(log_power))


def kernel_loss(variables: Array, questions: _Questions) -> Array:
    """The cross-entropy of held-out labels, or the logarithm of held-out values' squared error."""
    kernel, n = _kernel(variables), jnp.sum(questions.weight > 0)
    weights = core.kernel_weights(questions.squared, questions.counts, kernel)
    if not are_classes(questions.targets):
        errors = core.mean_values(weights, questions.targets) - questions.truth
        return jnp.log(jnp.average(errors**2, weights=questions.weight) + 1e-9)
    sums = core.class_sums(weights, questions.targets, questions.class_sizes.shape[1])
    shares = core.kernel_shares(sums, questions.class_sizes, kernel)
    is_truth = questions.truth[:, None] == np.arange(shares.shape[1])
    right, wrong = shares.sum(axis=1, where=is_truth), shares.sum(axis=1, where=~is_truth)
    # As in Platt's scaling: n right answers show no more than that the next is likely right.
    doubt = 1 / (n + 2)
    losses = -(1 - doubt) * jnp.log(right + 1e-12) - doubt * jnp.log(wrong + 1e-7)
    # Where the answers tell little of the evenness and the power, they stay neutral.
    return jnp.average(losses, weights=questions.weight) + 2 * jnp.sum(variables[2:] ** 2) / n


_loss_and_gradient = jit_small(jax.value_and_grad(kernel_loss))


def _evaluated(questions: _Questions, variables: np.ndarray) -> tuple[float, np.ndarray]:
    loss, gradient = _loss_and_gradient(variables.astype(np.float32), questions)
    return float(loss), np.asarray(gradient, float)


def fit_kernel(folds: Sequence[Fold], targets: np.ndarray) -> Kernel:
    """The kernel that answers the held-out items best. Its width is in units of `spread`."""
    n_voters = len(folds[0].voting(targets).sample.rows)
    count, rows = min(_MOST_QUERIES, _MOST_PAIRS // n_voters + 1), held_rows(folds)
    # A plain sample would miss a rare class, and the kernel would drown it.
    asked, weights = even_sample(targets[rows], count), np.zeros(len(targets), np.float32)
    weights[rows[asked.rows]] = asked.counts
    folds = thinned(
        [replace(fold, held=fold.held[weights[fold.held] > 0]) for fold in folds], count
    )
    parts = [part for fold in folds for part in _questions_of(fold, targets, weights)]
    if not parts:
        return Kernel(1.0, 1.0)  # No held-out item is of a known class, so the kernel stays broad.
    evaluated = partial(_evaluated, _joined(parts))
    starts = [np.array([log_width, _FIRST_LOG_ALPHA, 0, 0]) for log_width in _FIRST_LOG_WIDTHS]
    start = min(starts, key=lambda variables: evaluated(variables)[0])
    options = {"ftol": 1e-5, "maxfun": 40}
    end = minimize(evaluated, start, jac=True, method="L-BFGS-B", bounds=_BOUNDS, options=options)
    fitted: Kernel = jax.tree.map(float, _kernel(end.x))
    return fitted


@dataclass(frozen=True)
class Margins:
    """A value's 90% interval reaches `below` and `above` it, times 1 + `gain` x its deviation.

    That deviation is its voters': where their values differ more, the interval is wider.
    """

    below: float
    above: float
    gain: float = 0.0

    def around(self, values: np.ndarray, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scales = 1 + self.gain * deviations
        return values - self.below * scales, values + self.above * scales


def fit_margins(errors: np.ndarray, deviations: np.ndarray) -> Margins:
    """From the out-of-fold `errors`, which are the true values less the answers."""
    usual = float(deviations.mean())
    gain = 4 / usual if usual > 0 else 0.0
    tail = (1 - COVERAGE) / 2
    # Weibull's positions are those at which a new item passes a quantile as often as asked.
    low, high = np.quantile(errors / (1 + gain * deviations), [tail, 1 - tail], method="weibull")
    return Margins(max(-float(low), 0.0), max(float(high), 0.0), gain)
