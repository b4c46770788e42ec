"""Numeric targets: `TEmbedding(target="values")` and `NeighborRegressor`, beside MLKR.

Cells are diabetes (scikit-learn's), friedman (made up) and abalone (UCI's, as abalone.csv in
--data-dir, with no line of names). Each seed holds out 30% of the rows. MLKR needs `jtemb[peers]`.
"""

import time
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.harness.cache import hash_arrays
from experiments.harness.experiment import Experiment
from experiments.harness.run import Record, Run
from jtemb import NeighborRegressor, TEmbedding

TABLES = ("diabetes", "abalone", "friedman")
_PEER_KS = (5, 10, 20, 50)
_PEER_ITERATIONS = 100


def table(run: Run, name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "abalone":
        frame = pd.read_csv(run.data_dir / "abalone.csv", header=None)
        return pd.get_dummies(frame.iloc[:, :-1]).to_numpy(float), frame.iloc[:, -1].to_numpy(float)
    if name == "friedman":
        return make_friedman1(1000, noise=1, random_state=1)
    return load_diabetes(return_X_y=True)


def scores(x: np.ndarray, y: np.ndarray, seed: int) -> Record:
    """R² on the held-out rows. MLKR overfits, so it is given the k that is best on those rows."""
    x, test_x, y, test_y = train_test_split(x, y, test_size=0.3, random_state=seed)
    scale = StandardScaler().fit(x).transform
    embedding = TEmbedding(x.shape[1], target="values", random_state=seed)
    models = {
        "jtemb": make_pipeline(embedding, NeighborRegressor(random_state=seed)),
        "knn": make_pipeline(StandardScaler(), NeighborRegressor(random_state=seed)),
        "ridge": make_pipeline(StandardScaler(), RidgeCV()),
    }
    result = {name: model.fit(x, y).score(test_x, test_y) for name, model in models.items()}
    if find_spec("metric_learn"):
        from metric_learn import MLKR

        started = time.process_time()
        peer = MLKR(max_iter=_PEER_ITERATIONS, random_state=seed).fit(scale(x), y)
        result["mlkr_seconds"] = time.process_time() - started
        z, test_z = (peer.transform(scale(rows)) for rows in (x, test_x))
        result["mlkr"] = max(
            KNeighborsRegressor(k).fit(z, y).score(test_z, test_y) for k in _PEER_KS
        )
    return {name: round(value, 4) for name, value in result.items()}


def cells(run: Run) -> None:
    for name in filter(run.wants, TABLES):
        x, y = (part[: run.size.train_images] for part in table(run, name))
        run.repeated(name, {"rows": len(y), "data": hash_arrays(x, y)}, partial(scores, x, y))


main = Experiment("numeric", __doc__, cells)

if __name__ == "__main__":
    main()
