"""The tables of `experiments.pretrained` and `experiments.numeric`, and the page's."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from experiments.harness.cells import mean_and_deviation
from experiments.harness.run import Record
from experiments.numeric import TABLES as NUMERIC
from experiments.pretrained.__main__ import CELLS
from experiments.pretrained.sets import BACKBONES, NAMES
from experiments.report.records import NOT_RUN, hardware, markdown, mean_and_error, read, values

_FEATURES = {"resnet18": "ResNet-18", "dinov2": "DINOv2", "patches": "patches"}


def _mean(record: Record, key: str) -> float:
    return float(np.mean(values(record, key)))


def _gap(record: Record, ours: str, theirs: str, decimals: int = 1) -> str:
    """The mean paired difference, with its standard error over the seeds."""
    return mean_and_error(np.subtract(values(record, ours), values(record, theirs)), decimals)


def _rows(task: str, cells: Callable[[Record], list[str]], *only: str) -> Iterator[list[str]]:
    for name, title in NAMES.items():
        for features in only or _FEATURES:
            if (task, features, name) in CELLS:
                record = read(f"pretrained/{task}-{features}-{name}")
                yield [title, _FEATURES[features], *(cells(record) if record else [NOT_RUN])]


def accuracy() -> str:
    def cells(record: Record) -> list[str]:
        ours, seconds = f"{_mean(record, 'jtemb'):.1f}", _mean(record, "jtemb_seconds")
        if "regression" not in record["runs"][0]["result"]:
            return [ours, "", "", f"{seconds:.0f}"]
        features = _mean(record, "feature_seconds")
        times = (f"{features + x:.0f}" for x in (seconds, _mean(record, "regression_seconds")))
        return [
            ours,
            f"{_mean(record, 'regression'):.1f}",
            _gap(record, "jtemb", "regression"),
            *times,
        ]

    header = ["Set", "Features", "jtemb, %", "Regression, %", "Gap", "jtemb, s", "Regression, s"]
    return markdown(header, _rows("accuracy", cells, *BACKBONES, "patches"))


def calibration() -> str:
    def cells(record: Record) -> list[str]:
        return [f"{_mean(record, key):.3f}" for key in ("probability", "regression")]

    header = ["Set", "Features", "jtemb", "Regression"]
    return markdown(header, _rows("confidence", cells))


def unfamiliar() -> str:
    def cells(record: Record) -> list[str]:
        areas = (f"{_mean(record, key):.3f}" for key in ("other_set", "unseen_class"))
        return [f"{_mean(record, 'flagged'):.1f}", *areas]

    header = ["Set", "Features", "Own images flagged, %", "AUROC: other sets", "An unseen class"]
    return markdown(header, _rows("confidence", cells))


def audit() -> str:
    def cells(record: Record) -> list[str]:
        scores = (f"{_mean(record, key):.1f}" for key in ("jtemb", "cleanlab"))
        return [*scores, _gap(record, "jtemb", "cleanlab")]

    return markdown(["Set", "Features", "jtemb", "cleanlab", "Gap"], _rows("audit", cells))


def suggest() -> str:
    def cells(record: Record) -> list[str]:
        scores = (f"{_mean(record, key):.1f}" for key in ("jtemb", "random", "random_with_more"))
        return [*scores, _gap(record, "jtemb", "random_with_more")]

    header = [
        "Set",
        "Features",
        "Suggested",
        "As many at random",
        "Half as many more",
        "Gap to that",
    ]
    return markdown(header, _rows("suggest", cells))


def add() -> str:
    def cells(record: Record) -> list[str]:
        moves = [
            " → ".join(f"{_mean(record, f'{kind}_{when}'):.1f}" for when in ("before", "after"))
            for kind in ("items", "classes")
        ]
        times = (f"{_mean(record, key):.2f}" for key in ("items_seconds", "refit_seconds"))
        return [*moves, f"{_mean(record, 'refit'):.1f}", *times]

    header = ["Set", "Features", "Half of the items", "A fifth of the classes", "Refit"]
    return markdown([*header, "Adding, s", "Refit, s"], _rows("add", cells))


def numeric() -> str:
    def row(name: str) -> list[str]:
        if (record := read(f"numeric/{name}")) is None:
            return [name, NOT_RUN]
        scores = (
            mean_and_deviation(values(record, key), 3) for key in ("jtemb", "mlkr", "knn", "ridge")
        )
        return [name, f"{record['settings']['rows']:,}", *scores, _gap(record, "jtemb", "mlkr", 3)]

    header = ["R²", "Rows", "jtemb", "MLKR", "Plain k-NN", "Ridge", "Gap to MLKR"]
    return markdown(header, map(row, NUMERIC))


def plane() -> str:
    def cells(record: Record) -> list[str]:
        return [f"{_mean(record, key):.1f}" for key in ("jtemb", "plane")]

    rows = ([title, *rest] for title, _, *rest in _rows("accuracy", cells, "patches"))
    return markdown(["Accuracy, %", "The model", "The plane"], rows)


def page_speed() -> str:
    record = read("benchmarks/cpu-page")
    keys = (
        "megabytes",
        "write_seconds",
        "open_seconds",
        "pan_ms",
        "zoomed_pan_ms",
        "filter_seconds",
    )
    sizes = sorted(record["runs"][0]["result"].values(), key=lambda x: x["items"]) if record else []
    rows = [[f"{size['items']:,}", *(size[key] for key in keys)] for size in sizes]
    header = [
        "Images",
        "MB",
        "Writing, s",
        "Opening, s",
        "A frame, ms",
        "With pictures, ms",
        "A filter, s",
    ]
    return markdown(header, rows or [[NOT_RUN]])


TABLES: dict[str, Callable[[], str]] = {
    "backbones": accuracy,
    "calibration": calibration,
    "unfamiliar": unfamiliar,
    "audit": audit,
    "suggest": suggest,
    "add": add,
    "numeric": numeric,
    "plane": plane,
    "page-speed": page_speed,
    "pretrained-hardware": partial(hardware, "pretrained", "numeric"),
}
