"""One minibatch of training, beside the dense objective under jaxopt's defaults."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.benchmarks.timing import once, side_by_side, square_product, stage_record
from experiments.harness.features import featured, paper_features
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from jtemb import core
from jtemb.objectives import OBJECTIVES

_START_SCALE = 1e-3
_BETA = 0.01
_MOST_ITERATIONS = 40


def dense_loss(params: Any, x: Array, y: Array, objective: str) -> Array:
    z = x @ params.weights.T
    norms = jnp.sum(z * z, axis=1)
    log_k = core.log_kernel(jnp.maximum(norms[:, None] + norms - 2 * z @ z.T, 0), params.alpha)
    off_diagonal = ~jnp.eye(len(z), dtype=bool)
    alike = (y[:, None] == y) & off_diagonal
    log_q = log_k - jax.nn.logsumexp(log_k, where=off_diagonal)
    if objective == "mcml":
        value = -jnp.log(alike.sum()) - jnp.where(alike, log_q, 0).sum() / alike.sum()
    else:
        q, s = (
            jnp.where(off_diagonal, v - v.mean(where=off_diagonal), 0)
            for v in (jnp.exp(log_q) * z.shape[0] ** 2, alike.astype(z.dtype))
        )
        value = -jnp.sum(q * s) / jnp.sqrt(jnp.sum(q * q) * jnp.sum(s * s))
    return value + _BETA * jnp.sum(params.weights**2)


def minibatch(run: Run, objective: str) -> Record:
    n_rows = min(run.size.batch_size, run.size.train_images or run.size.batch_size)
    sized = replace(run, size=replace(run.size, train_images=n_rows, test_images=n_rows))
    images = Split.of(sized.dataset("cifar10"))
    features = featured(run, images, paper_features(run, dictionary="random"))
    x, y = jnp.asarray(features.x), jnp.asarray(features.y)
    shape = (run.size.dimensions, x.shape[1])
    weights = _START_SCALE * np.random.default_rng(0).standard_normal(shape, np.float32)
    line, key, step = core.linear(shape[0]), jax.random.key(0), jax.jit(core.step)
    start = core.init(key, core.Method(line, core.shuffle(n_rows, n_rows)), x, params=weights)
    first = start.params

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import jaxopt
    dense_solver = jaxopt.LBFGS(partial(dense_loss, objective=objective), maxiter=10)
    dense = jax.jit(dense_solver.run)
    baseline = side_by_side(1, dense=lambda: dense(first, x, y))["dense"]
    target = float(baseline.value.state.value)

    loss, batch = core.PairLoss(OBJECTIVES[objective]), core.Batch(x, y, jnp.ones(n_rows, bool))
    # A fit makes its preconditioner once, from rows that are mostly not the minibatch's.
    setup = once(lambda: core.fit_preconditioner(key, np.asarray(features.test_x[:4096])))

    def solve(shrink: Any, n_iterations: int) -> Any:
        solver = core.lbfgs(n_iterations, preconditioner=shrink)
        method = core.Method(line, core.shuffle(n_rows, n_rows), loss, solver, _BETA)
        return step(key, method, start, batch)[1]

    works, iterations, compiling = {}, {}, {}
    for name, shrink in {"jtemb": None, "preconditioned": jax.device_put(setup.value)}.items():
        compiling[name] = once(partial(solve, shrink, 1)).compile_seconds
        enough = (n for n in range(1, _MOST_ITERATIONS) if solve(shrink, n).loss <= target)
        iterations[name] = next(enough, _MOST_ITERATIONS)
        works[name] = partial(solve, shrink, iterations[name])

    product, product_flops = square_product()
    z = x @ weights.T
    pairs = jax.jit(jax.grad(lambda z: loss.of_points(z, y, batch.mask, first.alpha)))
    products = jax.jit(jax.grad(lambda w, x: jnp.sum(line.apply(w, x) ** 2)))
    timings = side_by_side(
        2,
        product=product,
        **works,
        pairs_once=lambda: pairs(z),
        products_once=lambda: products(first.weights, x),
    )
    timings["jtemb"] = timings["jtemb"]._replace(compile_seconds=compiling["jtemb"])
    reports = {name: [float(part) for part in timings[name].value] for name in works}
    reports["dense"] = [target, baseline.value.state.num_fun_eval]
    return stage_record(
        timings | {"dense": baseline, "preconditioner": setup},
        4.0 * reports["jtemb"][1] * x.size * shape[0],
        product_flops,
        shape=[n_rows, *shape[::-1]],
        iterations=iterations,
        evaluations={name: int(report[1]) for name, report in reports.items()},
        loss={name: round(report[0], 4) for name, report in reports.items()},
    )
