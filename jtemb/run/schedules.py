"""Schedules: which solver visits the rows, in what minibatches, and for how long."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optax

from jtemb.core.batches import Repeated, Sampler, sampler_for
from jtemb.core.checks import check_choice, check_count, check_number
from jtemb.core.directions import Preconditioner
from jtemb.core.numerics import ceil_div, round_up
from jtemb.core.solvers.searching import Searching
from jtemb.core.solvers.stochastic import adam, muon
from jtemb.run.batches import Labeled, is_used_in_place, padding_multiple

SOLVERS = ("lbfgs", "cg", "adam", "muon")
STOP_RULES = ("objective", "accuracy", "likelihood")
_FEWEST_ADAM_STEPS = 400
_RUN = 4
# Tables of up to this many rows and columns are padded to as many rows, and share one program.
SMALL_TABLE = 320


@dataclass(frozen=True)
class Schedule:
    """How the rows are visited. The defaults are the 2012 paper's.

    L-BFGS and CG run `n_iterations` on each minibatch. Adam, Muon or the optax optimiser given as
    `solver`, takes one step. With `group_size`, the loss is the mean over random groups of that
    many rows. `patience` counts the epochs without a better validation loss before an early stop,
    and `stop_on` names that loss. With `least_gain`, training ends at an epoch that lowers the loss
    by less than that share. With `n_passes`, an epoch is that many passes, and is never cut short.
    Fits that are padded to as many `padded_rows` share their programs. A user's `own_sampler`
    takes the place of `batch_size` and `group_size`, for rows that have targets.
    """

    solver: str | optax.GradientTransformation = "lbfgs"
    batch_size: int = 3000
    n_iterations: int = 10
    max_epochs: int = 50
    patience: int = 10
    group_size: int | None = None
    learning_rate: float = 1e-3
    least_gain: float | None = None
    stop_on: str = "objective"
    n_passes: int | None = None
    padded_rows: int = 0
    own_sampler: Sampler | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.solver, optax.GradientTransformation):
            check_choice("solver", self.solver, SOLVERS)
        check_choice("stop_on", self.stop_on, STOP_RULES)
        check_count("batch_size", self.batch_size, minimum=2)
        check_number("learning_rate", self.learning_rate, positive=True)
        for name in ("n_iterations", "max_epochs", "patience"):
            check_count(name, getattr(self, name))

    @property
    def searches(self) -> bool:
        return self.solver in ("lbfgs", "cg")

    def sampler(self, data: Labeled) -> Sampler:
        is_own = self.own_sampler is not None and data.labels is not None
        order: Any = self.own_sampler if is_own else self._shuffle(data)
        if self.n_passes is not None:
            whole = getattr(order, "in_place", False)
            order = Repeated(replace(order, in_place=False) if whole else order, self.n_passes)
        sampler: Sampler = order
        return sampler

    def _shuffle(self, data: Labeled) -> Sampler:
        n = max(len(data), self.padded_rows)
        multiple = padding_multiple(n, self.batch_size)
        if self.searches and n <= self.batch_size and max(data.rows.shape) <= SMALL_TABLE:
            multiple = round_up(SMALL_TABLE, multiple)
        elif n <= self.batch_size and self.searches and is_used_in_place(data.rows):
            multiple = 1
        options = {"multiple": multiple, "together": self._together(data)}
        return sampler_for(data.labels, n, self.batch_size, self.group_size, **options)

    def _together(self, data: Labeled) -> int:
        """Runs of one class, if a plain shuffle would leave the usual row too few partners."""
        among = min(self.batch_size, self.group_size or self.batch_size)
        if not data.has_classes or len(data) <= among:
            return 1
        _, classes, sizes = np.unique(data.labels, return_inverse=True, return_counts=True)
        partners = (np.median(sizes[classes]) - 1) * among / len(data)
        return _RUN if partners < _RUN - 1 else 1

    def core_solver(self, sampler: Sampler, preconditioner: Preconditioner | None = None) -> Any:
        if self.searches:
            return Searching(self.n_iterations, preconditioner, str(self.solver))
        if self.solver in ("adam", "muon"):
            make = adam if self.solver == "adam" else muon
            return make(self.learning_rate, n_steps=self.max_epochs * sampler.n_batches)
        return self.solver


def adam_schedule(n_rows: int, epochs: int = 40) -> Schedule:
    """Minibatches of 250. A small table has few steps an epoch, so it gets more epochs."""
    enough = ceil_div(_FEWEST_ADAM_STEPS, ceil_div(n_rows, 250))
    return Schedule("adam", batch_size=250, max_epochs=max(epochs, enough))
