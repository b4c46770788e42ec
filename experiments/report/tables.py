"""The tables of `experiments.tables`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from experiments.report.records import NOT_RUN, hardware, markdown, mean_and_error, read, values
from experiments.tables import ABLATED, METHODS, TUNED_ON, UNSEEN, WITH_GAPS

_NAMES = ["jtemb", "Boosting", "CatBoost"]
_HALVES = {"tuned on": TUNED_ON, "unseen": UNSEEN, "all": (*TUNED_ON, *UNSEEN)}


def _of_folds(cell: str, score: Callable[[Any], float]) -> float:
    record = read(f"tables/{cell}")
    return float(np.mean([score(run["result"]) for run in record["runs"]])) if record else np.nan


def _scores(names: Sequence[str], key: str) -> np.ndarray:
    """(tables, methods)"""
    return np.array(
        [[_of_folds(f"{x}-{name}", lambda r: r[key]) for x in METHODS] for name in names]
    )


def _shown(numbers: Any, decimals: int) -> list[str]:
    return [NOT_RUN if np.isnan(x) else f"{x:.{decimals}f}" for x in numbers]


def _titled(name: str) -> list[str]:
    rows = sum(values(record, "rows")) if (record := read(f"tables/boosting-{name}")) else 0
    return [name + "\\*" * (name in TUNED_ON), f"{rows:,}"]


def classes(names: Sequence[str]) -> str:
    each = zip(names, _scores(names, "accuracy"), _scores(names, "log_loss"), strict=True)
    rows = [[*_titled(name), *_shown(right, 1), *_shown(loss, 3)] for name, right, loss in each]
    header = ["Table", "Rows", "jtemb, %", *_NAMES[1:], "jtemb, log loss", *_NAMES[1:]]
    return markdown(header, rows)


def means() -> str:
    rows = []
    for key, title, decimals in (("accuracy", "Accuracy, %", 2), ("log_loss", "Log loss", 3)):
        for half, names in _HALVES.items():
            scores = _scores([name for name in names if name in ABLATED], key)
            gaps = (mean_and_error(scores[:, 0] - scores[:, other], decimals) for other in (1, 2))
            rows.append([title, half, *_shown(scores.mean(axis=0), decimals), *gaps])
    return markdown(["Mean", "Tables", *_NAMES, "Gap to boosting", "Gap to CatBoost"], rows)


def of_values() -> str:
    scores = _scores(names := [name for name in _HALVES["all"] if name not in ABLATED], "r2")
    rows = [[*_titled(name), *_shown(row, 3)] for name, row in zip(names, scores, strict=True)]
    return markdown(["R²", "Rows", *_NAMES], [*rows, ["Mean", "", *_shown(scores.mean(axis=0), 3)]])


def ablation() -> str:
    def scores(variant: str, key: str) -> np.ndarray:
        return np.array([_of_folds(f"ablation-{x}", lambda r: r[variant][key]) for x in ABLATED])

    def cells(variant: str, key: str, decimals: int) -> list[str]:
        own = scores(variant, key)
        gap = "" if variant == "t" else mean_and_error(own - scores("t", key), decimals)
        return [*_shown([own.mean()], decimals), gap]

    titles = {
        "t": "Student-t, five members",
        "gaussian": "Gaussian",
        "laplace": "exp(-distance)",
        "one": "Student-t, one member",
    }
    rows = [
        [name, *cells(x, "accuracy", 2), *cells(x, "log_loss", 3)] for x, name in titles.items()
    ]
    return markdown(["Kernel", "Accuracy, %", "Gap", "Log loss", "Gap"], rows)


def times() -> str:
    records = {name: read(f"tables/time-{name}") for name in _HALVES["all"]}
    seconds = {name: values(record, "fit_seconds") for name, record in records.items() if record}
    ratios = {name: ours / theirs for name, (ours, theirs) in seconds.items()}
    if not (order := sorted(ratios, key=ratios.__getitem__)):
        return markdown(["Table"], [[NOT_RUN]])
    places = {"lowest": 0, "median": len(order) // 2, "highest": -1}
    shown = {f"{order[at]}, the {what}": order[at] for what, at in places.items()}
    shown["letter, the largest table"] = "letter"
    rows = [[title, *_shown([*seconds[x], ratios[x]], 1)] for title, x in shown.items()]
    return markdown(["Table", "jtemb, s", "CatBoost, s", "Ratio"], rows)


def scale() -> str:
    results = [run["result"] for run in (read("tables/scale") or {"runs": []})["runs"]]
    rows = [
        [f"{x['training_rows']:,}", round(x["fit_seconds"]), x["gib"], f"{x['accuracy']:.1f}"]
        for x in results
    ]
    return markdown(["Rows", "Seconds", "Working memory, GiB", "Accuracy, %"], rows or [[NOT_RUN]])


TABLES: dict[str, Callable[[], str]] = {
    "tables-means": means,
    "tables-classes": partial(classes, ABLATED),
    "tables-values": of_values,
    "tables-gaps": partial(classes, list(WITH_GAPS)),
    "tables-ablation": ablation,
    "tables-time": times,
    "tables-scale": scale,
    "tables-hardware": partial(hardware, "tables"),
}
