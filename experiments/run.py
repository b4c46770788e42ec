"""Recipes on any data set, compared over seeds.

    python -m experiments.run --dataset pathmnist.npz --recipe paper --quick
    python -m experiments.run --dataset fashion_mnist --recipe best my_module:my_pipeline --seeds 5

A data set is a name of tensorflow-datasets, an .npz file, or a folder with a subfolder a class.
A recipe is one of `jtemb.preset`'s, or MODULE:NAME for a pipeline or a function that makes one.
A `TEmbedding` alone stands on the first recipe's features. The size flags change "paper".
Each recipe is compared with the first, on the same seeds and labels.
"""

import difflib
import hashlib
import pkgutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jtemb
from experiments.harness import figures, presets
from experiments.harness.cache import write_text
from experiments.harness.cells import cell, fit_and_vote, mean_and_deviation, paired_interval
from experiments.harness.experiment import SIZE_FLAGS, Experiment, count
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split, stratified
from experiments.report.records import markdown
from jtemb.data import Dataset

_SEEDS_TO_COMPARE = 5
_CACHED = jtemb.PatchFeatures | jtemb.LayeredFeatures | jtemb.PretrainedFeatures


def own_recipe(name: str) -> tuple[BaseEstimator, str]:
    """The estimator, and a digest of its module, so that a change there is run again."""
    if ":" not in name:
        (nearest,) = difflib.get_close_matches(name, presets.NAMES, 1, 0)
        raise SystemExit(f"--recipe {name} is no preset, nor MODULE:NAME. Did you mean {nearest}?")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SystemExit(f"Cannot load --recipe {name}: {error}") from error
    model = found() if callable(found) else found
    if not isinstance(model, BaseEstimator):
        raise SystemExit(f"--recipe {name} is a {type(model).__name__}, and not a pipeline.")
    source = Path(sys.modules[name.partition(":")[0]].__file__ or "").read_bytes()
    return clone(model), hashlib.sha256(source).hexdigest()[:16]


def steps_of(run: Run, name: str, seed: int) -> tuple[Any, Any, Any]:
    """The features, which are cached, what is fitted on them, and the classifier."""
    if name in presets.NAMES:
        model = presets.sized_preset(run, name, run.args.symmetry or "none", seed)
        return model["features"], model["embedding"], "auto"
    model = own_recipe(name)[0]
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    vote = steps.pop() if is_classifier(steps[-1]) else "auto"
    if isinstance(model, jtemb.TEmbedding) and name != run.args.recipe[0]:
        return steps_of(run, run.args.recipe[0], seed)[0], model, vote
    features = steps.pop(0) if steps and isinstance(steps[0], _CACHED | str) else "passthrough"
    if getattr(features, "random_state", 0) is None:
        features.set_params(random_state=seed)  # type: ignore[union-attr]
    return (
        features,
        steps[0] if len(steps) == 1 else make_pipeline(*steps or [FunctionTransformer()]),
        vote,
    )


def sampled(run: Run, data: Dataset) -> Dataset:
    """The run's numbers of images, drawn by class: a user's may well be sorted by it."""

    def rows(labels: np.ndarray, most: int | None) -> np.ndarray | slice:
        return stratified(labels, most / len(labels), 0) if most else slice(None)

    train = rows(data.train_labels, run.size.train_images)
    test = rows(data.test_labels, run.size.test_images)
    return replace(
        data,
        train_images=data.train_images[train],
        train_labels=data.train_labels[train],
        test_images=data.test_images[test],
        test_labels=data.test_labels[test],
    )


def _split(run: Run, data: Dataset, name: str, seed: int) -> Split:
    features, model, _ = steps_of(run, name, seed)
    split = presets.preset_features(run, data, {"features": features})
    if isinstance(model, jtemb.TEmbedding) and split.x.ndim > 2 and not model.map:
        split = split.pixels()
    if name not in presets.NAMES:
        split = split.noting(module=own_recipe(name)[1])
    return split.subset(stratified(split.y, (run.args.labels or 100) / 100, seed))


def compare(run: Run, runs: dict[str, list[Record]], data: Dataset) -> None:
    scores = {name: [one["result"]["accuracy"] for one in own] for name, own in runs.items()}
    first, rows = next(iter(runs)), []
    axes = Figure(figsize=(7, 1.4 + 0.5 * len(runs)), layout="constrained").subplots()
    for place, (name, own) in enumerate(scores.items()):
        lead, reach = paired_interval(own, scores[first], len(data.test_labels))
        verdict = "unresolved" if abs(lead) <= reach else "better" if lead > 0 else "worse"
        gap = [f"{lead:+.2f}", f"{lead - reach:+.2f} to {lead + reach:+.2f}", verdict]
        seconds = np.median([one["result"]["fit_seconds"] for one in runs[name]])
        rows.append([name, mean_and_deviation(own), f"{seconds:.1f}", *gap * (name != first)])
        axes.plot(np.subtract(own, scores[first]), [place] * len(own), "o", color="0.7")
        axes.errorbar(lead, place, xerr=reach * (name != first), fmt="D", capsize=4, color="C0")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(runs)), runs, parse_math=False)
    axes.set(ylim=(len(runs) - 0.5, -0.5), xlabel="points of accuracy over the first recipe")
    axes.set_title(f"{data.name}: each seed, and the mean with its 95% interval", parse_math=False)
    run.draw(f"{data.name}-comparison", axes.figure)  # type: ignore[arg-type]
    header = ["Recipe", "Accuracy, %", "Fit, s", "Gap", "95% interval", "Verdict"]
    print(table := markdown(header, rows))
    write_text(run.figure(f"{data.name}-comparison").with_suffix(".md"), table)


def cells(run: Run) -> None:
    args, runs = run.args, {}
    if args.labels is not None and not 0 < args.labels <= 100:
        raise SystemExit("--labels must be above 0, and at most 100.")
    for name in args.recipe:
        steps_of(run, name, 0)
    if not (names := list(filter(run.wants, args.recipe))):
        return
    run.note_data(whole := run.load(args.dataset, args.side))
    data, seeds = sampled(run, whole), range(args.seeds or (_SEEDS_TO_COMPARE if names[1:] else 1))
    # The paper's patches are about a third of its images' side.
    patch = args.patch_size or min(
        run.size.patch_size, max(2, min(data.train_images.shape[1:3]) // 3)
    )
    run = replace(run, size=replace(run.size, patch_size=patch))
    for name in names:
        splits, (_, model, vote) = (
            [_split(run, data, name, x) for x in seeds],
            steps_of(run, name, 0),
        )
        title, trial = f"{whole.name}-{name.replace(':', '.')}", partial(fit_and_vote, k=vote)
        runs[name], points = cell(run, title, model, splits, trial)
        figures.tsne(run, splits[0], points, name, title)
    if len(runs) > 1:
        compare(run, runs, data)


_FLAGS: Any = SIZE_FLAGS | {
    "labels": {"type": float, "metavar": "PERCENT", "help": "a share of the labels"},
    "symmetry": {"choices": ("none", "mirror", "turns"), "help": "for the presets"},
    "side": count("resample the images to this side"),
}
_OPTIONS: Any = {
    "dataset": {"required": True, "metavar": "NAME", "help": "a name, file or folder"},
    "recipe": {
        "nargs": "+",
        "default": ["paper"],
        "help": f"{', '.join(presets.NAMES)} or MODULE:NAME",
    },
}
main = Experiment("run", __doc__, cells, _FLAGS, _OPTIONS)

if __name__ == "__main__":
    main()
