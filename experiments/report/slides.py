"""The 2010 slides' tables, with their published test errors in brackets beside ours."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import stats

from experiments import deep_mnist, deep_usps, semi_supervised
from experiments.harness.cells import mean_and_deviation
from experiments.harness.run import FIGURES, Record
from experiments.report.records import NOT_RUN, hardware, markdown, read, values
from experiments.slides.cells import GRID, PICTURED
from experiments.slides.methods import TITLES

_TEST_ITEMS = {"deep_usps": 3000, "deep_mnist": 10_000}
_MISSING = (None, None)
# Min et al. (2010), in 2 and 30 dimensions. A name ending in -e is classified by energy.
PUBLISHED: dict[str, dict[str, tuple[float | None, float | None]]] = {
    "deep_usps": {
        "mcml": (35.63, 5.53),
        "dg-mcml": (3.37, 1.67),
        "dt-mcml-fixed": (2.46, 1.73),
        "dt-mcml-slides": (2.46, 1.73),
        "dt-mcml": (2.80, 1.61),
        "dg-nca": (10.22, 1.91),
        "dt-nca-fixed": (5.11, 1.15),
        "dt-nca-slides": (5.11, 1.15),
        "dt-nca": (6.69, 1.17),
    },
    "deep_mnist": {
        "dg-mcml": (2.13, 1.49),
        "dt-mcml-fixed": (2.03, 1.63),
        "dt-mcml-slides": (2.03, 1.63),
        "dt-mcml": (2.14, 1.49),
        "dg-nca": (7.95, 1.11),
        "dt-nca-fixed": (3.48, 0.92),
        "dt-nca-slides": (3.48, 0.92),
        "dt-nca": (3.79, 0.93),
        "autoencoder": (24.7, 2.13),
        "dnet-knn": (2.65, 0.94),
        "dnet-knn-e": (2.65, 0.95),
        "lmnn": (None, 2.62),
        "lmnn-e": (None, 1.58),
        "pixels": (None, 3.05),
    },
}


def _errors(record: Record, key: str = "accuracy") -> list[float]:
    return [100 - value for value in values(record, key)]


def _error(record: Record | None, key: str = "accuracy") -> str:
    return NOT_RUN if record is None else mean_and_deviation(_errors(record, key))


def _read(data: str, method: str, n_components: int) -> Record | None:
    return read(f"{data}/{method}" + ("" if method == "pixels" else f"-{n_components}d"))


def error_table(data: str) -> str:
    def row(method: str, by_energy: bool) -> list[str]:
        published = PUBLISHED[data].get(
            method.replace("converged", "slides") + "-e" * by_energy, _MISSING
        )
        cells = []
        for n_components, theirs in zip((2, 30), published, strict=True):
            if (method, n_components) not in GRID:
                cells.append("")
                continue
            record = _read(data, method, n_components)
            ours = _error(record, "energy_accuracy" if by_energy else "accuracy")
            cells.append(ours if theirs is None else f"{ours} ({theirs:.2f})")
        return [TITLES[method] + "-E" * by_energy, *cells]

    rows = [
        row(method, by_energy)
        for method in TITLES
        for by_energy in ((False, True) if method in ("lmnn", "dnet-knn") else (False,))
    ]
    return markdown(["Method", "2-D", "30-D"], rows)


def paired_interval(ours: list[float], theirs: list[float], n_items: int) -> tuple[float, float]:
    """The mean lead in points of error, and the half-width of its 95% interval.

    Several splits are paired by split. One is paired by test item, where the interval is widest
    if no item is missed by both.
    """
    leads = np.subtract(theirs, ours)
    if len(leads) > 1:
        return leads.mean(), stats.t.ppf(0.975, len(leads) - 1) * stats.sem(leads)
    return leads[0], stats.norm.ppf(0.975) * np.sqrt(100 * (ours[0] + theirs[0]) / n_items)


def claims() -> str:
    def verdict(data: str, better: str, worse: str) -> str:
        records = [read(f"{data}/{cell}") for cell in (better, worse)]
        if len(errors := [_errors(record) for record in records if record]) < 2:
            return NOT_RUN
        ours, theirs = (one[: min(map(len, errors))] for one in errors)
        lead, reach = paired_interval(ours, theirs, _TEST_ITEMS[data])
        word = "not resolved" if abs(lead) <= reach else "held" if lead > 0 else "did not hold"
        return f"{word}: {lead:.2f} ({lead - reach:.2f} to {lead + reach:.2f})"

    compared = {
        "Student-t beats Gaussian in 2-D, MCML": ("dt-mcml-2d", "dg-mcml-2d"),
        "Student-t beats Gaussian in 2-D, NCA": ("dt-nca-2d", "dg-nca-2d"),
        "MCML beats NCA in 2-D": ("dt-mcml-2d", "dt-nca-2d"),
        "NCA beats MCML in 30-D": ("dt-nca-30d", "dt-mcml-30d"),
    }
    rows = [
        [claim, *(verdict(data, *cells) for data in PUBLISHED)] for claim, cells in compared.items()
    ]
    return markdown(["The slides' claim", "USPS", "MNIST"], rows)


def pictures(data: str) -> str:
    names = {method: f"{data}-{method}-2d.png" for method in PICTURED}
    return "".join(
        f'<img src="figures/{name}" width="24%" alt="{TITLES[method]}">\n'
        for method, name in names.items()
        if (FIGURES / name).exists()
    )


def beside_umap() -> str:
    errors = [_error(read(f"deep_mnist/{method}-2d-few")) for method in ("dt-mcml", "umap")]
    return markdown(["Error, %", "dt-MCML", "UMAP"], [["5,000 MNIST images", *errors]])


def recipe_choices() -> str:
    def cell(name: str) -> str:
        record = read(f"deep_usps/choice-{name}")
        return f"{_error(record)} after {values(record, 'epochs')[0]} epochs" if record else NOT_RUN

    rows = [[f"{n:,}", cell(f"mcml-{n}"), cell(f"nca-{n}")] for n in deep_usps.BATCH_SIZES]
    return markdown(["Rows in a minibatch", "2-D, dt-MCML", "30-D, dt-NCA"], rows)


def dnet_choices() -> str:
    errors = [_error(read(f"deep_usps/choice-dnet-knn-{n}")) for n in deep_usps.DNET_EPOCHS]
    return markdown(["Epochs", *map(str, deep_usps.DNET_EPOCHS)], [["Error, %", *errors]])


def deep_choices() -> str:
    rows = [
        [variant.replace("-", " ").replace("rbm", "RBMs")]
        + [_error(read(f"deep_mnist/choice-{name}-{variant}")) for name in ("mcml", "nca")]
        for variant in deep_mnist.VARIANTS
    ]
    return markdown(["Start and dropout", "2-D, dt-MCML", "30-D, dt-NCA"], rows)


def terms(choices: bool) -> str:
    cells = semi_supervised.CHOICES if choices else semi_supervised.CELLS
    rows = [[*weights, _error(read(f"semi_supervised/{cell}"))] for cell, weights in cells.items()]
    error = "Validation error, %" if choices else "Test error, %"
    return markdown(["t-SNE weight", "Autoencoder weight", error], rows)


TABLES: dict[str, Callable[[], str]] = {
    **{data: partial(error_table, data) for data in PUBLISHED},
    **{f"{data}-pictures": partial(pictures, data) for data in PUBLISHED},
    "claims": claims,
    "umap": beside_umap,
    "recipe-choices": recipe_choices,
    "dnet-choices": dnet_choices,
    "deep-choices": deep_choices,
    "semi-supervised": partial(terms, False),
    "term-choices": partial(terms, True),
    "slides-hardware": partial(hardware, *PUBLISHED, "semi_supervised"),
}
