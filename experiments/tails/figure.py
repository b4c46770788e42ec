"""The study in one picture: what alpha = 1 gains over the Gaussian, in every condition."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.harness.run import Record
from experiments.harness.verdicts import gap_of_seeds
from experiments.tails.problems import HELD_OUT, PROBLEMS
from experiments.tails.tuning import GAUSSIAN, HEAVY

LOSSES = {"mcml": "MCML", "log_nca": "log-NCA"}
_DEEPEST_COLOUR = 10


def _row_name(result: Record) -> str:
    labels = f"{result['wrong']:.0%} random" if result["wrong"] else "true labels"
    return f"{LOSSES[result['loss']]}, {labels}, {result['map']}"


def _draw(axes: Axes, studies: Mapping[str, Sequence[Record]], d: int) -> None:
    columns = [
        sorted((x for x in results if x["d"] == d), key=_row_name) for results in studies.values()
    ]
    leads = np.zeros((len(columns[0]), len(columns)))
    for row, column in np.ndindex(leads.shape):
        alphas = columns[column][row]["alphas"]
        gap = gap_of_seeds(alphas[HEAVY]["accuracy"], alphas[GAUSSIAN]["accuracy"])
        is_resolved = gap.verdict != "unresolved"
        leads[row, column] = gap.lead if is_resolved else 0
        ink = "white" if abs(gap.lead) > 0.7 * _DEEPEST_COLOUR else "black"
        style = {"color": ink, "weight": "bold"} if is_resolved else {"color": "grey"}
        axes.text(column, row, f"{gap.lead:+.1f}", style, ha="center", va="center")
    axes.imshow(leads, "RdBu", vmin=-_DEEPEST_COLOUR, vmax=_DEEPEST_COLOUR, aspect="auto")
    titles = [PROBLEMS[x].title + (" *" if x in HELD_OUT else "") for x in studies]
    axes.set_xticks(range(len(columns)), titles, rotation=25, ha="right")
    axes.set_yticks(range(len(leads)), [_row_name(x) for x in columns[0]])
    axes.set_title(f"{d} dimensions")


def leads_figure(studies: Mapping[str, Sequence[Record]]) -> Figure:
    """`studies` holds each data set's results. A lead within the seeds' noise is grey."""
    dimensions = sorted({result["d"] for results in studies.values() for result in results})
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    panels = figure.subplots(1, len(dimensions), sharey=True, squeeze=False)[0]
    for axes, d in zip(panels, dimensions, strict=True):
        _draw(axes, studies, d)
    figure.suptitle("k-NN accuracy with alpha = 1, less that with a Gaussian, in points")
    return figure
