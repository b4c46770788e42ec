"""64-bit codes, scored by how well Hamming distance ranks the training images by class."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from experiments.harness.cells import fitted, percent
from experiments.harness.identity import describe
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from jtemb import BinaryCodes, TEmbedding

N_BITS = 64
_DIRECTIONS = 256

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


def _autoencoder(x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return BinaryCodes(N_BITS, random_state=0).fit(x).transform


def _itq(x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    import faiss

    index = faiss.index_factory(x.shape[1], f"ITQ{min(N_BITS, x.shape[1])},LSH")
    index.train(x)
    return lambda rows: np.asarray(index.sa_encode(rows))


def _measure(run: Run, split: Split, below: TEmbedding, hasher: Hasher, seed: int) -> Record:
    model = fitted(run, below, split.x, split.y, seed)
    train, test = model.transform(split.x), model.transform(split.test_x)
    encode = hasher(train)
    return {
        "map": percent(mean_average_precision(encode(test), split.test_y, encode(train), split.y))
    }


def run_cells(run: Run, best: TEmbedding, features: Callable[[], Split]) -> None:
    """Both methods start from the same principal components, as each would take them itself."""
    principal = TEmbedding(_DIRECTIONS, objective="pca", standardize=False)
    for name, hasher in {"autoencoder": _autoencoder, "itq": _itq}.items():
        for cell, below in ((f"codes-{name}", principal), (f"codes-{name}-supervised", best)):
            if run.wants(cell) and (name != "itq" or find_spec("faiss")):
                settings = {
                    "features": features().settings,
                    "below": describe(below),
                    "bits": N_BITS,
                }
                run.repeated(cell, settings, partial(_measure, run, features(), below, hasher), 1)
