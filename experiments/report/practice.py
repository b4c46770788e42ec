"""The tables of the presets, of `jtemb.fit`, and of the verbs."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from experiments.cars import SEARCHES
from experiments.harness.cells import mean_and_deviation
from experiments.harness.small_sets import SETS
from experiments.numeric import TABLES as NUMERIC
from experiments.pretrained.__main__ import CELLS
from experiments.pretrained.sets import NAMES
from experiments.report.records import (
    Rows,
    accuracy_gap,
    gap,
    mean,
    number,
    read,
    results,
    spread,
    table,
    values,
)
from experiments.tables import ABLATED, METHODS, TUNED_ON, UNSEEN, WITH_GAPS
from experiments.unlabelled.maps import PEERS

# Each cell's title, and the papers' best figure.
_BEYOND = {
    "cifar10": ("CIFAR-10", 80.1),
    "cifar10-mirror": ("CIFAR-10, mirror images", ""),
    "cifar10-1": ("CIFAR-10, 1% of the labels", 50.5),
    "cifar10-1-mirror": ("CIFAR-10, 1% of the labels, mirror images", ""),
    "cifar10-2d-mirror": ("CIFAR-10 in 2-D, mirror images", ""),
    "stl10": ("STL-10", 54.2),
    "stl10-mirror": ("STL-10, mirror images", ""),
    "mnist": ("MNIST, error", 0.44),
    "mnist-2d": ("MNIST in 2-D, error, the paper's features", 2.03),
}
_OBJECTIVES = {
    "t-mcml": "t-MCML",
    "t-cmm": "t-CMM",
    "t-nca": "t-NCA",
    "gaussian-mcml": "Gaussian MCML",
    "supcon": "Supervised contrastive",
    "softmax": "Softmax cross-entropy",
    "centres": "t-MCML with class centres",
}
FEATURES = {"resnet18": "ResNet-18", "dinov2": "DINOv2", "patches": "patches"}
# How many images each set scores: after five a class are taken to fit, and after half are.
N_SCORED = {"cifar10": 1000, "textures": 760, "faces": 90, "objects": 1340}
_N_SCORED_OF_HALF = {"cifar10": 1000, "textures": 410, "objects": 720}
_BOOSTERS = ["Boosting", "CatBoost"]
_HALVES = {"tuned on": TUNED_ON, "unseen": UNSEEN, "all": (*TUNED_ON, *UNSEEN)}


def _preset(cell: str, key: str = "accuracy") -> str:
    """‡ marks a record whose features were held in float32, outside `jtemb.preset`."""
    return spread(f"beyond/{cell}", key) + "‡" * ("trial" not in read(f"beyond/{cell}")["settings"])


@table
def beyond() -> Rows:
    yield ["Test set, %", "Papers", "jtemb", "Features, min", "Fit, min"]
    for cell, (title, published) in _BEYOND.items():
        features = sum(read(name := f"beyond/{cell}")["settings"]["feature_seconds"].values())
        minutes = (number(x / 60) for x in (features, np.median(values(name, "fit_seconds"))))
        yield [
            title,
            published,
            _preset(cell, "error" if "error" in title else "accuracy"),
            *minutes,
        ]


@table
def beyond_svm() -> Rows:
    yield ["On 128 and 1,024 atoms", "Test accuracy, %"]
    yield ["L2-SVM", spread("beyond/cifar10-svm")]
    yield ["k-NN in 50 dimensions", spread("beyond/cifar10-half")]


@table
def beyond_codes() -> Rows:
    yield ["Mean average precision, %", "No labels", "After t-MCML"]
    for name, title in {"autoencoder": "`BinaryCodes`", "itq": "faiss's ITQ"}.items():
        yield [title, *(spread(f"beyond/codes-{name}{x}", "map") for x in ("", "-supervised"))]


@table
def large_images() -> Rows:
    yield ["Side", "Seconds an image", "Working memory, MiB", "The first layer's codes, MiB"]
    keys = ("side", "seconds_an_image", "working_mib", "whole_map_mib")
    yield from zip(*(values("beyond/large-images", key) for key in keys), strict=True)


@table
def conv_accuracy() -> Rows:
    yield ["Test set, %", "50-D", "2-D", "Epochs", "PFLOP", "Core-minutes"]
    for cell, title in {
        "cifar10": "CIFAR-10",
        "stl10": "STL-10, all 5,000 labels",
        "stl10-folds": "STL-10, the first three folds of 1,000",
        "mnist": "MNIST, error",
    }.items():
        name = f"conv/{cell}"
        scores = [values(name, key) for key in ("accuracy", "accuracy_2d")]
        shown = (mean_and_deviation((100 - x if cell == "mnist" else x).tolist()) for x in scores)
        costs = (mean(name, "petaflop", 2), number(values(name, "fit_cpu_seconds") / 60, 0))
        yield [title, *shown, values(name, "losses").shape[1], *costs]


@table
def conv_or_patches() -> Rows:
    yield ["Accuracy, %", '"best-mirror"', '"conv"', "Core-minutes of conv"]
    for title, (own, patches) in {
        "CIFAR-10, 500 labels": ("cifar10-500", "cifar10-1-mirror"),
        "STL-10, 1,000 labels": ("stl10-folds", "stl10-mirror"),
        "CIFAR-10, 50,000 labels": ("cifar10", "cifar10-mirror"),
        "the same, with one epoch of conv": ("cifar10-1-epoch", "cifar10-mirror"),
    }.items():
        minutes = number(values(f"conv/{own}", "fit_cpu_seconds") / 60, 0)
        yield [title, spread(f"beyond/{patches}"), spread(f"conv/{own}"), minutes]


@table
def conv_objectives() -> Rows:
    columns = [("seen", "accuracy")]
    columns += [(kind, key) for kind in ("seen", "unseen") for key in ("recall_at_1", "map_at_r")]
    yield ["Objective", "d", "k-NN", "Recall@1", "MAP@R", "Unseen: recall@1", "Unseen: MAP@R"]
    for d in (50, 2):
        for name, title in _OBJECTIVES.items():
            yield [title, d, *(spread(f"conv/{x}-{name}-{d}", key, 1) for x, key in columns)]
    yield ["No training: pixels", "", "", *(mean(f"conv/{x}-pixels", k) for x, k in columns[1:])]


@table
def folder() -> Rows:
    yield ["Images", "Fit, s", "Reported by fit, %", "Pixel k-NN, %", "Test set, %"]
    keys = ("fit_seconds", "held_out", "raw_knn", "accuracy")
    yield ["2,000 of CIFAR-10", *(values("own_data/cifar10-folder", key)[0] for key in keys)]


@table
def few_shot() -> Rows:
    yield ["Set", "jtemb", "HOG", "LBP, whole image", "LBP, 4x4 cells"]
    for name, title in SETS.items():
        methods = ("jtemb", "hog", "lbp_1x1", "lbp_4x4")
        yield [title, *(mean(f"own_data/few-shot-{name}", f"accuracy.{x}") for x in methods)]


@table
def small_tables() -> Rows:
    yield ["Table", "TEmbedding", "LDA", "NCA"]
    for name, d in product(("wine", "breast_cancer", "digits"), ("2-D", "10-D")):
        scores = (mean(f"own_data/table-{name}", f"{d}.{x}") for x in ("jtemb", "lda", "nca"))
        yield [f"{name.replace('_', ' ')}, {d}", *scores]


@table
def objectives() -> Rows:
    yield ["Rows of", "Trained on", "It picks", "Default", "t-MCML", "NCA", "PCA"]
    for cell, title in {
        "mnist-2500": "MNIST's pixels",
        "mnist-10000": "MNIST's pixels",
        "usps": "USPS's pixels",
        "cifar10-features": "CIFAR-10's layered features",
        **{name: name.replace("_", " ") for name in ("wine", "breast_cancer", "digits")},
    }.items():
        name, fits = f"own_data/objectives-{cell}", ("default", "mcml", "nca", "pca")
        shown = (f"{mean(name, f'{x}.accuracy')} ({mean(name, f'{x}.seconds')} s)" for x in fits)
        yield [title, mean(name, "rows", 0), values(name, "chosen")[0].upper(), *shown]


def _of_task(task: str) -> Iterator[tuple[list[str], str]]:
    """The first two cells of each row, and its record's name."""
    for name, features in product(NAMES, FEATURES):
        if (task, features, name) in CELLS:
            yield [NAMES[name], FEATURES[features]], f"pretrained/{task}-{features}-{name}"


