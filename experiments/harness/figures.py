"""The figures that go with the 2012 paper's tables."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from sklearn.manifold import TSNE

from experiments.harness.cache import hash_arrays
from experiments.harness.features import Features
from experiments.harness.run import Run
from jtemb.app import plots
from jtemb.run.variables import project

_TSNE_POINTS = 2500


def atoms(features: Features, path: Path) -> None:
    assert features.stack is not None
    learned = np.asarray(features.stack.layers[0].atoms)
    title = f"{features.data.name}: the first of {len(learned):,} atoms, in whitened space"
    patch_size = features.stack.layers[0].settings.patch_size
    plots.save_figure(plots.atoms_figure(learned, patch_size, title), path)


def tsne(run: Run, features: Features, weights: np.ndarray, method: str) -> None:
    chosen = np.random.default_rng(0).permutation(len(features.test))[:_TSNE_POINTS]
    embedded = project(features.test.subset(chosen), weights)
    points, _ = run.cache.kept(
        "tsne",
        {"points": hash_arrays(embedded)},
        lambda: TSNE(random_state=0).fit_transform(embedded),
    )
    data = features.data
    title = (
        f"{data.name}, {method}\nt-SNE of {len(chosen):,} test points in {len(weights)} dimensions"
    )
    figure = plots.map_figure(points, data.test_labels[chosen], data.class_names, title)
    plots.save_figure(figure, run.figure("tsne"))


def training_curves(run: Run) -> None:
    """The loss by epoch of each recorded cell with dictionary P."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, objective in zip(figure.subplots(1, 2), ("mcml", "cmm"), strict=True):
        paths = sorted((run.results / run.name).glob(f"P-{objective}*.json"))
        records = [
            json.loads(path.read_text(encoding="utf-8"))
            for path in paths
            if path.stem.partition(",")[2] == run.suffix[1:]
        ]
        for record in sorted(records, key=lambda record: record["settings"]["labelled_rows"]):
            result, rows = record["runs"][0]["result"], record["settings"]["labelled_rows"]
            schedule = (
                "pooled" if record["settings"]["fit"]["schedule"]["group_size"] else "paper's"
            )
            epochs = np.arange(1, len(result["loss"]) + 1)
            (line,) = axes.plot(epochs, result["loss"], ".-", label=f"{rows:,} labels, {schedule}")
            if held := result.get("validation_loss"):
                axes.plot(np.arange(1, len(held) + 1), held, "--", color=line.get_color())
        axes.set(title=f"{run.name}, t-{objective.upper()}", xlabel="epoch", xscale="log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
        if axes.lines:
            axes.legend(fontsize=8)
    figure.supylabel("loss with penalty (dashed: validation objective)", fontsize=9)
    if any(axes.lines for axes in figure.axes):
        plots.save_figure(figure, run.figure("curves"))
