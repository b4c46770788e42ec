"""A long made-up table beside CatBoost, and queries against its model beside faiss."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import jtemb
from experiments.harness.provenance import peak_bytes
from experiments.harness.run import Record
from experiments.tables import METHODS, made_up, scored
from jtemb.classify import nearest_neighbors

_SCORED, _QUERIES, _SINGLE, _NEAREST = 20_000, 1000, 50, 8
_COARSE_ROWS = 9000


def fit_table(n_rows: int, method: str, path: Path) -> Record:
    """The peak memory counts the table itself. Every size is scored on the same rows."""
    x, y = made_up(_SCORED + n_rows)
    started = time.perf_counter()
    model, test = METHODS[method](x[_SCORED:], y[_SCORED:], x[:_SCORED])
    seconds = round(time.perf_counter() - started)
    figures = scored(model.predict_proba(test), model.classes_, y[:_SCORED])
    if method == "jtemb":
        jtemb.save(model, path)
    gib = round(peak_bytes() / 2**30, 2)
    return {"rows": n_rows, "method": method, "seconds": seconds, "gib": gib, **figures}


def _milliseconds(ask: Callable[[slice], object]) -> dict[str, float]:
    """The median for one query alone, and the time for each of many at once."""

    def timed(rows: slice) -> float:
        started = time.perf_counter()
        ask(rows)
        return 1000 * (time.perf_counter() - started)

    first, alone = timed(slice(1)), [timed(slice(n, n + 1)) for n in range(_SINGLE)]
    each = min(timed(slice(None)) for _ in range(2)) / _QUERIES
    return {
        "first": round(first),
        "alone": round(float(np.median(alone)), 3),
        "each": round(each, 3),
    }


def _recall(found: np.ndarray, queries: np.ndarray, stored: np.ndarray) -> float:
    exact = nearest_neighbors(queries, stored, _NEAREST)[1]
    return round(100 * float((found[:, :, None] == exact[:, None]).any(axis=1).mean()), 1)


def _by_faiss(queries: np.ndarray, stored: np.ndarray, recall: float) -> Record:
    """Its own inverted file with as many cells, probed until it finds as much."""
    import faiss

    index = faiss.index_factory(stored.shape[1], f"IVF{int(len(stored) ** 0.5)},Flat")
    index.train(stored)
    index.add(stored)
    exact, lists = nearest_neighbors(queries, stored, _NEAREST)[1], faiss.extract_index_ivf(index)
    while True:
        found = index.search(queries, _NEAREST)[1]
        reached = 100 * float((found[:, :, None] == exact[:, None]).any(axis=1).mean())
        if reached >= recall - 0.5 or lists.nprobe >= lists.nlist:
            break
        lists.nprobe += 1 + lists.nprobe // 4
    times = _milliseconds(lambda rows: index.search(queries[rows], _NEAREST))
    return times | {"recall": round(reached, 1)}


def queries(n_rows: int, path: Path) -> Record:
    """`points` is the search among the embedded items. The others begin with a table's row."""
    x = made_up(_SCORED + n_rows)[0]
    new, load, process = x[:_QUERIES], jtemb.load, psutil.Process()
    before, started = process.memory_info().rss, time.perf_counter()
    model = load(path)
    result: Record = {
        "rows": n_rows,
        "file_gib": round(path.stat().st_size / 2**30, 2),
        "load_seconds": round(time.perf_counter() - started, 2),
        "load_gib": round((process.memory_info().rss - before) / 2**30, 2),
    }
    points, stored = model[:-1].transform(new), model[-1].items_["point"]
    result["points"] = _milliseconds(lambda rows: model[-1].kneighbors(points[rows], _NEAREST))
    found = model[-1].kneighbors(points, _NEAREST, return_distance=False)
    result["points"]["recall"] = recall = _recall(found, points, stored)
    result["faiss"] = _by_faiss(points.astype("f"), stored.astype("f"), recall)
    result["predict"] = _milliseconds(lambda rows: model.predict(new[rows]))
    result["search"] = _milliseconds(lambda rows: jtemb.search(model, new[rows], _NEAREST))
    found = jtemb.search(model, new, _NEAREST).index.to_numpy().reshape(-1, _NEAREST)
    vectors = (jtemb.embed(model, rows, keep=None).to_numpy() for rows in (new, x[_SCORED:]))
    result["search"]["recall"] = _recall(found, *vectors)
    return result


def coarse_table(map_: str, n_rows: int = _COARSE_ROWS) -> Record:
    """Two categories, so that nearly every row has thousands of equals."""
    rng = np.random.default_rng(0)
    colour, size = rng.integers(3, size=n_rows), rng.choice(["S", "L"], n_rows)
    table = pd.DataFrame({"colour": np.array(["red", "green", "blue"])[colour], "size": size})
    fit, started = jtemb.fit, time.process_time()
    fit(table, rng.random(n_rows) < 0.2 + 0.3 * colour, map=map_)
    return {"map": map_, "processor_seconds": round(time.process_time() - started)}
