"""Timing with compilation set apart, and the device's matrix-product rate."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Timing(NamedTuple):
    seconds: float
    compile_seconds: float
    value: Any


@contextmanager
def _compilations() -> Iterator[list[float]]:
    durations: list[float] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            durations.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield durations
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def once(work: Callable[[], Any]) -> Timing:
    """One call: its whole time, and how much of that was compilation."""
    with _compilations() as durations:
        started = time.perf_counter()
        value = jax.block_until_ready(work())
        return Timing(time.perf_counter() - started, sum(durations), value)


def side_by_side(repeats: int, **works: Callable[[], Any]) -> dict[str, Timing]:
    """Each work's best time after a warm-up. They take turns, so that all meet the same noise."""
    first = {name: once(work) for name, work in works.items()}
    rounds = [{name: once(work).seconds for name, work in works.items()} for _ in range(repeats)]
    return {name: first[name]._replace(seconds=min(r[name] for r in rounds)) for name in works}


def square_product() -> tuple[Callable[[], Any], float]:
    """A large float32 product to time, and its floating-point operations."""
    side = 3072 if jax.default_backend() == "cpu" else 16_384
    square, product = (
        jnp.ones((side, side), jnp.float32),
        jax.jit(partial(jnp.matmul, precision="highest")),
    )
    return lambda: product(square, square), 2.0 * side**3


def stage_record(
    timings: dict[str, Timing], flops: float, product_flops: float, **more: Any
) -> dict[str, Any]:
    """The figures of a stage whose timings include "jtemb" and "product"."""
    rate = product_flops / timings["product"].seconds
    return {
        "seconds": {name: round(t.seconds, 4) for name, t in timings.items() if name != "product"},
        "compile_seconds": round(timings["jtemb"].compile_seconds, 2),
        "product_gflops": round(rate / 1e9, 1),
        "share_of_rate": round(flops / timings["jtemb"].seconds / rate, 3),
        **more,
    }
