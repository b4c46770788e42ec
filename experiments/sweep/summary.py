"""What a run of several jobs leaves beside its records: tidy tables, curves and verdicts."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.harness.cache import write_text
from experiments.harness.cells import mean_and_deviation
from experiments.harness.run import Run
from experiments.harness.verdicts import Gap, paired_gap
from experiments.report.records import markdown
from experiments.sweep.grid import Axis, Variant
from experiments.sweep.jobs import Finished
from experiments.sweep.tasks import Task

ByVariant = Mapping[Variant, Sequence[Finished]]
"""Each variant's jobs, in the order of their seeds."""

_CURVES = ("loss", "validation_loss")
_OF_A_RUN = ("seconds", "commit", "device")
_MOST_IN_A_LEGEND = 12


def _write_csv(run: Run, name: str, frame: pd.DataFrame) -> None:
    path = run.figure(name).with_suffix(".csv")
    write_text(path, frame.to_csv(index=False, lineterminator="\n"))
    print(f"Wrote {path}")


def write_tables(
    run: Run, name: str, axes: Sequence[Axis], about: Mapping[str, str], jobs: Sequence[Finished]
) -> None:
    """One CSV with a row for each job, and one with a row for each of their epochs.

    Each row starts with what is known `about` the whole run, the recipe and its settings.
    """
    rows, epochs = [], []
    for one in jobs:
        variant, result = one.job.variant, one.record["result"]
        settings = {axis.name: variant.settings.get(axis.name) for axis in axes}
        keys = {**about, "recipe": variant.recipe, **settings, "seed": one.job.seed}
        figures = {key: value for key, value in result.items() if key not in _CURVES}
        rows.append(keys | figures | {key: one.record[key] for key in _OF_A_RUN})
        for epoch in range(len(result.get("loss", ()))):
            losses = {key: result[key][epoch] if key in result else None for key in _CURVES}
            epochs.append(keys | {"epoch": epoch + 1} | losses)
    _write_csv(run, f"{name}-runs", pd.DataFrame(rows, dtype=object))
    if epochs:
        _write_csv(run, f"{name}-epochs", pd.DataFrame(epochs))


def _figures(jobs: Sequence[Finished], key: str) -> list[float]:
    return [one.record["result"][key] for one in jobs]


def _legend(axes: Axes) -> None:
    if len(axes.get_legend_handles_labels()[0]) <= _MOST_IN_A_LEGEND:
        for text in axes.legend(fontsize=7).get_texts():
            text.set_parse_math(False)


def draw_losses(run: Run, name: str, results: ByVariant) -> None:
    """Each seed's loss by epoch. Recipes' losses are in other units, so each has its own panel."""
    trained = [x for x, jobs in results.items() if "loss" in jobs[0].record["result"]]
    if not (recipes := list(dict.fromkeys(variant.recipe for variant in trained))):
        return
    figure = Figure(figsize=(6.5, 3.2 * len(recipes)), layout="constrained")
    for recipe, (axes,) in zip(recipes, figure.subplots(len(recipes), squeeze=False), strict=True):
        for number, variant in enumerate(x for x in trained if x.recipe == recipe):
            for one in results[variant]:
                result, colour = one.record["result"], f"C{number}"
                epochs = np.arange(1, len(result["loss"]) + 1)
                label = variant.name if one is results[variant][0] else None
                axes.plot(epochs, result["loss"], ".-", color=colour, linewidth=1, label=label)
                if "validation_loss" in result:
                    axes.plot(epochs, result["validation_loss"], "--", color=colour, linewidth=1)
        axes.set(xlabel="epoch", ylabel="loss with penalty (dashed: held out)")
        axes.locator_params("x", integer=True)
        _legend(axes)
    run.draw(f"{name}-losses", figure)