def _task(
    task: str,
    columns: dict[str, tuple[str, int]],
    compared: tuple[str, str] | None = None,
    n_scored: dict[str, int] | None = None,
) -> Rows:
    """The mean of each column's key, and the gap between two `compared` keys.

    If those are accuracies, `n_scored` holds each set's number of test items.
    """
    yield ["Set", "Features", *columns, *(["Gap"] if compared else [])]
    for titles, name in _of_task(task):
        row = [*titles, *(mean(name, *column) for column in columns.values())]
        if compared and n_scored:
            row.append(accuracy_gap(name, *compared, n_scored[name.rpartition("-")[2]]))
        elif compared:
            row.append(gap(values(name, compared[0]), values(name, compared[1])))
        yield row


@table
def backbones() -> Rows:
    methods = ("jtemb", "lda", "regression")
    yield ["Set", "Features", "jtemb, %", "LDA", "Regression", "Gap to the better"]
    rows = [*_of_task("accuracy"), (["Cars, 98 models", "DINOv2"], "cars/known")]
    for titles, name in rows:
        better = max(methods[1:], key=lambda x: values(name, x).sum())
        n_scored = values(name, "tested")
        n_items = int(n_scored.sum() if name == "cars/known" else n_scored.max(initial=1))
        lead = accuracy_gap(name, "jtemb", better, n_items)
        yield [*titles, *(mean(name, x) for x in methods), lead]
    recorded = [name for _, name in rows if len(values(name, "jtemb"))]
    means = (np.array([values(name, x).mean() for name in recorded]) for x in methods)
    yield [f"Mean of {len(recorded)}", "", *map(number, means)]


