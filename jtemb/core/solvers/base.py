"""What the trainer asks of a solver."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array

from jtemb.core.loss import Params


class Problem(NamedTuple):
    """One minibatch's loss, in two halves. The key is None where there may be no noise.

    `embed(weights, key)` gives the points, and the weights with fresh batch statistics.
    `score(params, points, key)` gives the loss with its penalty.
    """

    embed: Callable[[Any, Array | None], tuple[Any, Any]]
    score: Callable[[Params, Any, Array | None], Array]
    is_linear: bool


class Report(NamedTuple):
    """Of one step. A `refused` one left the weights as they were."""

    loss: Array
    n_evaluations: Array
    refused: Array


class Solver(Protocol):
    """A pytree that moves the trained values on one minibatch, and keeps a state between them."""

    def init(self, params: Params) -> Any: ...

    def update(
        self, key: Array, problem: Problem, params: Params, state: Any
    ) -> tuple[Params, Any, Report]: ...
