"""An epoch over a million rows beside a tenth of them, and one objective over 50,000 points."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.benchmarks.isolation import in_fresh_process, working_memory
from experiments.benchmarks.timing import once
from experiments.harness.run import Record, Run
from jtemb import TEmbedding
from jtemb.objectives import OBJECTIVES

_WIDTH = 512
_BLOCK = 1000
_FIT = {"n_components": 16, "batch_size": 500, "max_epochs": 1}


def _write_rows(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    block = np.tile(rng.standard_normal((10, _WIDTH), np.float32), (_BLOCK // 10, 1)) / 10
    rows = np.lib.format.open_memmap(path, "w+", np.float16, (n_rows, _WIDTH))
    for start in range(0, n_rows, _BLOCK):
        rows[start : start + _BLOCK] = block + rng.standard_normal(block.shape, np.float32)
    rows.flush()


def _one_epoch(path: Path, n_rows: int) -> Record:
    rows, labels = np.load(path, mmap_mode="r")[:n_rows], np.arange(n_rows) % 10
    model = TEmbedding(random_state=0).set_params(**_FIT).fit(rows[:_BLOCK], labels[:_BLOCK])
    with working_memory() as samples:
        timing = once(lambda: model.fit(rows, labels).stop_reason_)
    return {
        "rows": n_rows,
        "seconds": round(timing.seconds, 1),
        "working_gib": round(max(samples), 2),
    }


def epochs(run: Run) -> Record:
    most = {"full": 1_000_000, "quick": 100_000, "tiny": 10_000}[run.args.preset]
    with tempfile.TemporaryDirectory() as folder:
        _write_rows(path := Path(folder, "rows.npy"), most)
        runs = [in_fresh_process(_one_epoch, path, n_rows) for n_rows in (most // 10, most)]
    return {"width": _WIDTH, "fit": _FIT, "epochs": runs}


def _one_objective(name: str, n_points: int) -> Record:
    z = np.random.default_rng(0).standard_normal((n_points, 50), np.float32)
    arguments = (z, np.arange(n_points) % 10, 49.0)
    compiled = jax.jit(jax.value_and_grad(OBJECTIVES[name], (0, 2))).lower(*arguments).compile()
    buffers: Any = compiled.memory_analysis()
    with working_memory() as samples:
        timing = once(lambda: compiled(*arguments))
    return {
        "seconds": round(timing.seconds, 1),
        "buffers_gib": round(buffers.temp_size_in_bytes / 2**30, 2),
        "process_gib": round(max(samples), 2),
    }


def objective(run: Run) -> Record:
    n_points = {"full": 50_000, "quick": 10_000, "tiny": 1000}[run.args.preset]
    return {"points": n_points, "mcml": in_fresh_process(_one_objective, "mcml", n_points)}
