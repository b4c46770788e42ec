"""64-bit codes, scored by how well Hamming distance ranks the training images by class."""

import time
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from experiments.harness.cache import Settings
from experiments.harness.cells import fitted, percent
from experiments.harness.identity import describe
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from jtemb import BinaryCodes, TEmbedding

N_BITS = 64
_DIRECTIONS = 256
NOISES = (0.0, 1.0, 2.0, 4.0)

Hasher = Callable[[np.ndarray], Callable[[np.ndarray], np.ndarray]]


def mean_average_precision(
    queries: np.ndarray, query_labels: np.ndarray, stored: np.ndarray, labels: np.ndarray
) -> float:
    """Over the whole ranking. Codes at one distance enter together, so their order is no matter."""
    n_distances, total = 8 * stored.shape[1] + 1, 0.0
    columns = np.ascontiguousarray(stored.T)
    for query, label in zip(queries, query_labels, strict=True):
        distances = np.bitwise_count(columns ^ query[:, None]).sum(axis=0, dtype=np.uint16)
        found = np.bincount(distances, minlength=n_distances)
        relevant = np.bincount(distances[labels == label], minlength=n_distances)
        total += relevant @ (relevant.cumsum() / found.cumsum().clip(min=1)) / relevant.sum()
    return total / len(queries)


def _autoencoder(noise: float) -> Hasher:
    return lambda x: BinaryCodes(N_BITS, noise=noise, random_state=0).fit(x).transform


def _itq(x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    import faiss

    index = faiss.index_factory(x.shape[1], f"ITQ{min(N_BITS, x.shape[1])},LSH")
    index.train(x)
    return lambda rows: np.asarray(index.sa_encode(rows))


def _cell(
    run: Run, cell: str, split: Split, below: TEmbedding, hasher: Hasher, about: Settings
) -> None:
    described = {"features": split.settings, "below": describe(below), "bits": N_BITS, **about}

    def compute() -> Record:
        model = fitted(run, below, split.x, split.y, 0)
        train, test = model.transform(split.x), model.transform(split.test_x)
        started = time.perf_counter()
        encode = hasher(train)
        seconds = round(time.perf_counter() - started, 1)
        score = mean_average_precision(encode(test), split.test_y, encode(train), split.y)
        return {"map": percent(score), "fit_seconds": seconds}

    record = run.measured(described, compute)
    run.record(cell, described, [record], f"mean average precision {record['result']['map']:.2f}%")


def run_cells(
    run: Run, best: TEmbedding, on_test: Callable[[], Split], held_out: Callable[[], Split]
) -> None:
    """Both methods start from the same principal components, as each would take them itself."""
    principal = TEmbedding(_DIRECTIONS, objective="pca", standardize=False)
    for noise in NOISES:
        if run.wants(cell := f"choice-noise-{noise:g}"):
            _cell(run, cell, held_out(), principal, _autoencoder(noise), {"noise": noise})
    default = BinaryCodes().noise
    hashers = {"autoencoder": (_autoencoder(default), {"noise": default})}
    if find_spec("faiss"):
        hashers["itq"] = (_itq, {})
    for name, (hasher, about) in hashers.items():
        for cell, below in ((f"codes-{name}", principal), (f"codes-{name}-supervised", best)):
            if run.wants(cell):
                _cell(run, cell, on_test(), below, hasher, {"method": name, **about})
