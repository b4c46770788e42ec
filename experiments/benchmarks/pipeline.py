"""CIFAR-10 from pixels to an accuracy: the paper's time, cold and cached, and the best's memory."""

import tempfile
import time

import jax
from sklearn.pipeline import make_pipeline

from experiments.benchmarks.isolation import in_fresh_process
from experiments.harness.provenance import Stopwatch
from experiments.harness.run import Record, Run, Size
from jtemb import NeighborClassifier, PatchFeatures, TEmbedding, preset
from jtemb.data import Dataset

_K = 15


def _whole_job(data: Dataset, size: Size, compiled: str) -> Record:
    jax.config.update("jax_compilation_cache_dir", compiled)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    started = time.perf_counter()
    model = make_pipeline(
        PatchFeatures(size.atoms, patch_size=size.patch_size, n_rounds=size.rounds, random_state=0),
        TEmbedding(
            size.dimensions,
            objective="mcml",
            beta=0.01,
            standardize=False,
            max_epochs=size.epochs,
            random_state=0,
        ),
        NeighborClassifier(_K),
    )
    model.fit(data.train_images, data.train_labels)
    accuracy = model.score(data.test_images, data.test_labels)
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "accuracy": round(100 * accuracy, 2),
    }


def pipeline(run: Run) -> Record:
    data = run.dataset("cifar10")
    with tempfile.TemporaryDirectory() as compiled:
        return {
            name: in_fresh_process(_whole_job, data, run.size, compiled)
            for name in ("cold", "cached")
        }


def _best_job(data: Dataset, n_atoms: int) -> Record:
    watch = Stopwatch()
    model = preset("best", random_state=0).set_params(features__n_atoms=n_atoms)
    accuracy = model.fit(data.train_images, data.train_labels).score(
        data.test_images, data.test_labels
    )
    return {**watch.read(), "accuracy": round(100 * accuracy, 2)}


def best_preset(run: Run) -> Record:
    n_atoms = preset("best")["features"].n_atoms if run.args.preset == "full" else run.size.atoms
    return in_fresh_process(_best_job, run.dataset("cifar10"), n_atoms)
