"""Counting what JAX compiles."""

from contextlib import contextmanager

import jax


@contextmanager
def compilations():
    """Yields a list that gains the name of each program that is lowered."""
    names = []

    def listen(event, duration_secs, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
