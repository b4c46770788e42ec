"""The paper's linear fit for NumPy arrays of any size. `jtemb.core.fit` is the traceable one."""

import numpy as np
from jax import Array

from jtemb.core.loss import PairLoss
from jtemb.core.objectives import Objective, mcml
from jtemb.embedding import pairs
from jtemb.run.batches import Labeled
from jtemb.run.linear import LinearSettings, fit_linear
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule
from jtemb.run.training import Trained

__all__ = ["fit", "pairs"]


def fit(
    key: Array,
    x: np.ndarray,
    y: np.ndarray,
    n_components: int = 50,
    *,
    objective: Objective = mcml,
    beta: float = 0.01,
    max_epochs: int = 50,
) -> Trained:
    """A linear map for centred `x`: its `weights`, `alpha`, `history` and `stop_reason`."""
    schedule = Schedule(max_epochs=max_epochs)
    settings = LinearSettings(n_components, beta, loss=PairLoss(objective), schedule=schedule)
    return fit_linear(key, Labeled(Rows.of(x), np.asarray(y)), settings)
