"""Where a result came from, and what it cost."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import psutil


class Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def read(self) -> dict[str, float]:
        """Time on the clock and on all cores since the start, and the process's peak memory."""
        return {
            "seconds": round(time.perf_counter() - self._wall, 1),
            "cpu_seconds": round(time.process_time() - self._cpu, 1),
            "peak_gib": round(peak_bytes() / 2**30, 2),
        }


def peak_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _commit() -> str:
    command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "--short", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    n_cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    cores = "1 core" if n_cores == 1 else f"{n_cores} cores"
    return f"{names[0] if names else platform.machine()}, {cores}"


# Read at import, since the checkout may move on while a long run works.
_COMMIT = _commit()


@cache
def provenance() -> dict[str, Any]:
    kind, count = jax.devices()[0].device_kind, jax.device_count()
    packages = ("jax", "jaxopt", "optax", "numpy", "scikit-learn")
    return {
        "commit": _COMMIT,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in packages}},
        "device": kind if count == 1 else f"{count} x {kind}",
        "host": _processor(),
    }


def timed(compute: Callable[[], Any]) -> dict[str, Any]:
    """What `compute` returns, with its cost and origin."""
    watch = Stopwatch()
    return {"result": compute(), **watch.read(), **provenance()}
