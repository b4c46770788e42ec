"""`jtemb.fit` on tables, beside default gradient boosting, over three folds.

Cells are METHOD-NAME for the methods jtemb, boosting, catboost and lda, and time-NAME, which fits
the first fold in new processes. ablation-NAME changes the kernel and the number of members.
NAME.csv is in --data-dir, as docs/tables.md says. CatBoost is in `jtemb[peers]`.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.nn import logsumexp
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import euclidean_distances
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jtemb
from experiments.benchmarks.isolation import in_fresh_process
from experiments.harness.cache import hash_arrays
from experiments.harness.experiment import Experiment
from experiments.harness.run import Record, Run
from experiments.pretrained.sets import tuned_lda

TUNED_ON = ("arrhythmia", "colic", "credit-g", "hypothyroid", "splice", "vehicle", "reg-autompg")
UNSEEN = (
    *("anneal", "breast-w", "car", "ionosphere", "letter", "segment"),
    *("reg-abalone", "reg-cpu-act"),
)
# Each one's column of labels. The last has no line of names, so its columns count from 0.
WITH_GAPS = {
    "titanic": "survived",
    "penguins": "species",
    "mpg": "origin",
    "planets": "method",
    "horse-colic": "23",
}
ABLATED = [name for name in (*TUNED_ON, *UNSEEN) if not name.startswith("reg-")]
N_FOLDS = 3
_LEAST_PROBABILITY = 1e-6
Fold = tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]


def made_up(n_rows: int, n_columns: int = 50) -> tuple[pd.DataFrame, np.ndarray]:
    """Two classes, told by a threshold, a product and a trend in four of the columns."""
    x = np.random.default_rng(0).normal(size=(n_rows, n_columns + 1))
    score = 2 * (x[:, 0] > 0.5) + x[:, 1] * x[:, 2] + x[:, 3] + x[:, -1] / 2
    return pd.DataFrame(x[:, :-1]).add_prefix("x"), np.where(score > 0.5, "yes", "no")


def table(run: Run, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    if run.tiny:
        return made_up(150, 4)
    label = WITH_GAPS.get(name, "target")
    header = None if label.isdigit() else 0
    frame = pd.read_csv(run.data_dir / f"{name}.csv", na_values="?", header=header)
    # The horses' last four columns describe the lesion that is to be predicted.
    frame = frame.rename(columns=str).iloc[:, : 24 if header is None else None]
    y = frame.pop(label)
    return frame, y.to_numpy(float) if name.startswith("reg-") else y.to_numpy(str)


def folds(x: pd.DataFrame, y: np.ndarray, seed: int = 0) -> list[Fold]:
    """Shuffled and, for classes, stratified. Copies of a row stay on one side."""

    order = np.random.default_rng(seed).permutation(len(y))
    x, y = x.iloc[order].reset_index(drop=True), y[order]
    copies = pd.factorize(pd.util.hash_pandas_object(x, index=False))[0]
    strata = np.zeros(len(y)) if y.dtype.kind == "f" else y
    splits = StratifiedGroupKFold(N_FOLDS).split(x, strata, copies)
    return [(x.iloc[train], y[train], x.iloc[test], y[test]) for train, test in splits]


def _jtemb(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> tuple[Any, Any]:

    return jtemb.fit(x, y, target="values" if y.dtype.kind == "f" else "classes"), test


def _boosting(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> tuple[Any, Any]:
    """Text is categories, unless it has more values than boosting takes."""

    words = x.select_dtypes(exclude="number")
    unusable = {*words.columns[words.nunique() > 255], *x.columns[x.nunique() == 0]}
    both = pd.concat([x, test]).astype(dict.fromkeys(words, "category")).drop(columns=[*unusable])
    kind = HistGradientBoostingRegressor if y.dtype.kind == "f" else HistGradientBoostingClassifier
    return kind(random_state=0).fit(both[: len(x)], y), both[len(x) :]


def _catboost(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> tuple[Any, Any]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    words = list(x.select_dtypes(exclude="number"))
    x, test = (part.assign(**{name: part[name].map(str) for name in words}) for part in (x, test))
    kind = CatBoostRegressor if y.dtype.kind == "f" else CatBoostClassifier
    return kind(verbose=False, allow_writing_files=False).fit(x, y, cat_features=words), test


def _lda(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> tuple[Any, Any]:
    """On our own columns, scaled, with the shrinkage chosen by cross-validation."""
    columns = make_pipeline(jtemb.TableFeatures(), StandardScaler())
    return tuned_lda(columns.fit_transform(x, y), y), columns.transform(test)


METHODS = {"jtemb": _jtemb, "boosting": _boosting, "catboost": _catboost}


def scored(shares: np.ndarray, classes: Any, truth: np.ndarray) -> Record:
    own = truth[:, None] == np.asarray(classes, str)
    right, chances = own[np.arange(len(own)), shares.argmax(axis=1)], (shares * own).sum(axis=1)
    loss = -np.log(chances.clip(_LEAST_PROBABILITY)).mean()
    return {"accuracy": round(100 * right.mean(), 3), "log_loss": round(float(loss), 4)}


def measure(method: str, fold: Fold) -> Record:
    (x, y, test, truth), started = fold, time.perf_counter()
    model, test = (METHODS | {"lda": _lda})[method](x, y, test)
    result = {"rows": len(truth), "fit_seconds": round(time.perf_counter() - started, 2)}
    if y.dtype.kind == "f":
        return result | {
            "r2": round(1 - np.mean((model.predict(test) - truth) ** 2) / truth.var(), 4)
        }
    return result | scored(model.predict_proba(test), model.classes_, truth)


def _log_laplace(z: Any, y: Any, alpha: Any, *, mask: Any) -> Any:
    """`log_nca` under ModernNCA's kernel, exp(-distance)."""

    lengths = jnp.sum(z * z, axis=1)
    log_k = -jnp.sqrt((lengths[:, None] + lengths - 2 * z @ z.T).clip(1e-4))
    others = mask[:, None] & mask & ~jnp.eye(len(z), dtype=bool)
    alike = others & (y[:, None] == y)
    total, own = (logsumexp(jnp.where(pairs, log_k, -1e9), axis=1) for pairs in (others, alike))
    return (total - own).mean(where=alike.any(axis=1))


