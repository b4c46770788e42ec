"""The 2010 slides' tables, with their published test errors in brackets beside ours."""

from collections.abc import Callable
from functools import partial

import numpy as np

from experiments import deep_mnist, semi_supervised
from experiments.harness.cells import mean_and_deviation
from experiments.harness.run import FIGURES, Record
from experiments.report.records import NOT_RUN, hardware, markdown, read, values
from experiments.slides.cells import GRID
from experiments.slides.methods import TITLES

# Min et al. (2010), in 2 and 30 dimensions. A name ending in -e is classified by energy.
_MISSING = (None, None)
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
_SOLVERS = {"adam": "Adam", "cg": "CG", "lbfgs": "L-BFGS"}


def _errors(record: Record, key: str = "accuracy") -> list[float]:
    return [100 - value for value in values(record, key)]


def _error(record: Record | None, key: str = "accuracy") -> str:
    return NOT_RUN if record is None else mean_and_deviation(_errors(record, key))


def _seconds(record: Record | None) -> str:
    if record is None:
        return ""
    results = [run["result"] for run in record["runs"]]
    return f"{np.median([r.get('pretrain_seconds', 0) + r['fit_seconds'] for r in results]):.0f}"


def _recipe(record: Record | None) -> str:
    fit = record["settings"]["fit"] if record else {}
    if "schedule" not in fit:
        return ""
    start = ["RBMs" if fit["pretrain"] else "random"] if fit.get("hidden_layers") else []
    solver = _SOLVERS[fit["schedule"]["solver"]]
    dropout = ["dropout"] if fit.get("dropout") else []
    return ", ".join([*start, solver, *dropout, f"{fit['schedule']['max_epochs']} epochs"])


def _read(data: str, method: str, n_components: int) -> Record | None:
    return read(f"{data}/{method}" + ("" if method == "pixels" else f"-{n_components}d"))


def error_table(data: str) -> str:
    def row(method: str, by_energy: bool) -> list[str]:
        published = PUBLISHED[data].get(method + "-e" * by_energy, _MISSING)
        cells, recipes = [], []
        for n_components, theirs in zip((2, 30), published, strict=True):
            if (method, n_components) not in GRID:
                cells.append("")
                continue
            record = _read(data, method, n_components)
            ours = _error(record, "energy_accuracy" if by_energy else "accuracy")
            cells.append(ours if theirs is None else f"{ours} ({theirs:.2f})")
            recipes.append(_recipe(record))
        recipe = "; ".join(dict.fromkeys(filter(None, recipes)))
        return [TITLES[method] + "-E" * by_energy, recipe, *cells]

    rows = [
        row(method, by_energy)
        for method in TITLES
        for by_energy in ((False, True) if method in ("lmnn", "dnet-knn") else (False,))
    ]
    return markdown(["Method", "Recipe", "2-D", "30-D"], rows)


def claims() -> str:
    def verdict(data: str, better: str, worse: str) -> str:
        records = [read(f"{data}/{cell}") for cell in (better, worse)]
        by_split = [_errors(record) for record in records if record]
        if len(by_split) < 2:
            return NOT_RUN
        errors = np.mean(list(zip(*by_split, strict=False)), axis=0)
        held = "held" if errors[0] < errors[1] else "did not hold"
        return f"{held}: {errors[0]:.2f} against {errors[1]:.2f}"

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
    names = {method: f"{data}-{method}-2d.png" for method in TITLES}
    return "".join(
        f'<img src="figures/{name}" width="32%" alt="{TITLES[method]}">\n'
        for method, name in names.items()
        if (FIGURES / name).exists()
    )


def beside_umap() -> str:
    def row(label: str, pattern: str) -> list[str]:
        records = [read(pattern.format(method)) for method in ("dt-mcml", "umap")]
        return [label, *(text for record in records for text in (_error(record), _seconds(record)))]

    rows = [row("USPS", "deep_usps/{}-2d"), row("5,000 MNIST images", "deep_mnist/{}-2d-few")]
    return markdown(["Data", "dt-MCML, error", "Fit, s", "UMAP, error", "Fit, s"], rows)


def deep_choices() -> str:
    rows = [
        [variant.replace("-", " ").replace("rbm", "RBMs")]
        + [_error(read(f"deep_mnist/choice-{name}-{variant}")) for name in ("mcml", "nca")]
        for variant in deep_mnist.VARIANTS
    ]
    return markdown(["Start and dropout", "2-D, dt-MCML", "30-D, dt-NCA"], rows)


def terms(choices: bool) -> str:
    named = {semi_supervised.choice_name(weights): weights for weights in semi_supervised.CHOICES}
    rows = [
        [f"{weights.tsne:g}", f"{weights.autoencoder:g}", _error(read(f"semi_supervised/{cell}"))]
        for cell, weights in (named if choices else semi_supervised.CELLS).items()
    ]
    error = "Validation error, %" if choices else "Test error, %"
    return markdown(["t-SNE weight", "Autoencoder weight", error], rows)


TABLES: dict[str, Callable[[], str]] = {
    **{data: partial(error_table, data) for data in PUBLISHED},
    **{f"{data}-pictures": partial(pictures, data) for data in PUBLISHED},
    "claims": claims,
    "umap": beside_umap,
    "deep-choices": deep_choices,
    "semi-supervised": partial(terms, False),
    "term-choices": partial(terms, True),
    "slides-hardware": partial(hardware, *PUBLISHED, "semi_supervised"),
}
