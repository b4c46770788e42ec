"""The cells of the slides' tables: a method and a dimension, scored by 5-NN on each split."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

from experiments.harness.cells import cell
from experiments.harness.experiment import count
from experiments.harness.run import Run
from experiments.harness.splits import Split
from experiments.slides.methods import METHODS, SLIDES_EPOCHS, TITLES
from jtemb import figures

PICTURED = ("dt-mcml", "dg-mcml", "dt-nca", "umap")
_DIMENSIONS = {"umap": [2], "pixels": [30]} | {
    f"dt-{name}-{recipe}": [d]
    for name, d in (("mcml", 2), ("nca", 30))
    for recipe in ("slides", "converged")
}
GRID = [(method, d) for method in METHODS for d in _DIMENSIONS.get(method, [2, 30])]


FLAGS = {"slides_epochs": count(f"epochs of the cells named -slides (default: {SLIDES_EPOCHS})")}
OPTIONS = {"repeats": count("only the first N splits or draws of labels")}
Splits = Callable[[], Sequence[Split]]


def method_cell(run: Run, splits: Splits, method: str, d: int, suffix: str = "") -> None:
    name = method if method == "pixels" else f"{method}-{d}d{suffix}"
    if not run.wants(name) or (method == "umap" and (run.tiny or not find_spec("umap"))):
        return
    model, trial = METHODS[method](run, d)
    runs, points = cell(run, name, model, splits(), trial)
    if d == 2 and not suffix and method in PICTURED:
        error, first = 100 - runs[0]["result"]["accuracy"], splits()[0]
        title = f"{TITLES[method]}\n{first.name.upper()} test points, {error:.2f}% 5-NN error"
        figure = figures.map_figure(points, first.test_y, first.class_names, title)
        figure.set_size_inches(4.6, 4.4)
        run.draw(name, figure)


def slides_table(run: Run, splits: Splits) -> None:
    for method, d in GRID:
        method_cell(run, splits, method, d)
