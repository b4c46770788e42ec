"""Reading records, and laying out Markdown tables. A figure with no record reads "not run"."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from experiments.harness.cells import mean_and_deviation
from experiments.harness.run import RESULTS, Record
from experiments.harness.verdicts import gap_of_accuracies

NOT_RUN = "not run"
Rows = Iterable[Sequence[Any]]
TABLES: dict[str, Callable[..., Rows]] = {}


def table(rows: Callable[..., Rows]) -> Callable[..., Rows]:
    """`<!-- table: name a b -->` in a page calls the function `name("a", "b")`, header first."""
    TABLES[rows.__name__.replace("_", "-")] = rows
    return rows


def read(name: str) -> Record:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_bytes()) if path.exists() else {"runs": [], "settings": {}}


def results(name: str) -> list[Record]:
    return [run["result"] for run in read(name)["runs"]]


def values(name: str, key: str = "accuracy") -> np.ndarray:
    """Each run's figure. Dots in `key` lead into the result. "error" is 100 less accuracy."""
    if key.endswith("error"):
        return 100 - values(name, key.removesuffix("error") + "accuracy")
    found = (
        reduce(lambda at, x: at and at.get(x), key.split("."), run["result"])
        for run in read(name)["runs"]
    )
    return np.array([value for value in found if value is not None])


def number(value: Any, decimals: int = 1) -> str:
    return (
        f"{np.mean(value):,.{decimals}f}"
        if np.size(value) and np.isfinite(value).all()
        else NOT_RUN
    )


def mean(name: str, key: str = "accuracy", decimals: int = 1) -> str:
    return number(values(name, key), decimals)


def spread(name: str, key: str = "accuracy", decimals: int = 2) -> str:
    """The mean, with the deviation if there are several runs."""
    return (
        mean_and_deviation(found.tolist(), decimals) if len(found := values(name, key)) else NOT_RUN
    )


def gap(ours: np.ndarray, theirs: np.ndarray, decimals: int = 1) -> str:
    """The mean of paired differences, with its standard error."""
    if len(gaps := ours - theirs) < 2:
        return ""
    return f"{gaps.mean():+.{decimals}f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.{decimals}f}"


def accuracy_gap(name: str, ours: str, theirs: str, n_items: int) -> str:
    """The lead of one of a record's accuracies over another, with its 95% interval."""
    if not len(values(name, ours)):
        return ""
    found = gap_of_accuracies(values(name, ours).tolist(), values(name, theirs).tolist(), n_items)
    return found.with_interval()


def markdown(header: Sequence[str], rows: Rows) -> str:
    padded = [[*row, *[""] * (len(header) - len(row))] for row in rows]
    lines = [header, ["---"] * len(header), *padded]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def hardware(*folders: str) -> str:
    """A list of the machines and JAX versions behind the records in these folders."""
    paths = [path for folder in folders for path in (RESULTS / folder).glob("*.json")]
    runs = [run for path in paths for run in json.loads(path.read_bytes())["runs"]]
    lines = {f"- {run['device']}: {run['host']}, JAX {run['versions']['jax']}\n" for run in runs}
    return "".join(sorted(lines))