@table
def cars() -> Rows:
    yield ["Among the 98 unseen models", "Recall@1, %", "MAP@R"]
    for kind, title in SEARCHES.items():
        yield [title, *(mean("cars/unseen", f"{kind}.{x}") for x in ("recall_at_1", "map_at_r"))]


@table
def tuning() -> Rows:
    yield ["Cars, 98 models", "Frozen, %", "`--tune 2`", "Gap, 95% interval", "Reported by `fit`"]
    for found in results("cars/tuned"):
        figures = [number(found[key]) for key in ("frozen", "tuned")]
        yield ["One fold", *figures, found["gap"], number(found["reported"])]


@table
def calibration() -> Rows:
    return _task("confidence", {"jtemb": ("probability", 3), "Regression": ("regression", 3)})


@table
def unfamiliar() -> Rows:
    areas = {"AUROC: other sets": ("other_set", 3), "An unseen class": ("unseen_class", 3)}
    return _task("confidence", {"Own images flagged, %": ("flagged", 1), **areas})


@table
def audit() -> Rows:
    return _task("audit", {x: (x, 1) for x in ("jtemb", "cleanlab")}, ("jtemb", "cleanlab"))


@table
def suggest() -> Rows:
    keys = {
        "Suggested": "jtemb",
        "As many at random": "random",
        "1.5 times as many": "random_with_more",
    }
    columns = {title: (key, 1) for title, key in keys.items()}
    return _task("suggest", columns, ("jtemb", "random_with_more"), _N_SCORED_OF_HALF)


