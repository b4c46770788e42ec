"""Saying so when the machine has a GPU, and JAX has fallen back to the CPU."""

import os
import subprocess
import sys
from functools import cache

import jax

from jtemb.run.callbacks import note


def _nvidia_gpu() -> str | None:
    """The first one's name, as its driver gives it."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return next(iter(listing.decode(errors="replace").splitlines()), None)


@cache
def note_idle_gpu() -> None:
    """Once in a process, unless the user has asked for the CPU."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or jax.config.values["jax_platforms"] == "cpu" or jax.default_backend() != "cpu":
        return
    if (name := _nvidia_gpu()) is None:
        return
    if sys.platform == "win32":
        remedy = "JAX has no GPU build for Windows, so use WSL 2."
    else:
        remedy = (
            'Install jtemb with its "cuda" or "cuda13" extra, which matches the CUDA plugin to '
            f"jax {jax.__version__}, and restart Python."
        )
    note(f"This machine has a GPU ({name}) that JAX cannot use, so the CPU does the work. {remedy}")
