"""CIFAR-10 from pixels to an accuracy, cold and then with the compilation cache."""

import tempfile
import time

import jax
from sklearn.pipeline import make_pipeline

from experiments.benchmarks.isolation import in_fresh_process
from experiments.harness.run import Record, Run, Size
from jtemb import NeighborClassifier, PatchFeatures, TEmbedding
from jtemb.data import Dataset

_K = 15


def _whole_job(data: Dataset, size: Size, compiled: str) -> Record:
    jax.config.update("jax_compilation_cache_dir", compiled)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    started = time.perf_counter()
    model = make_pipeline(
        PatchFeatures(size.atoms, patch_size=size.patch_size, n_rounds=size.rounds, random_state=0),
        TEmbedding(
            size.dimensions, beta=0.01, standardize=False, max_epochs=size.epochs, random_state=0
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
