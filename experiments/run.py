"""Recipes and their settings on any data set, compared over seeds.

    python -m experiments.run --dataset pathmnist.npz --recipe paper --quick
    python -m experiments.run --dataset fashion_mnist --recipe best my_module:my_pipeline --seeds 5
    python -m experiments.run --dataset mnist --set embedding__beta=0.01,0.1 --labels 1,10,100
    python -m experiments.run --dataset cars/ --task retrieval --recipe conv triplet proxy-anchor

A data set is a name of tensorflow-datasets, an .npz file, or a folder with a subfolder a class.
A recipe is one of `jtemb.preset`'s, another loss for the first recipe's map, or MODULE:NAME for a
pipeline or a function that makes one. A `TEmbedding` alone stands on the first recipe's features.
The size flags change "paper". Each recipe is compared with the first, on the same seeds and labels.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from experiments.harness import figures
from experiments.harness.experiment import SIZE_FLAGS, TSNE, Experiment, Flags, count
from experiments.harness.run import Run
from experiments.harness.splits import Split, stratified
from experiments.sweep import grid, recipes, summary
from experiments.sweep.grid import Axis, Variant
from experiments.sweep.jobs import Finished, Job, jobs_of, run_jobs, shard
from experiments.sweep.tasks import TASKS, Task, check_searchable
from jtemb.data import Dataset

_SEEDS_TO_COMPARE = 5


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


def _data(run: Run, task: Task, scored_on: str) -> Dataset:
    run.note_data(whole := run.load(run.args.dataset, run.args.side))
    data = task.for_test(whole)
    data = sampled(run, task.for_validation(data) if scored_on == "validation" else data)
    if not task.classifies:
        check_searchable(data)
    parts = (data.train_labels, data.test_labels)
    train, test = (f"{len(y):,} images of {len(np.unique(y)):,} classes" for y in parts)
    print(f"{data.name}: training on {train}, and scoring on a {scored_on} part of {test}")
    return data


def _with_patches_for(run: Run, data: Dataset) -> Run:
    """The paper's patches are about a third of its images' side."""
    third = max(2, min(data.train_images.shape[1:3]) // 3)
    side = run.args.patch_size or min(run.size.patch_size, third)
    return replace(run, size=replace(run.size, patch_size=side))


def _seeds(args: argparse.Namespace, n_variants: int) -> Sequence[int]:
    if args.seed is not None:
        return [args.seed]
    return range(args.seeds or (_SEEDS_TO_COMPARE if n_variants > 1 else 1))


def _check_flags(args: argparse.Namespace) -> None:
    if args.seed is not None and args.seeds:
        raise SystemExit("--seed runs that one seed, and --seeds the first N. Give one of them.")
    if args.shard and (args.tsne or args.publish):
        raise SystemExit("--tsne and --publish are for the run without --shard, which gathers all.")
    if args.neighbors and args.task == "retrieval":
        raise SystemExit("--neighbors is for a classifier, and --task retrieval has none.")
    if len(set(args.recipe)) < len(args.recipe):
        raise SystemExit("--recipe names one recipe twice.")


def _named_by(run: Run, axes: Sequence[Axis], scored_on: str) -> Run:
    """What holds for all of the run's cells goes into all of its files' names."""
    shared = {axis.name: axis.texts[0] for axis in axes if len(axis.texts) == 1}
    if run.args.task != "classification":
        shared["task"] = run.args.task
    if scored_on != "test":
        shared["score_on"] = scored_on
    return replace(run, departures=run.departures + grid.described(shared))


def _note_unused(axes: Sequence[Axis], variants: Sequence[Variant]) -> None:
    for axis in axes:
        having = {variant.recipe for variant in variants if axis.name in variant.settings}
        for recipe in dict.fromkeys(x.recipe for x in variants if x.recipe not in having):
            print(f"{recipe} has no {axis.name}, and runs without it.")


def _finished(run: Run, task: Task, data: Dataset, jobs: Sequence[Job]) -> list[Finished]:
    finished = []
    for one in run_jobs(run, task, data, jobs):
        finished.append(one)
        if len(jobs) > 1 or run.args.shard:
            score = f"{task.titles[task.main_figure]} {one.record['result'][task.main_figure]}"
            progress = f"{len(finished)}/{len(jobs)}"
            print(f"{progress} {one.job.variant.name}, seed {one.job.seed}: {score}", flush=True)
    return finished


def _record(run: Run, data: Dataset, variant: Variant, jobs: Sequence[Finished]) -> None:
    title = f"{data.name}-{variant.name.replace(':', '.')}"
    run.record(title, jobs[0].settings, [one.record for one in jobs])
    if run.args.tsne:
        figures.tsne(run, Split.of(data), np.load(jobs[0].points), variant.name, title)


def cells(run: Run) -> None:
    _check_flags(args := run.args)
    task, axes = TASKS[args.task], [*args.set, *filter(None, [args.labels])]
    steps = {x: recipes.steps_of(run, x, 0, classifies=task.classifies) for x in args.recipe}
    if not (variants := [x for x in grid.variants_of(steps, axes) if run.wants(x.name)]):
        return
    # A sweep is for choosing settings, which the test set must not see.
    is_sweep = any(len(axis.texts) > 1 for axis in args.set)
    scored_on = args.score_on or ("validation" if is_sweep else "test")
    _note_unused(axes, variants)
    data = _data(run, task, scored_on)
    run = _named_by(_with_patches_for(run, data), axes, scored_on)
    about = {"dataset": data.name, "task": args.task, "scored_on": scored_on}
    jobs = jobs_of(run, task, variants, _seeds(args, len(variants)))

    if args.shard:
        name = f"{data.name}-shard-{args.shard.number}-of-{args.shard.total}"
        if finished := _finished(run, task, data, args.shard.of(jobs)):
            summary.write_tables(run, name, axes, about, finished)
        print(
            f"This shard did {len(finished)} of {len(jobs)} fits. Leave out --shard to gather all."
        )
        return

    finished = _finished(run, task, data, jobs)
    results = {x: [one for one in finished if one.job.variant is x] for x in variants}
    for variant, own in results.items():
        _record(run, data, variant, own)
    if args.publish:
        # The docs' folder holds only the figures that a page shows.
        run = replace(run, figures=Path("output", args.preset))
    summary.compare(run, data.name, task, results)
    summary.draw_losses(run, data.name, results)
    summary.draw_scores(run, data.name, task, axes, results)
    summary.write_tables(run, data.name, axes, about, [x for own in results.values() for x in own])


def _seed(text: str) -> int:
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError("must be from 0 to 2**32 - 1")
    return int(text)


_FLAGS: Flags = SIZE_FLAGS | {
    "seeds": count(f"run seeds 0 to N - 1 (default: {_SEEDS_TO_COMPARE} to compare, and else 1)"),
    "seed": {"type": _seed, "metavar": "N", "help": "run this one seed"},
    "neighbors": count("use this k, in recipes with no classifier of their own"),
    "symmetry": {"choices": ("none", "mirror", "turns"), "help": "for the presets"},
    "side": count("resample the images to this side"),
}
_OPTIONS: Flags = TSNE | {
    "dataset": {"required": True, "metavar": "NAME", "help": "a name, file or folder"},
    "recipe": {
        "nargs": "+",
        "default": ["paper"],
        "help": f"{', '.join(recipes.NAMES)} or MODULE:NAME",
    },
    "task": {
        "choices": tuple(TASKS),
        "default": "classification",
        "help": "retrieval trains on half of the classes, and searches among the others",
    },
    "set": {
        "type": grid.setting,
        "action": "append",
        "default": [],
        "metavar": "STEP__NAME=VALUE,...",
        "help": "values of a setting, such as embedding__beta=0.01,0.1; repeat it for a grid",
    },
    "labels": {"type": grid.shares, "metavar": "PERCENT,...", "help": "shares of the labels"},
    "score_on": {
        "choices": ("validation", "test"),
        "help": "default: validation if a --set has several values, and else test",
    },
    "shard": {"type": shard, "metavar": "I/N", "help": "do part I of N, from 0, of the fits"},
}
main = Experiment("run", __doc__, cells, _FLAGS, _OPTIONS)

if __name__ == "__main__":
    main()
