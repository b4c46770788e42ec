"""The figures that go with the 2012 paper's tables."""

import json

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from sklearn.manifold import TSNE

from experiments.harness.cache import hash_arrays
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from jtemb import PatchFeatures, figures

_TSNE_POINTS = 2500


def is_pooled(record: Record) -> bool:
    """Older records hold the schedule's fields, and newer ones its name."""
    schedule = record["settings"].get("fit", {}).get("schedule", "paper")
    return bool(schedule["group_size"]) if isinstance(schedule, dict) else schedule == "pooled"


def atoms(run: Run, patches: PatchFeatures, data: str) -> None:
    learned = np.asarray(patches.atoms_)
    title = f"{data}: the first of {len(learned):,} atoms, in whitened space"
    run.draw("atoms", figures.atoms_figure(learned, patches.patch_size, title))


def tsne(run: Run, split: Split, test_points: np.ndarray, method: str, name: str = "tsne") -> None:
    chosen = np.random.default_rng(0).permutation(len(test_points))[:_TSNE_POINTS]
    embedded = test_points[chosen]
    points, _ = run.cache.array(
        "tsne",
        {"points": hash_arrays(embedded)},
        lambda: TSNE(perplexity=min(30, len(chosen) / 4), random_state=0).fit_transform(embedded),
    )
    shown = f"t-SNE of {len(chosen):,} test points in {embedded.shape[1]} dimensions"
    title = f"{split.name}, {method}\n{shown}"
    figure = figures.map_figure(points, split.test_y[chosen], split.class_names, title)
    run.draw(name, figure)


def training_curves(run: Run) -> None:
    """The loss by epoch of each recorded cell with dictionary P."""
    if run.names is not None:
        return
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, objective in zip(figure.subplots(1, 2), ("mcml", "cmm"), strict=True):
        paths = sorted((run.results / run.name).glob(f"P-{objective}*.json"))
        records = [
            json.loads(path.read_text(encoding="utf-8"))
            for path in paths
            if path.stem.partition(",")[2] == run.suffix[1:]
            and not path.stem.split(",")[0].removeprefix(f"P-{objective}").strip("-0123456789")
        ]
        for record in sorted(records, key=lambda record: record["settings"]["labelled_rows"]):
            result, rows = record["runs"][0]["result"], record["settings"]["labelled_rows"]
            schedule = "pooled" if is_pooled(record) else "paper's"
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
        run.draw("curves", figure)