@table
def add() -> Rows:
    yield [
        "Set",
        "Features",
        "Half of the items",
        "A fifth of the classes",
        "Refit",
        "Adding, s",
        "Refit, s",
    ]
    for titles, name in _of_task("add"):
        moves = (
            f"{mean(name, f'{x}_before')} → {mean(name, f'{x}_after')}"
            for x in ("items", "classes")
        )
        times = (mean(name, key, 2) for key in ("items_seconds", "refit_seconds"))
        yield [*titles, *moves, mean(name, "refit"), *times]


@table
def plane() -> Rows:
    titles = {"full": "All 16 dimensions", "jtemb": "The page", **PEERS}
    yield ["Points", *titles.values()]
    yield ["15-NN accuracy, %", *(mean("own_data/cifar10-folder", f"plane.{x}") for x in titles)]


@table
def numeric() -> Rows:
    yield ["R²", "Rows", "jtemb", "MLKR", "Plain k-NN", "Ridge", "Gap to MLKR"]
    for title in NUMERIC:
        name = f"numeric/{title}"
        scores = (spread(name, key, 3) for key in ("jtemb", "mlkr", "knn", "ridge"))
        lead = gap(values(name, "jtemb"), values(name, "mlkr"), 3)
        yield [title, f"{read(name)['settings']['rows']:,}", *scores, lead]


def _scores(names: Sequence[str], key: str, tasks: Sequence[str] = tuple(METHODS)) -> np.ndarray:
    """(tables, methods)"""
    return np.array([[values(f"tables/{x}-{name}", key).mean() for x in tasks] for name in names])


def _titled(name: str) -> list[str]:
    return [
        name + "\\*" * (name in TUNED_ON),
        f"{values(f'tables/boosting-{name}', 'rows').sum():,}",
    ]


@table
def tables_classes(which: str = "") -> Rows:
    lda = [] if which else ["LDA"]
    yield ["Table", "Rows", "jtemb, %", *_BOOSTERS, *lda, "jtemb, log loss", *_BOOSTERS]
    for name in WITH_GAPS if which else ABLATED:
        (right,), (loss,) = _scores([name], "accuracy"), _scores([name], "log_loss")
        of_lda = [mean(f"tables/lda-{name}") for _ in lda]
        yield [*_titled(name), *map(number, right), *of_lda, *(number(x, 3) for x in loss)]


@table
def tables_means() -> Rows:
    yield ["Mean", "Tables", "jtemb", *_BOOSTERS, "Gap to boosting", "Gap to CatBoost"]
    for key, title, decimals in (("accuracy", "Accuracy, %", 2), ("log_loss", "Log loss", 3)):
        for half, names in _HALVES.items():
            ours, *others = scores = _scores([x for x in names if x in ABLATED], key).T
            gaps = (gap(ours, theirs, decimals) for theirs in others)
            yield [title, half, *(number(x, decimals) for x in scores), *gaps]


@table
def tables_values() -> Rows:
    scores = _scores(names := [name for name in _HALVES["all"] if name not in ABLATED], "r2")
    yield ["R²", "Rows", "jtemb", *_BOOSTERS]
    for titles, row in zip(
        [*map(_titled, names), ["Mean", ""]], [*scores, scores.mean(0)], strict=True
    ):
        yield [*titles, *(number(x, 3) for x in row)]


@table
def tables_ablation() -> Rows:
    yield ["Kernel", "Accuracy, %", "Gap", "Log loss", "Gap"]
    for variant, title in {
        "t": "Student-t, five members",
        "gaussian": "Gaussian",
        "laplace": "exp(-distance)",
        "one": "Student-t, one member",
    }.items():
        row = [title]
        for key, decimals in (("accuracy", 2), ("log_loss", 3)):
            own, base = (_scores(ABLATED, f"{x}.{key}", ["ablation"])[:, 0] for x in (variant, "t"))
            row += [number(own, decimals), gap(own, base, decimals) * (variant != "t")]
        yield row
