"""The tables of `experiments.conv`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from experiments.harness.cells import mean_and_deviation
from experiments.report.records import NOT_RUN, hardware, markdown, read, values

_OBJECTIVES = {
    "t-mcml": "t-MCML",
    "t-cmm": "t-CMM",
    "t-nca": "t-NCA",
    "gaussian-mcml": "Gaussian MCML",
    "supcon": "Supervised contrastive",
    "softmax": "Softmax cross-entropy",
    "centres": "t-MCML with class centres",
}


def _score(name: str, key: str = "accuracy", *, error: bool = False, decimals: int = 2) -> str:
    if not (record := read(name)):
        return NOT_RUN
    return mean_and_deviation([100 - x if error else x for x in values(record, key)], decimals)


def _cost(name: str) -> list[str]:
    if not (record := read(name)):
        return []
    petaflop, seconds = (np.mean(values(record, key)) for key in ("petaflop", "fit_cpu_seconds"))
    return [str(len(values(record, "losses")[0])), f"{petaflop:.2f}", f"{seconds / 60:.0f}"]


def accuracy() -> str:
    cells = {
        "cifar10": "CIFAR-10",
        "stl10": "STL-10, all 5,000 labels",
        "stl10-folds": "STL-10, the first three folds of 1,000",
        "mnist": "MNIST, error",
    }
    rows = []
    for cell, title in cells.items():
        name = f"conv/{cell}"
        scores = [_score(name, key, error=cell == "mnist") for key in ("accuracy", "accuracy_2d")]
        rows.append([title, *scores, *_cost(name)])
    header = ["Test set, %", "50-D", "2-D", "Epochs", "PFLOP", "Core-minutes"]
    return markdown(header, rows)


def against_patches() -> str:
    pairs = {
        "CIFAR-10, 500 labels": ("cifar10-500", "cifar10-1-mirror"),
        "STL-10, 1,000 labels": ("stl10-folds", "stl10-mirror"),
        "CIFAR-10, 50,000 labels": ("cifar10", "cifar10-mirror"),
        "the same, with one epoch of conv": ("cifar10-1-epoch", "cifar10-mirror"),
    }
    rows = [
        [title, _score(f"beyond/{patches}"), _score(f"conv/{own}"), *_cost(f"conv/{own}")[2:]]
        for title, (own, patches) in pairs.items()
    ]
    return markdown(["Accuracy, %", '"best-mirror"', '"conv"', "Core-minutes of conv"], rows)


def objectives() -> str:
    columns = [("seen", key) for key in ("accuracy", "recall_at_1", "map_at_r")]
    columns += [("unseen", key) for key in ("recall_at_1", "map_at_r")]
    rows = [
        [title, d, *(_score(f"conv/{kind}-{name}-{d}", key, decimals=1) for kind, key in columns)]
        for d in (50, 2)
        for name, title in _OBJECTIVES.items()
    ]
    pixels = (_score(f"conv/{kind}-pixels", key, decimals=1) for kind, key in columns[1:])
    header = ["Objective", "d", "k-NN", "Recall@1", "MAP@R", "Unseen: recall@1", "Unseen: MAP@R"]
    return markdown(header, [*rows, ["No training: pixels", "", "", *pixels]])


TABLES: dict[str, Callable[[], str]] = {
    "conv-accuracy": accuracy,
    "conv-or-patches": against_patches,
    "conv-objectives": objectives,
    "conv-hardware": partial(hardware, "conv"),
}
