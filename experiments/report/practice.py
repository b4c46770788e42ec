"""The tables of `experiments.own_data`."""

from collections.abc import Callable
from functools import partial

from experiments.harness.run import Record
from experiments.report.records import hardware, markdown, row_of


def folder() -> str:
    keys = ("fit_seconds", "held_out", "raw_knn", "accuracy")
    row = row_of("2,000 CIFAR-10 images", "own_data/cifar10-folder", lambda r: [r[k] for k in keys])
    return markdown(
        ["Folder", "Fit, s", "Reported by fit, %", "Pixel k-NN, %", "Test set, %"], [row]
    )


def few_shot() -> str:
    def cells(result: Record) -> list[float]:
        return [result["accuracy"][method] for method in ("jtemb", "hog", "lbp_1x1", "lbp_4x4")]

    sets = {"textures": "KTH-TIPS textures", "faces": "Yale faces", "objects": "COIL-20 objects"}
    rows = [row_of(title, f"own_data/few-shot-{name}", cells) for name, title in sets.items()]
    return markdown(["Set", "jtemb", "HOG", "LBP, whole image", "LBP, 4x4 cells"], rows)


def tables() -> str:
    def cells(dimensions: str, result: Record) -> list[float]:
        return [result[dimensions][method] for method in ("jtemb", "lda", "nca")]

    rows = [
        row_of(f"{name.replace('_', ' ')}, {d}", f"own_data/table-{name}", partial(cells, d))
        for name in ("wine", "breast_cancer", "digits")
        for d in ("2-D", "10-D")
    ]
    return markdown(["Table", "TEmbedding", "LDA", "NCA"], rows)


def objectives() -> str:
    def cells(result: Record) -> list[str]:
        fits = [result[name] for name in ("default", "mcml", "nca", "pca")]
        shown = [f"{fit['accuracy']} ({fit['seconds']:.1f} s)" for fit in fits]
        return [f"{result['rows']:,}", result["chosen"].upper(), *shown]

    titles = {
        "mnist-2500": "MNIST's pixels",
        "mnist-10000": "MNIST's pixels",
        "usps": "USPS's pixels",
        "cifar10-features": "CIFAR-10's layered features",
        **{name: name.replace("_", " ") for name in ("wine", "breast_cancer", "digits")},
    }
    rows = [row_of(title, f"own_data/objectives-{name}", cells) for name, title in titles.items()]
    return markdown(["Rows of", "Trained on", "It picks", "Default", "t-MCML", "NCA", "PCA"], rows)


TABLES: dict[str, Callable[[], str]] = {
    "folder": folder,
    "few-shot": few_shot,
    "objectives": objectives,
    "small-tables": tables,
    "practice-hardware": partial(hardware, "own_data"),
}
