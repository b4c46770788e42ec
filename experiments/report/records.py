"""Reading records, and laying out Markdown tables."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from experiments.harness.run import RESULTS, Record

NOT_RUN = "not run"


def read(name: str) -> Record | None:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def values(record: Record, key: str) -> list[Any]:
    return [run["result"][key] for run in record["runs"]]


def mean_and_error(gaps: np.ndarray, decimals: int) -> str:
    """The mean of paired differences, with its standard error."""
    return f"{gaps.mean():+.{decimals}f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.{decimals}f}"


def row_of(label: str, name: str, cells: Callable[[Any], Sequence[Any]]) -> list[Any]:
    """A row made from the result of a record with one run."""
    record = read(name)
    return [label, *(cells(record["runs"][0]["result"]) if record else [NOT_RUN])]


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    padded = [[*row, *[""] * (len(header) - len(row))] for row in rows]
    lines = [header, ["---"] * len(header), *padded]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def hardware(*folders: str) -> str:
    """A list of the machines and JAX versions behind the records in these folders."""
    paths = [path for folder in folders for path in (RESULTS / folder).glob("*.json")]
    runs = [run for path in paths for run in json.loads(path.read_text(encoding="utf-8"))["runs"]]
    lines = {f"- {run['device']}: {run['host']}, JAX {run['versions']['jax']}\n" for run in runs}
    return "".join(sorted(lines))
