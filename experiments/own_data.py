"""What `jtemb fit` and `TEmbedding` do with their defaults, beside the usual alternatives.

Cells: cifar10-folder (2,000 images through `jtemb.fit`), few-shot-NAME for each of --sets (five
images a class, beside HOG and LBP with a tuned SVM; needs scikit-image), and table-wine,
table-breast_cancer and table-digits (beside LDA and NCA). A set is NAME.npz in --data-dir, with
arrays `images` and `labels`. objectives-NAME is the default objective beside MCML, NCA and PCA.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jtemb
from experiments.benchmarks.page import photograph
from experiments.harness import hosts
from experiments.harness.experiment import Experiment, count
from experiments.harness.identity import data_digest
from experiments.harness.provenance import timed
from experiments.harness.run import Record, Run
from experiments.harness.small_sets import SETS, few_shot_split, small_set
from experiments.slides.splits import read_usps
from experiments.unlabelled.maps import fitted_map, methods
from jtemb import LayeredFeatures, TEmbedding

TABLES = ("wine", "breast_cancer", "digits")
# Each set of rows: its source, and the most that are trained on.
OF_OBJECTIVES = {
    "mnist-2500": ("mnist", 2500),
    "mnist-10000": ("mnist", 10_000),
    "usps": ("usps", 2500),
    "cifar10-features": ("cifar10", 1500),
    **{name: (name, 2500) for name in TABLES},
}
_FOLDER_IMAGES = 2000
_SHOTS = 5


def _percent(values: Any) -> float:
    return round(100 * float(np.mean(values)), 1)


def folder(run: Run) -> Record:
    data = run.dataset("cifar10")
    names, started = np.array(data.class_names), time.perf_counter()
    images, labels = data.train_images[:_FOLDER_IMAGES], names[data.train_labels[:_FOLDER_IMAGES]]
    model = jtemb.fit(images, labels)
    seconds, report = time.perf_counter() - started, model[-1].report_
    tested = jtemb.evaluate(model, data.test_images, names[data.test_labels])
    return {
        "images": report["items"],
        "fit_seconds": round(seconds),
        "picked": report["picked"],
        "held_out": _percent(report["held_out"]["accuracy"]),
        "raw_knn": _percent(report["raw_knn"]["accuracy"]),
        "accuracy": _percent(tested["accuracy"]),
        **_of_page(run, jtemb.plot(model, images, labels), labels),
    }


def _of_page(run: Run, page: Any, labels: np.ndarray) -> Record:
    """Its map's 15-NN accuracy beside the peers' maps of the same points, and its picture."""
    planes = {"jtemb": page.items[["x", "y"]].to_numpy(), "full": page.points}
    planes |= {name: np.array(fitted_map(name, page.points, 0)[1]) for name in methods(run)[1:]}
    vote = KNeighborsClassifier(15)
    centres = page.items.groupby("label")[["x", "y"]].median()
    gaps = np.linalg.norm(centres.to_numpy()[:, None] - centres.to_numpy(), axis=2)
    if not run.tiny:
        photograph(page, run.figure("page"))
    return {
        "plane": {name: _percent(cross_val_score(vote, z, labels)) for name, z in planes.items()},
        "nearest": dict(zip(centres.index, centres.index[gaps.argsort()[:, 1]], strict=True)),
    }


def _descriptors(images: np.ndarray) -> dict[str, np.ndarray]:
    """HOG on a 4x4 grid of cells, and uniform LBP histograms over the image and over that grid."""
    from skimage.feature import hog, local_binary_pattern

    def histograms(image: np.ndarray, grid: int) -> np.ndarray:
        codes = local_binary_pattern(image, 8, 1, "nri_uniform").astype(int)
        cells = [c for band in np.array_split(codes, grid) for c in np.array_split(band, grid, 1)]
        return np.sqrt(
            np.concatenate([np.bincount(c.ravel(), minlength=59) / c.size for c in cells])
        )

    grey = images.mean(axis=-1).astype(np.uint8)
    cell = (grey.shape[1] // 4, grey.shape[2] // 4)
    return {
        "hog": np.array(
            [hog(image, pixels_per_cell=cell, cells_per_block=(2, 2)) for image in grey]
        ),
        **{f"lbp_{g}x{g}": np.array([histograms(image, g) for image in grey]) for g in (1, 4)},
    }


def few_shot(run: Run, name: str) -> Record:
    images, labels = small_set(run, name)
    descriptors = _descriptors(images)
    grid = {"kernel": ["linear", "rbf"], "C": [0.1, 1, 10, 100, 1000]}
    scores: dict[str, list[float]] = {method: [] for method in ("jtemb", *descriptors)}
    picked = []
    first = run.args.first_split or 0
    for split in range(first, first + (5 if run.args.preset == "full" else 1)):
        train, test = few_shot_split(labels, _SHOTS, split)
        model = jtemb.fit(images[train], labels[train])
        picked.append(model[-1].report_["picked"])
        scores["jtemb"].append(model.score(images[test], labels[test]))
        for method, values in descriptors.items():
            svm = GridSearchCV(SVC(), grid, cv=_SHOTS).fit(values[train], labels[train])
            scores[method].append(svm.score(values[test], labels[test]))
    return {"accuracy": {method: _percent(v) for method, v in scores.items()}, "picked": picked}


def table(run: Run, name: str) -> Record:
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    folds = StratifiedKFold(
        2 if run.tiny else 5, shuffle=True, random_state=run.args.first_split or 0
    )

    def score(*steps: Any) -> float:
        return _percent(
            cross_val_score(make_pipeline(*steps, KNeighborsClassifier(5)), x, y, cv=folds)
        )

    return {
        f"{d}-D": {
            "jtemb": score(TEmbedding(d, random_state=0)),
            "lda": score(
                StandardScaler(), LinearDiscriminantAnalysis(n_components=min(d, y.max()))
            ),
            "nca": score(StandardScaler(), NeighborhoodComponentsAnalysis(d, random_state=0)),
        }
        for d in ((2,) if run.tiny else (2, 10))
    }


def _rows(run: Run, name: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Rows in a random order, their labels, and how many of them are trained on."""
    source, n_train = OF_OBJECTIVES[name]
    if source in TABLES:
        x, y = getattr(datasets, f"load_{source}")(return_X_y=True)
    elif source == "usps" and not run.tiny:
        x, y = read_usps(run.data_dir)
        run.uses_data(source, data_digest(x, y))
    else:
        x, y = (
            (data := run.dataset("digits" if run.tiny else source)).train_images,
            data.train_labels,
        )
    order = np.random.default_rng(run.args.first_split or 0).permutation(len(y))[: n_train + 3000]
    x, y, n_train = x[order], y[order], min(n_train, 2 * len(y) // 3)
    if source == "cifar10":
        x = LayeredFeatures(256, random_state=0).fit(x[:n_train]).transform(x)
    return x.reshape(len(x), -1), y, n_train


def objectives(run: Run, name: str) -> Record:
    """5-NN in 30 dimensions. A named objective gets the better of scaled and unscaled columns."""
    (x, y, n), result = _rows(run, name), dict[str, Any]()
    for objective in (None, "mcml", "nca", "pca"):
        trials = []
        for scaling in (True, False) if objective else ("auto",):
            model = TEmbedding(30, objective=objective, standardize=scaling, random_state=0)
            clone(model).set_params(max_epochs=1).fit(x[:n], y[:n])  # to compile
            started = time.perf_counter()
            points, seconds = model.fit(x[:n], y[:n]).transform(x), time.perf_counter() - started
            right = KNeighborsClassifier(5).fit(points[:n], y[:n]).predict(points[n:]) == y[n:]
            trials.append({"accuracy": _percent(right), "seconds": round(seconds, 2)})
        result[objective or "default"] = max(trials, key=lambda trial: trial["accuracy"])
        result.setdefault("chosen", model.objective_)
    return result | {"rows": n, "tested": len(y) - n}


def cells(run: Run) -> None:
    hosts.require_one("Measuring the command")
    works: dict[str, Callable[[Run], Record]] = {
        "cifar10-folder": folder,
        **{f"table-{name}": partial(table, name=name) for name in TABLES},
        **{f"objectives-{name}": partial(objectives, name=name) for name in OF_OBJECTIVES},
        **{f"few-shot-{name}": partial(few_shot, name=name) for name in run.args.sets},
    }
    for cell in filter(run.wants, works):
        settings = {"size": run.args.preset, "first_split": run.args.first_split or 0}
        run.record(cell, settings, [timed(partial(works[cell], run))])


main = Experiment(
    "own_data",
    __doc__,
    cells,
    {"first_split": count("other splits, for developing the defaults")},
    {"sets": {"nargs": "+", "default": list(SETS), "metavar": "NAME", "help": "small image sets"}},
)

if __name__ == "__main__":
    main()
