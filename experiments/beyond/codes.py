"""64-bit codes, scored by how well Hamming distance ranks the training images by class."""

import time
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from experiments.beyond import maps
from experiments.harness.cache import Settings
from experiments.harness.cells import percent
from experiments.harness.features import Features
from experiments.harness.run import Record, Run
from jtemb import BinaryCodes
from jtemb.run.batches import Labeled
from jtemb.run.hashing import MOST_DIRECTIONS

N_BITS = 64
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
    run: Run, cell: str, features: Features, below: maps.Map, hasher: Hasher, about: Settings
) -> None:
    data, everything = features.data, np.arange(len(features.train))
    identity = features.identity(everything)
    described = {"below": below.settings, "bits": N_BITS, **about}

    def compute() -> Record:
        embed = below.fit(Labeled(features.train, data.train_labels), identity, 0)[0]
        train, test = embed(features.train), embed(features.test)
        started = time.perf_counter()
        encode = hasher(train)
        seconds = round(time.perf_counter() - started, 1)
        score = mean_average_precision(
            encode(test), data.test_labels, encode(train), data.train_labels
        )
        return {"map": percent(score), "fit_seconds": seconds}

    record = run.measured({**identity, **described}, compute)
    summary = f"mean average precision {record['result']['map']:.2f}%"
    run.record(cell, {**features.described(), **described}, [record], summary)


def run_cells(run: Run, on_test: Callable[[], Features], held_out: Callable[[], Features]) -> None:
    """Both methods start from the same principal components, as each would take them itself."""
    principal = maps.principal(MOST_DIRECTIONS)
    for noise in NOISES:
        if run.wants(cell := f"choice-noise-{noise:g}"):
            _cell(run, cell, held_out(), principal, _autoencoder(noise), {"noise": noise})
    default = BinaryCodes().noise
    hashers = {"autoencoder": (_autoencoder(default), {"noise": default})}
    if find_spec("faiss"):
        hashers["itq"] = (_itq, {})
    for name, (hasher, about) in hashers.items():
        if run.wants(cell := f"codes-{name}"):
            _cell(run, cell, on_test(), principal, hasher, {"method": name, **about})
        if run.wants(cell := f"codes-{name}-supervised"):
            best = maps.linear(run, maps.best_settings(run, on_test().train.shape))
            _cell(run, cell, on_test(), best, hasher, {"method": name, **about})
