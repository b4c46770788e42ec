import gc
import os
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

# The workers fill the cores, and idle threads that spin would only take time from them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest

# Tracing makes objects by the million, and each collection walks all that JAX has cached.
gc.set_threshold(50_000, 20, 100)

# Compiling is most of the suite's time, so its workers and subprocesses share what they compile.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _compiled = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _compiled.name
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
_cache = tempfile.TemporaryDirectory()
os.environ["JTEMB_CACHE_DIR"] = _cache.name
# No test is to find another's features. Those of the cache turn it on.
os.environ["JTEMB_FEATURE_CACHE_GIB"] = "0"
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# These compile in little over half the time. XLA aborts on a flag that it does not know.
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1 "
        "--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1",
    )


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Each compiled program maps memory, and past Linux's 65,530 maps XLA crashes."""
    import jax

    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def blobs():
    """Three classes that differ in two of six columns. Tests share this shape's compilation."""
    rng = np.random.default_rng(1)
    y = np.arange(120) % 3
    x = rng.normal(size=(120, 6))
    x[:, :2] += 6 * np.array([[0, 0], [1, 0], [0, 1]])[y]
    x[:, 2:] *= 10
    x.flags.writeable = y.flags.writeable = False
    return x, y


@pytest.fixture(scope="session")
def digits():
    from jtemb.data import load_dataset

    data = load_dataset("digits")
    return data.train_images[:256, ..., 0], data.train_labels[:256]


@pytest.fixture
def compiled_search(monkeypatch):
    """Keeps even a small search off the host."""
    monkeypatch.setattr("jtemb.run.neighbors._HOST_PAIRS", -1)


@pytest.fixture
def as_accelerator(monkeypatch, compiled_search):
    """Sends the core down the branches of a GPU or TPU, on the CPU."""
    import jax

    monkeypatch.setattr("jtemb.core.hardware.platform", lambda: "gpu")
    # This setting changes nothing here, but JAX keeps the traces made under it apart.
    with jax.numpy_rank_promotion("warn"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Following NumPy automatic rank promotion")
        yield


@pytest.fixture(params=["cpu", "accelerator"])
def either_platform(request):
    if request.param == "accelerator":
        request.getfixturevalue("as_accelerator")
