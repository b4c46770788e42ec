"""This source tree beside an earlier release's, each in processes of its own."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments.harness.run import ROOT, Record, Run

# The last commit before `jtemb.core`.
RELEASE = "fc62c93"
_PROBES = Path(__file__).with_name("probes.py")


def trees(run: Run) -> dict[str, Path]:
    """The release is taken from git's history, and is left out where there is none."""
    folder = run.cache.root / "releases" / RELEASE
    if not folder.exists():
        archive = subprocess.run(
            ["git", "-C", ROOT, "archive", RELEASE, "jtemb"], capture_output=True
        )
        if archive.returncode:
            return {"jtemb": ROOT}
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as sources:
            sources.extractall(folder, filter="data")
    return {"release": folder, "jtemb": ROOT}


def python(tree: Path, *arguments: Any, **variables: str) -> str:
    """What a new Python prints. It has no compilation cache, unless `variables` give it one."""
    inherited = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    environment = {**inherited, "PYTHONPATH": str(tree), **variables}
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def probe(tree: Path, name: str, **arguments: Any) -> Record:
    result = json.loads(python(tree, _PROBES, name, json.dumps(arguments)))
    return {key: round(value, 4) for key, value in result.items()}


def _best_of_turns(run: Run, name: str, **arguments: Any) -> Record:
    sources = trees(run)
    turns = [
        {label: probe(tree, name, **arguments) for label, tree in sources.items()}
        for _ in range(run.size.seeds)
    ]
    return {
        label: {key: min(turn[label][key] for turn in turns) for key in turns[0][label]}
        for label in sources
    }


def first_call(run: Run) -> Record:
    return _best_of_turns(run, "first_call")


def pairs(run: Run) -> Record:
    return _best_of_turns(run, "pairs", n_points=run.size.train_images or run.size.batch_size)


def predict(run: Run) -> Record:
    """`jtemb predict` on one image, with the command's cache, beside importing its libraries."""
    data, sources = run.dataset("cifar10"), trees(run)
    with tempfile.TemporaryDirectory() as scratch:
        train, one, model = (Path(scratch, name) for name in ("train.npz", "one.npz", "model"))
        np.savez(train, images=data.train_images[:500], labels=data.train_labels[:500])
        np.savez(one, images=data.test_images[:1])
        # A later release opens an earlier one's model, and not the other way round.
        fit = ("-m", "jtemb", "fit", train, "-o", model, "--mirror", "--pool-grid", 4)
        python(next(iter(sources.values())), *fit, JTEMB_CACHE_DIR=scratch)
        works = {
            label: (tree, "-m", "jtemb", "predict", model, one) for label, tree in sources.items()
        }
        works["imports"] = (ROOT, "-c", "import jax, sklearn.neighbors")  # type: ignore[assignment]
        seconds: dict[str, list[float]] = {label: [] for label in works}
        for _ in range(2 + run.size.seeds):
            for label, work in works.items():
                started = time.perf_counter()
                python(*work, JTEMB_CACHE_DIR=scratch)
                seconds[label].append(round(time.perf_counter() - started, 2))
    return {"first": seconds["jtemb"][0], **{label: min(times) for label, times in seconds.items()}}