def _places(axes: Axes, axis: Axis) -> dict[str, float]:
    """Numbers lie on a scale, which is logarithmic if they span a factor of ten."""
    numbers = pd.to_numeric(pd.Series(axis.texts), errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all():
        numbers = np.arange(len(axis.texts))
    elif 0 < 10 * numbers.min() <= numbers.max():
        axes.set_xscale("log")
    axes.set_xticks(numbers, axis.texts, parse_math=False)
    axes.minorticks_off()
    return dict(zip(axis.texts, numbers, strict=True))


def _draw_along(
    axes: Axes, axis: Axis, swept: Sequence[Axis], key: str, results: ByVariant
) -> None:
    places, lines = _places(axes, axis), dict[str, list[Variant]]()
    for variant in (x for x in results if axis.name in x.settings):
        others = (x.name for x in swept if x is not axis and x.name in variant.settings)
        label = ", ".join([variant.recipe, *(f"{x}={variant.settings[x]}" for x in others)])
        lines.setdefault(label, []).append(variant)
    for label, variants in lines.items():
        variants.sort(key=lambda variant: places[variant.settings[axis.name]])
        x = [places[variant.settings[axis.name]] for variant in variants]
        scores = np.array([_figures(results[variant], key) for variant in variants])
        (line,) = axes.plot(x, scores.mean(axis=1), "o-", label=label)
        axes.plot(x, scores, ".", color=line.get_color(), alpha=0.35)
    if lines:
        _legend(axes)


def draw_scores(run: Run, name: str, task: Task, grid: Sequence[Axis], results: ByVariant) -> None:
    """The score against each swept setting. Against the labels, that is the learning curve."""
    if not (swept := [axis for axis in grid if len(axis.texts) > 1]):
        return
    figure, key = Figure(figsize=(6.5, 3.4 * len(swept)), layout="constrained"), task.main_figure
    for axis, (axes,) in zip(swept, figure.subplots(len(swept), squeeze=False), strict=True):
        _draw_along(axes, axis, swept, key, results)
        axes.set(xlabel=axis.name, ylabel=f"{task.titles[key]}, %")
    figure.suptitle(f"{name}: each seed, and their mean", parse_math=False)
    run.draw(f"{name}-scores", figure)


def _baselines(results: ByVariant) -> dict[Variant, Variant]:
    """What each variant is compared with: the first that has as many labels."""
    firsts: dict[float, Variant] = {}
    return {x: firsts.setdefault(x.labelled_share, x) for x in results}


def _draw_gaps(
    run: Run, name: str, task: Task, results: ByVariant, gaps: Mapping[Variant, Gap]
) -> None:
    figure, key = (
        Figure(figsize=(8, 1.4 + 0.4 * len(results)), layout="constrained"),
        task.main_figure,
    )
    axes = figure.subplots()
    for place, (variant, baseline) in enumerate(_baselines(results).items()):
        leads = np.subtract(_figures(results[variant], key), _figures(results[baseline], key))
        axes.plot(leads, [place] * len(leads), "o", color="0.7")
        axes.plot(leads.mean(), place, "D", color="C0")
        if variant in gaps:
            axes.plot([gaps[variant].low, gaps[variant].high], [place] * 2, "|-", color="C0")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(results)), [x.name for x in results], parse_math=False, fontsize=8)
    axes.set(ylim=(len(results) - 0.5, -0.5), xlabel=f"{task.titles[key]}: points over the first")
    figure.suptitle(f"{name}: each seed, and the mean with its 95% interval", parse_math=False)
    run.draw(f"{name}-comparison", figure)


def compare(run: Run, name: str, task: Task, results: ByVariant) -> None:
    """Print, write and draw each variant's figures, and its gap to the first."""
    by_item = {x: np.array([one.by_item for one in jobs]) for x, jobs in results.items()}
    gaps = {
        variant: paired_gap(by_item[variant], by_item[baseline])
        for variant, baseline in _baselines(results).items()
        if variant is not baseline
    }
    rows = []
    for variant, jobs in results.items():
        row = [variant.name, *(mean_and_deviation(_figures(jobs, key)) for key in task.titles)]
        row.append(f"{np.median(_figures(jobs, 'fit_seconds')):.1f}")
        if gap := gaps.get(variant):
            row += [f"{gap.lead:+.2f}", gap.interval(), gap.verdict]
        rows.append(row)
    header = ["Recipe", *(f"{title}, %" for title in task.titles.values()), "Fit, s"]
    if gaps:
        header += ["Gap", "95% interval", "Verdict"]
        _draw_gaps(run, name, task, results, gaps)
    print(table := markdown(header, rows))
    write_text(run.figure(f"{name}-comparison").with_suffix(".md"), table)
