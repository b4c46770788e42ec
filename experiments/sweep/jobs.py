"""A job is one variant with one seed. Jobs that differ only in leaves are fitted together."""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from experiments.harness.cache import Settings, write_array
from experiments.harness.cells import fit_settings, fitted, seeded, split_settings, training_facts
from experiments.harness.features import dictionary_images, featured
from experiments.harness.identity import describe
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split, stratified
from experiments.sweep.grid import Variant
from experiments.sweep.recipes import Parts, digest_of_modules, parts_of, steps_of
from experiments.sweep.tasks import Task
from jtemb import TEmbedding
from jtemb.data import Dataset
from jtemb.embedding import differ_in_leaves, sweep


class Job(NamedTuple):
    variant: Variant
    seed: int
    parts: Parts


@dataclass(frozen=True, eq=False)
class Finished:
    """`record` is the job's run. `by_item` has each test item's score, and `points` is a file."""

    job: Job
    settings: Settings
    record: Record
    by_item: np.ndarray
    points: Path


class Shard(NamedTuple):
    number: int
    total: int

    def of(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """One stretch, since neighbouring jobs share their features and their program."""
        first, end = (n * len(jobs) // self.total for n in (self.number, self.number + 1))
        return jobs[first:end]


def shard(text: str) -> Shard:
    """For argparse: I/N."""
    number, _, total = text.partition("/")
    if not (number.isdecimal() and total.isdecimal() and int(number) < int(total)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N, with I from 0 to N - 1")
    return Shard(int(number), int(total))


def jobs_of(run: Run, task: Task, variants: Sequence[Variant], seeds: Sequence[int]) -> list[Job]:
    jobs = []
    for seed in seeds:
        recipes = dict.fromkeys(variant.recipe for variant in variants)
        steps = {name: steps_of(run, name, seed, classifies=task.classifies) for name in recipes}
        jobs += [Job(one, seed, parts_of(one.applied(steps[one.recipe]))) for one in variants]
    return jobs


def _share_a_program(one: Job, other: Job) -> bool:
    def besides_the_embedding(job: Job) -> object:
        own = f"{next(iter(job.parts.fitted))}__"
        others = {k: x for k, x in job.variant.settings.items() if not k.startswith(own)}
        return job.variant.recipe, job.seed, others

    own, theirs = one.parts.first, other.parts.first
    if not (isinstance(own, TEmbedding) and isinstance(theirs, TEmbedding)):
        return False
    is_alike = besides_the_embedding(one) == besides_the_embedding(other)
    return is_alike and differ_in_leaves(own, theirs)


def grouped(jobs: Sequence[Job]) -> list[list[Job]]:
    groups: list[list[Job]] = []
    for job in jobs:
        if group := next((x for x in groups if _share_a_program(x[0], job)), None):
            group.append(job)
        else:
            groups.append([job])
    return groups


def _imports(run: Run, job: Job) -> list[str]:
    """The MODULE:NAMEs behind a job. A recipe may take its features or its map from the first."""
    first = [name for name in run.args.recipe[:1] if ":" in name]
    return sorted({*job.variant.imports, *first})


def _split(run: Run, data: Dataset, job: Job) -> Split:
    features, first, split = job.parts.features, job.parts.first, Split.of(data)
    if features is not None:
        # Two functions may have one name, and then only what they were imported as differs.
        if any(map(callable, features.get_params().values())):
            split = split.noting(imports=_imports(run, job))
        split = featured(run, split, features, dictionary_images(data))
    elif first is None or (isinstance(first, TEmbedding) and not first.map):
        split = split.pixels()
    return split.subset(stratified(split.y, job.variant.labelled_share, job.seed))


def _changes(models: Sequence[BaseEstimator]) -> list[dict[str, object]]:
    """Each model's values of the arguments that they do not all share."""
    first, *others = arguments = [model.get_params(deep=False) for model in models]
    swept = [name for name in first if any(x[name] is not first[name] for x in others)]
    return [{name: own[name] for name in swept} for own in arguments]


def fit_together(run: Run, jobs: Sequence[Job], split: Split) -> list[BaseEstimator]:
    """Each job's fitted model. They must be of one of the `grouped` groups."""
    (x, y), (_, seed, parts) = split.train(), jobs[0]
    if len(jobs) == 1:
        return [fitted(run, parts.model, x, y, seed)]
    changes = _changes([job.parts.first for job in jobs])
    embeddings = sweep(seeded(run, parts.first, x, seed), changes, x, y)
    (name, _), *later = parts.fitted.items()
    if not later:
        return list(embeddings)
    return [
        Pipeline([(name, one), *fitted(run, Pipeline(later), one.transform(x), y, seed).steps])
        for one in embeddings
    ]


def _settings(run: Run, task: Task, job: Job, split: Split) -> Settings:
    settings = {**fit_settings(job.parts.model, split.x), "trial": describe(task.score)}
    if job.parts.classifier is not None:
        settings["classifier"] = describe(job.parts.classifier)
    if imports := _imports(run, job):
        settings |= {"imports": imports, "modules": digest_of_modules(imports)}
    return settings


def _finish(run: Run, task: Task, split: Split, jobs: Sequence[Job]) -> Iterator[Finished]:
    settings = [_settings(run, task, job, split) for job in jobs]
    keys = [{**split.settings, **own, "seed": jobs[0].seed} for own in settings]

    def compute(places: list[int]) -> list[Record]:
        started = time.perf_counter()
        models, results = fit_together(run, [jobs[place] for place in places], split), []
        seconds = round((time.perf_counter() - started) / len(places), 1)
        for place, model in zip(places, models, strict=True):
            scored = task.score(model, jobs[place].parts.classifier, split)
            write_array(run.cache.path("points", keys[place], ".npy"), scored.points)
            write_array(run.cache.path("items", keys[place], ".npy"), scored.by_item)
            facts = {"seed": jobs[place].seed, "fit_seconds": seconds, **training_facts(model)}
            results.append({**scored.figures, **facts})
        return results

    records = run.measured_together(keys, compute)
    for job, own, key, record in zip(jobs, settings, keys, records, strict=True):
        by_item = np.load(run.cache.path("items", key, ".npy"))
        described = {**own, **split_settings(split)}
        yield Finished(job, described, record, by_item, run.cache.path("points", key, ".npy"))


def run_jobs(run: Run, task: Task, data: Dataset, jobs: Sequence[Job]) -> Iterator[Finished]:
    """Each job as it finishes. Those that the cache holds are not fitted again."""
    for group in grouped(jobs):
        yield from _finish(run, task, _split(run, data, group[0]), group)
