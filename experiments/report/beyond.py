"""The tables of `experiments.beyond`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from experiments.beyond.codes import NOISES
from experiments.beyond.targets import BETAS
from experiments.harness.cells import mean_and_deviation
from experiments.harness.run import Record
from experiments.report.records import NOT_RUN, hardware, markdown, read, row_of, values

# Each cell's title, and the papers' best figure.
PUBLISHED = {
    "cifar10": ("CIFAR-10", 80.1),
    "cifar10-mirror": ("CIFAR-10, mirror images", None),
    "cifar10-1": ("CIFAR-10, 1% of the labels", 50.5),
    "cifar10-1-mirror": ("CIFAR-10, 1% of the labels, mirror images", None),
    "cifar10-2d-mirror": ("CIFAR-10 in 2-D, mirror images", None),
    "stl10": ("STL-10", 54.2),
    "stl10-mirror": ("STL-10, mirror images", None),
    "mnist": ("MNIST, error", 0.44),
    "mnist-2d": ("MNIST in 2-D, error, the paper's features", 2.03),
}
FEATURES = {
    "paper": "The paper's features, 400 atoms of 9x9",
    "base": "**Two layers** of 64 and 256 atoms",
    "mirror": "the same, with mirror images",
}
MAPS = {
    "base": "**t-MCML** to 50 dimensions, pooled and preconditioned, scaled beta",
    "cmm": "t-CMM",
    "minibatches": "the paper's schedule: 10 epochs of minibatches of 1,000",
    "linear-2d": "**In 2-D**: the linear map",
    "deep-2d": "the deep map",
    "linear-deep-2d": "the linear map to 50, then a deep map of 64-64",
}
DIGITS = {
    "paper": "The paper's features, 1,024 atoms, and the pooled schedule",
    "layers": "Two layers of 64 and 256 atoms",
}


def _score(record: Record, as_error: bool = False) -> str:
    return mean_and_deviation([100 - v if as_error else v for v in values(record, "accuracy")])


def _mark(record: Record) -> str:
    """‡ is a record from before the experiments ran through `jtemb.preset`."""
    return "" if "trial" in record["settings"] else "‡"


def _costs(record: Record, unit: float, decimals: int) -> list[str]:
    features = sum(record["settings"]["feature_seconds"].values())
    fit = np.median(values(record, "fit_seconds"))
    return [f"{seconds / unit:.{decimals}f}" for seconds in (features, fit)]


def results() -> str:
    def row(cell: str) -> list[str]:
        title, published = PUBLISHED[cell]
        known = [title, str(published or "")]
        if (record := read(f"beyond/{cell}")) is None:
            return [*known, NOT_RUN]
        return [*known, _score(record, "error" in title) + _mark(record), *_costs(record, 60, 1)]

    header = ["Test set, %", "Papers", "jtemb", "Features, min", "Fit, min"]
    return markdown(header, map(row, PUBLISHED))


def headline() -> str:
    def cell(name: str) -> str:
        return (
            NOT_RUN
            if (record := read(f"beyond/{name}")) is None
            else _score(record) + _mark(record)
        )

    rows = [
        [title, published, cell(name), cell(f"{name}-mirror")]
        for name, (title, published) in PUBLISHED.items()
        if f"{name}-mirror" in PUBLISHED
    ]
    rows.append(["MNIST", 99.56, cell("mnist")])
    return markdown(["Accuracy, %", "The paper's best", '"best"', '"best-mirror"'], rows)


def feature_ablation() -> str:
    rows = [
        [title, NOT_RUN]
        if (record := read(f"beyond/try-{cell}")) is None
        else [title, _score(record), f"{record['settings']['length']:,}", _costs(record, 1, 0)[0]]
        for cell, title in FEATURES.items()
    ]
    return markdown(["Features", "Accuracy, %", "Length", "Seconds"], rows)


def map_ablation() -> str:
    rows = [
        row_of(
            title, f"beyond/try-{cell}", lambda r: [f"{r['accuracy']:.2f}", round(r["fit_seconds"])]
        )
        for cell, title in MAPS.items()
    ]
    return markdown(["Map", "Accuracy, %", "Seconds"], rows)


def digit_ablation() -> str:
    rows = [
        row_of(title, f"beyond/try-mnist-{cell}", lambda r: [f"{100 - r['accuracy']:.2f}"])
        for cell, title in DIGITS.items()
    ]
    return markdown(["Features", "Validation error, %"], rows)


def beta_choices() -> str:
    def cell(percent: int, beta: float) -> str:
        if beta not in BETAS[percent]:
            return ""
        record = read(f"beyond/choice-beta-{percent}-{beta:g}")
        return NOT_RUN if record is None else _score(record)

    betas = sorted({beta for betas in BETAS.values() for beta in betas}, reverse=True)
    rows = [[f"{percent}%", *(cell(percent, beta) for beta in betas)] for percent in BETAS]
    return markdown(["Labels \\ beta", *(f"{beta:g}" for beta in betas)], rows)


def size_choices() -> str:
    titles = {"half": "1,024 atoms", "best": "2,048 atoms", "best-mirror": "2,048, mirror images"}
    rows = [
        row_of(title, f"beyond/choice-{cell}", lambda r: [f"{r['accuracy']:.2f}"])
        for cell, title in titles.items()
    ]
    return markdown(["Second layer", "Accuracy, %"], rows)


def linear_classifier() -> str:
    rows = [
        row_of(title, f"beyond/cifar10-{cell}", lambda r: [f"{r['accuracy']:.2f}"])
        for cell, title in {"svm": "L2-SVM", "half": "k-NN in 50 dimensions"}.items()
    ]
    return markdown(["On 128 and 1,024 atoms", "Test accuracy, %"], rows)


def noise_choices() -> str:
    rows = [row_of(f"{n:g}", f"beyond/choice-noise-{n:g}", lambda r: [r["map"]]) for n in NOISES]
    return markdown(["Noise", "Mean average precision, %"], rows)


def codes() -> str:
    def cell(name: str) -> str:
        record = read(f"beyond/codes-{name}")
        return NOT_RUN if record is None else f"{values(record, 'map')[0]:.2f}"

    methods = {"autoencoder": "`BinaryCodes`", "itq": "faiss's ITQ"}
    rows = [[title, cell(name), cell(f"{name}-supervised")] for name, title in methods.items()]
    return markdown(["Mean average precision, %", "No labels", "After t-MCML"], rows)


def large_images() -> str:
    record = read("beyond/large-images")
    keys = ("side", "seconds_an_image", "working_mib", "whole_map_mib")
    rows = [[run["result"][key] for key in keys] for run in record["runs"]] if record else []
    header = ["Side", "Seconds an image", "Working memory, MiB", "The first layer's codes, MiB"]
    return markdown(header, rows or [[NOT_RUN]])


TABLES: dict[str, Callable[[], str]] = {
    "beyond": results,
    "beyond-headline": headline,
    "beyond-features": feature_ablation,
    "beyond-maps": map_ablation,
    "beyond-digits": digit_ablation,
    "beyond-beta": beta_choices,
    "beyond-sizes": size_choices,
    "beyond-svm": linear_classifier,
    "beyond-noise": noise_choices,
    "beyond-codes": codes,
    "large-images": large_images,
    "beyond-hardware": partial(hardware, "beyond"),
}
