"""What a solver does with one minibatch. Each step also reports (loss, evaluations, refused)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh

from jtemb.embedding.loss import Batch, Loss, Map, Params
from jtemb.embedding.solvers import minimize


@partial(jax.jit, static_argnames=("loss", "solver", "mesh"))
def descend(
    params: Params,
    map_: Map,
    batch: Batch,
    n_iterations: int,
    *,
    loss: Loss,
    solver: str,
    mesh: Mesh,
) -> tuple[Params, Array]:
    """Run L-BFGS or conjugate gradients for `n_iterations`."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        end = minimize(
            lambda point: loss(point, map_, batch),
            params,
            method=solver,
            n_iterations=n_iterations,
            length=jnp.asarray(optax.tree.norm(params.weights)),
        )
    return end.params, jnp.array([end.loss, end.n_evaluations, end.refused], end.loss.dtype)


def adam_moments(params: Params) -> Any:
    return optax.scale_by_adam().init(params)


@partial(jax.jit, static_argnames=("loss", "mesh"))
def adam_step(
    params: Params,
    moments: Any,
    map_: Map,
    batch: Batch,
    key: Array,
    rate: float,
    n_steps: int,
    *,
    loss: Loss,
    mesh: Mesh,
) -> tuple[Params, Any, Array]:
    """One step of Adam, whose rate falls to zero along a cosine over `n_steps`."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        noise = jax.random.fold_in(key, moments.count)
        value, gradient = jax.value_and_grad(loss)(params, map_, batch, noise)
    direction, new_moments = optax.scale_by_adam().update(gradient, moments)
    decayed = rate * (1 + jnp.cos(jnp.pi * moments.count / n_steps)) / 2
    moved = optax.tree.add_scale(params, -decayed.astype(value.dtype), direction)
    finite = jnp.isfinite(value + optax.tree.norm(gradient))
    params, moments = optax.tree.where(finite, (moved, new_moments), (params, moments))
    return params, moments, jnp.array([value, 1, ~finite], value.dtype)
