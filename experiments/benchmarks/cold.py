"""What a new process waits for: the first fit, and `jtemb predict`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments.harness.run import ROOT, Record, Run

_PROBES = Path(__file__).with_name("probes.py")


def python(*arguments: Any, **variables: str) -> str:
    """What a new Python prints. It has no compilation cache, unless `variables` give it one."""
    inherited = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    environment = {**inherited, "PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.check_output(command, env=environment, encoding="utf-8")


def probe(name: str, **arguments: Any) -> Record:
    result = json.loads(python(_PROBES, name, json.dumps(arguments)))
    return {key: round(value, 4) for key, value in result.items()}


def _best_of_turns(run: Run, name: str, **arguments: Any) -> Record:
    turns = [probe(name, **arguments) for _ in range(run.size.seeds)]
    return {"jtemb": {key: min(turn[key] for turn in turns) for key in turns[0]}}


def first_call(run: Run) -> Record:
    return _best_of_turns(run, "first_call")


def pairs(run: Run) -> Record:
    return _best_of_turns(run, "pairs", n_points=run.size.train_images or run.size.batch_size)


def predict(run: Run) -> Record:
    """`jtemb predict` on one image, with the command's cache, beside importing its libraries."""
    data = run.dataset("cifar10")
    with tempfile.TemporaryDirectory() as scratch:
        train, one, model = (Path(scratch, name) for name in ("train.npz", "one.npz", "model"))
        np.savez(train, images=data.train_images[:500], labels=data.train_labels[:500])
        np.savez(one, images=data.test_images[:1])
        flags = ("--layers", 2, "--symmetry", "mirror", "--pool-grid", 4)
        python("-m", "jtemb", "fit", train, "-o", model, *flags, JTEMB_CACHE_DIR=scratch)
        works: dict[str, Any] = {
            "jtemb": ("-m", "jtemb", "predict", model, one),
            "imports": ("-c", "import jax, sklearn.neighbors"),
        }
        seconds: dict[str, list[float]] = {label: [] for label in works}
        for _ in range(2 + run.size.seeds):
            for label, work in works.items():
                started = time.perf_counter()
                python(*work, JTEMB_CACHE_DIR=scratch)
                seconds[label].append(round(time.perf_counter() - started, 2))
    return {"first": seconds["jtemb"][0], **{label: min(times) for label, times in seconds.items()}}