# The changes to the preset, and the logarithm of the kernel at a squared distance.
KERNELS: dict[str, tuple[dict[str, Any], Callable[[Any], Any]]] = {
    "t": ({}, lambda squared: -5 * np.log1p(squared / 9)),
    "gaussian": ({"kernel": "gaussian"}, np.negative),
    "laplace": ({"objective": _log_laplace}, lambda squared: -np.sqrt(squared)),
}


def ablation(fold: Fold) -> Record:
    """Each kernel trains the preset, and then weighs the votes as it is, with no calibration."""

    (x, y, test, truth), result = fold, {}
    features, classes = jtemb.TableFeatures().fit(x, y), np.unique(y)
    rows, test_rows = features.transform(x), features.transform(test)
    for name, (changes, log_kernel) in KERNELS.items():
        five = jtemb.preset("table", random_state=0)[1].set_params(**changes).fit(rows, y)
        for key, model in [(name, five), *[("one", five.members()[0])] * (name == "t")]:
            points = model.transform(test_rows), model.transform(rows)
            weights = softmax(log_kernel(euclidean_distances(*points, squared=True)), axis=1)
            result[key] = scored(weights @ (y[:, None] == classes), classes, truth)
    return result


def _method_run(run: Run, method: str, name: str, number: int, fold: Fold) -> Record:
    """The first fold is fitted in a new process, where its time counts."""
    compute = partial(in_fresh_process, measure) if number == 0 else measure
    settings = {"method": method, "table": name, "fold": number, "rows": _digest(fold)}
    return run.measured(settings, partial(compute, method, fold))


def _digest(fold: Fold) -> str:
    return hash_arrays(pd.util.hash_pandas_object(fold[0], index=False).to_numpy(), fold[1])


def cells(run: Run) -> None:
    for name in (*TUNED_ON, *UNSEEN, *WITH_GAPS):
        tasks = [
            *METHODS,
            *["time"] * (name not in WITH_GAPS),
            *["ablation", "lda"] * (name in ABLATED),
        ]
        if not (tasks := [task for task in tasks if run.wants(f"{task}-{name}")]):
            continue
        parts = folds(*table(run, name))
        for task in tasks:
            if task == "time":
                runs = [_method_run(run, x, name, 0, parts[0]) for x in ("jtemb", "catboost")]
            elif task == "ablation":
                runs = [run.measured({"ablation": _digest(x)}, partial(ablation, x)) for x in parts]
            else:
                runs = [_method_run(run, task, name, *x) for x in enumerate(parts)]
            run.record(f"{task}-{name}", {"table": name}, runs)


main = Experiment("tables", __doc__, cells)

if __name__ == "__main__":
    main()
