"""Running work in a process of its own, so that its memory and compilations are its own."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import psutil

from experiments.harness import hosts
from experiments.harness.run import ROOT, Record


def python(*arguments: Any, **variables: str) -> float:
    """The seconds that a new Python takes. It has no compilation cache but by the `variables`."""
    hosts.require_one("Timing a new process")
    unset = ("JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")
    environment = {k: v for k, v in os.environ.items() if k not in unset} | variables
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    subprocess.run(command, env=environment, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    return round(time.perf_counter() - started, 2)


def in_fresh_process(work: Callable[..., Record], *arguments: Any) -> Record:
    hosts.require_one("Timing a new process")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


@contextmanager
def working_memory() -> Iterator[list[float]]:
    """Sample the process's memory in GiB, less the file pages that the system can take back."""
    samples: list[float] = []
    finished, process = threading.Event(), psutil.Process()

    def sample() -> None:
        while not samples or not finished.wait(0.02):
            info = process.memory_info()
            samples.append((info.rss - getattr(info, "shared", 0)) / 2**30)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        finished.set()
        sampler.join()
