"""What users run, at full size, on made-up data of the real shapes. Each job is given a folder."""

import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import jtemb
from experiments import mnist
from experiments.device_check import made_up
from jtemb import cli
from jtemb.model.presets import PRESETS

_MAKEFILE = Path(__file__).parents[2] / "Makefile"


def make_mnist(folder):
    data = made_up(60_000, 10_000, 28)
    arrays = {"train_labels": data.train_labels, "test_labels": data.test_labels}
    arrays |= {"train_images": data.train_images[..., 0], "test_images": data.test_images[..., 0]}
    np.savez(folder / "mnist.npz", **arrays)
    recipe = _MAKEFILE.read_text(encoding="utf-8").partition("-m experiments.mnist")[2]
    flags = shlex.split(recipe.partition("$(ARGS)")[0])
    mnist.main(flags + [f"--{name}={folder}" for name in ("data-dir", "cache-dir", "output")])


def table(n_rows, n_numbers=16, n_classes=26):
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=n_rows)
    numbers = rng.normal(size=(n_classes, n_numbers))[labels] + rng.normal(size=(n_rows, n_numbers))
    frame = pd.DataFrame(numbers).add_prefix("number")
    return frame.assign(shop=[f"shop{x}" for x in rng.integers(20, size=n_rows)]), labels


def run_preset(name, folder):
    """On CIFAR-10's shapes, or on 20,000 rows."""
    if name == "table":
        x, y = table(20_000)
        new = x[:4000]
    else:
        # Only its encoder differs from "best", and these images fill that one's largest blocks.
        data = made_up(*(4096, 2048) if name == "best-mirror" else (50_000, 10_000), 32)
        x, y, new = data.train_images, data.train_labels, data.test_images
    model = jtemb.preset(name, random_state=0)
    if name == "map":
        model.fit(x.reshape(len(x), -1)).transform(new.reshape(len(new), -1))
    else:
        model.fit(x, y).predict(new)


def command(*words):
    if status := cli.run([str(word) for word in words]):
        raise SystemExit(status)


def fit_and_predict(data, folder, *flags):
    command("fit", data, "-o", folder / "model.npz", *flags)
    command("predict", folder / "model.npz", data, "-o", folder / "answers.csv")


def fit_folder(folder, n_images=4000, side=128):
    data = made_up(n_images, 1, side)
    for number, (image, label) in enumerate(zip(data.train_images, data.train_labels, strict=True)):
        path = folder / "photographs" / f"class{label}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    fit_and_predict(folder / "photographs", folder)


def fit_table(folder, n_rows=20_000):
    frame, labels = table(n_rows)
    frame.assign(label=[f"class{x}" for x in labels]).to_csv(folder / "rows.csv", index=False)
    fit_and_predict(folder / "rows.csv", folder, "--label", "label")


JOBS = {
    "make-mnist": make_mnist,
    **{f"preset-{name}": partial(run_preset, name) for name in PRESETS},
    "fit-folder": fit_folder,
    "fit-table": fit_table,
    "make-demo": lambda folder: command("demo", "-o", folder / "demo.png"),
}
