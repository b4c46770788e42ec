"""What a new process waits for, compiling included."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image
from sklearn.datasets import load_iris

import jtemb
from experiments.benchmarks.isolation import in_fresh_process, python
from experiments.benchmarks.timing import once
from experiments.harness.presets import sized_preset
from experiments.harness.run import Record, Run
from experiments.tables import table
from jtemb.data import Dataset

_IMAGES, _ROWS = 600, 690


def _written(run: Run, kind: str, folder: Path) -> list[Any]:
    """The data's path and flags, and one item of it."""
    if kind == "table":
        x, y = table(run, "credit-g")
        pd.DataFrame(x[:_ROWS].assign(y=y[:_ROWS])).to_csv(path := folder / "t.csv", index=False)
        return [path, "--label", "y", path]
    data = run.dataset("cifar10")
    for number, (image, label) in enumerate(
        zip(data.train_images[:_IMAGES], data.train_labels, strict=False)
    ):
        (path := folder / "images" / str(label) / f"{number}.png").parent.mkdir(0o777, True, True)
        Image.fromarray(image.squeeze()).save(path)
    return [folder / "images", path]


def command(run: Run, kind: str) -> Record:
    """`jtemb fit` with an empty cache and a full one, and `predict`, beside the imports."""
    with tempfile.TemporaryDirectory() as scratch:
        (*data, one), model = _written(run, kind, Path(scratch)), Path(scratch, "model")
        timed = partial(python, JTEMB_CACHE_DIR=scratch)
        result = {"cold": timed("-m", "jtemb", "fit", *data, "-o", model)}
        result["programs"] = len(list(Path(scratch, "compiled").glob("*-cache")))
        result["cached"] = timed("-m", "jtemb", "fit", *data, "-o", model)
        result["predict"] = min(timed("-m", "jtemb", "predict", model, one) for _ in range(2))
        return result | {"imports": timed("-c", "import jax, sklearn.neighbors")}


def _iris() -> Record:
    (x, y), model = load_iris(return_X_y=True), jtemb.TEmbedding(2, random_state=0)
    result: Record = {}
    for name, step in {"first": 1, "again": 1, "half": 2}.items():
        timing = once(lambda step=step: model.fit(x[::step], y[::step]).history_)  # type: ignore[misc]
        result |= {name: round(timing.seconds, 3), f"{name}_compiling": round(timing[1], 3)}
    return result


def first_call(run: Run) -> Record:
    return min((in_fresh_process(_iris) for _ in range(run.size.seeds)), key=lambda x: x["first"])


def _whole_job(model: Any, data: Dataset) -> Record:
    result = {}
    for name in ("cold", "compiled"):
        started = time.perf_counter()
        model.fit(data.train_images, data.train_labels)
        result[f"{name}_fit"] = round(time.perf_counter() - started, 1)
        result["accuracy"] = round(100 * model.score(data.test_images, data.test_labels), 2)
        result[name] = round(time.perf_counter() - started, 1)
    return result


def pipeline(run: Run, name: str) -> Record:
    """A preset on CIFAR-10, from pixels to an accuracy, twice in one process."""
    model = sized_preset(run, name).set_params(embedding__random_state=0)
    return in_fresh_process(_whole_job, model, run.dataset("cifar10"))
