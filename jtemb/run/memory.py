"""Refusing a job that cannot fit, before any of its work is done."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import psutil

from jtemb.run import devices


def host_bytes() -> int:
    return int(psutil.virtual_memory().total)


def device_bytes() -> int:
    """One device's memory. CPU devices share their host's."""
    local = devices.row_mesh().local_devices
    stats = local[0].memory_stats()
    return int(stats["bytes_limit"]) if stats else host_bytes() // len(local)


def require(needed: float, available: int, job: str, settings: str) -> None:
    if needed > available:
        raise MemoryError(
            f"{job} needs about {needed / 2**30:,.1f} GiB, and there is "
            f"{available / 2**30:,.1f} GiB. Lower {settings}."
        )


@contextmanager
def refusing(job: str, settings: str) -> Iterator[None]:
    """Give a device that runs out of memory all the same the one line that `require` gives."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(sign in str(error) for sign in ("RESOURCE_EXHAUSTED", "Out of memory")):
            raise
        raise MemoryError(f"{job} ran out of the device's memory. Lower {settings}.") from error
