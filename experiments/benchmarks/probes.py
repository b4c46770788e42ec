"""Work that any release can do, since it uses released names only: `probes.py NAME JSON`.

It prints its result as JSON. `releases.py` runs it in a new process, on one source tree or another.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

from jtemb import TEmbedding, objectives


def first_call() -> dict[str, float]:
    """Processor seconds of each fit, and how many programs the other sizes compiled."""
    (x, y), compiled, result = load_iris(return_X_y=True), [], {}
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
    )
    for name, rows in {"first": 150, "again": 150, "half": 75, "twice": 300}.items():
        chosen, started = np.arange(rows) * len(x) // rows, time.process_time()
        TEmbedding(2, verbose=False, random_state=0).fit(x[chosen], y[chosen])
        result[name] = time.process_time() - started
        if name == "again":
            compiled.clear()
    return {**result, "recompiled": sum(compiled)}


def pairs(n_points: int) -> dict[str, float]:
    """The best time of each objective's loss and gradient."""
    z = jax.numpy.asarray(np.random.default_rng(0).standard_normal((n_points, 50), np.float32))
    result = {}
    for name in ("mcml", "cmm"):
        both, times = jax.jit(jax.value_and_grad(getattr(objectives, name), (0, 2))), []
        for _ in range(20):
            started = time.perf_counter()
            jax.block_until_ready(both(z, np.arange(n_points) % 10, 49.0))
            times.append(time.perf_counter() - started)
        result[name] = min(times)
    return result


def fit(path: str, seed: int, **arguments: Any) -> dict[str, float]:
    """One fit to the rows in an .npz file, compiling included, and its 5-NN accuracy."""
    data, started = dict(np.load(path)), time.perf_counter()
    model = TEmbedding(verbose=False, random_state=seed, **arguments).fit(data["x"], data["y"])
    seconds = time.perf_counter() - started
    vote = KNeighborsClassifier(5).fit(model.transform(data["x"]), data["y"])
    accuracy = 100 * vote.score(model.transform(data["test_x"]), data["test_y"])
    return {"seconds": seconds, "accuracy": accuracy, "epochs": len(model.history_)}


PROBES: dict[str, Callable[..., Any]] = {"first_call": first_call, "pairs": pairs, "fit": fit}

if __name__ == "__main__":
    print(json.dumps(PROBES[sys.argv[1]](**json.loads(sys.argv[2]))))
