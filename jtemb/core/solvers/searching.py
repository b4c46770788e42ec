"""Several line searches on each minibatch."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from jtemb.core.directions import Preconditioner
from jtemb.core.loss import Params
from jtemb.core.numerics import Number
from jtemb.core.pytrees import pytree, static
from jtemb.core.solvers.base import Problem, Report
from jtemb.core.solvers.minimize import minimize


@pytree
class Searching:
    """Each minibatch is a new problem, so nothing is kept between them."""

    n_iterations: Number
    preconditioner: Preconditioner | None
    method: str = static()

    def init(self, params: Params) -> None:
        return None

    def update(
        self, key: Array, problem: Problem, params: Params, state: None
    ) -> tuple[Params, None, Report]:
        def embed(params: Params) -> Any:
            return problem.embed(params.weights, None)[0]

        def loss(params: Params, points: Any) -> Array:
            return problem.score(params, points if problem.is_linear else embed(params), None)

        variables, shrink = params.weights, self.preconditioner
        precondition: Callable[[Params], Params] = lambda move: move  # noqa: E731
        if shrink is not None:
            variables = shrink.inverse().apply(variables)
            precondition = lambda move: move._replace(weights=shrink.apply(move.weights))  # noqa: E731
        end = minimize(
            loss,
            params,
            method=self.method,
            n_iterations=self.n_iterations,
            length=jnp.asarray(optax.tree.norm(variables)),
            linear=embed if problem.is_linear else lambda params: None,
            precondition=precondition,
        )
        return end.params, None, Report(end.loss, end.n_evaluations, end.refused)


def lbfgs(n_iterations: Number = 10, *, preconditioner: Preconditioner | None = None) -> Searching:
    """jaxopt's L-BFGS: `n_iterations` of W <- W - t H g on each minibatch, with a fresh H.

    t meets the strong Wolfe conditions. A step that does not lower the loss ends the minibatch.
    For the linear map, a `preconditioner` changes the variables and leaves the loss alone.

    >>> core.lbfgs(20).n_iterations
    20
    """
    return Searching(n_iterations, preconditioner, "lbfgs")


def cg(n_iterations: Number = 3, *, preconditioner: Preconditioner | None = None) -> Searching:
    """jaxopt's conjugate gradients, along d <- -g + b d with Polak and Ribière's b. As `lbfgs`.

    >>> core.cg().n_iterations
    3
    """
    return Searching(n_iterations, preconditioner, "cg")
