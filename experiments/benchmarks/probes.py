"""Work that is timed in a new process: `probes.py NAME JSON`.

It prints its result as JSON. `cold.py` runs it.
"""

import json
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

from jtemb import TEmbedding, objectives


def _compilations() -> list[float]:
    """A list that gains the seconds that XLA takes over each program."""
    seconds: list[float] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            seconds.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return seconds


def first_call() -> dict[str, float]:
    """Processor seconds of each fit, and how many programs the other sizes compiled."""
    (x, y), compiled, result = load_iris(return_X_y=True), _compilations(), {}
    for name, rows in {"first": 150, "again": 150, "half": 75, "twice": 300}.items():
        chosen, started = np.arange(rows) * len(x) // rows, time.process_time()
        TEmbedding(2, verbose=False, random_state=0).fit(x[chosen], y[chosen])
        result[name] = time.process_time() - started
        if name == "again":
            result["compiling"] = sum(compiled)
            compiled.clear()
    return {**result, "recompiled": len(compiled)}


def _tile_products(z: Any) -> Any:
    """The four products of each tile of pairs, and nothing else."""
    n_blocks = 1 + 2 * (len(z) // 1000)
    blocks = z[: len(z) // n_blocks * n_blocks].reshape(n_blocks, -1, z.shape[1])

    def products(pair: Any) -> Any:
        left, right = pair
        return (left @ right.T) @ right + ((2 * left) @ right.T).T @ left

    return jax.lax.map(products, tuple(blocks[side] for side in np.triu_indices(n_blocks)))


def pairs(n_points: int) -> dict[str, float]:
    """The best time of each objective's loss and gradient, and of their products alone."""
    z = jax.numpy.asarray(np.random.default_rng(0).standard_normal((n_points, 50), np.float32))
    works = {"products": partial(jax.jit(_tile_products), z)}
    for name in ("mcml", "cmm"):
        both = jax.jit(jax.value_and_grad(getattr(objectives, name), (0, 2)))
        works[name] = partial(both, z, np.arange(n_points) % 10, 49.0)
    return {
        name: min(timeit.repeat(lambda f=work: jax.block_until_ready(f()), number=1, repeat=20))  # type: ignore[misc]
        for name, work in works.items()
    }


def fit(path: str, seed: int, **arguments: Any) -> dict[str, float]:
    """One fit to the rows in an .npz file, compiling included, and its 5-NN accuracy."""
    data, compiled, started = dict(np.load(path)), _compilations(), time.perf_counter()
    model = TEmbedding(verbose=False, random_state=seed, **arguments).fit(data["x"], data["y"])
    cost = {"seconds": time.perf_counter() - started, "compiling": sum(compiled)}
    vote = KNeighborsClassifier(5).fit(model.transform(data["x"]), data["y"])
    accuracy = 100 * vote.score(model.transform(data["test_x"]), data["test_y"])
    return {**cost, "accuracy": accuracy, "epochs": len(model.history_)}


PROBES: dict[str, Callable[..., Any]] = {"first_call": first_call, "pairs": pairs, "fit": fit}

if __name__ == "__main__":
    print(json.dumps(PROBES[sys.argv[1]](**json.loads(sys.argv[2]))))
