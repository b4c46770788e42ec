"""One fit of `TEmbedding`, from its scaled rows to its trained weights."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np
from jax import Array

from jtemb import core
from jtemb.embedding.arguments import Arguments
from jtemb.embedding.discriminant import Discriminant
from jtemb.embedding.jobs import Earlier, MapJob, job_for
from jtemb.embedding.own_parts import sampler_on
from jtemb.embedding.plan import Plan
from jtemb.embedding.training_data import Part, TrainingData
from jtemb.run.callbacks import Hooks
from jtemb.run.checkpoints import digest, fingerprint, method_fingerprint, with_checkpoint
from jtemb.run.keys import split_key
from jtemb.run.steps import n_at_once
from jtemb.run.training import Epoch, Trained, TrainState, train

# Code is told apart by the program that it makes, and not by its name or address.
_NOT_IN_A_CHECKPOINTS_NAME = (
    *("objective", "kernel", "distance", "map", "solver", "sampler"),
    *("verbose", "random_state", "callback"),
)


@dataclass(frozen=True)
class Fit:
    """A fit that is ready to run. It has a part of the `data` for each of its maps to train.

    With `by_halves`, each map also keeps the weights that each half of its held rows picks.
    """

    key: Array
    arguments: Arguments
    plan: Plan
    data: TrainingData
    parts: list[Part]
    hooks: Hooks
    earlier: Earlier | None = None
    by_halves: bool = False
    closed_form: Discriminant | None = None


@dataclass(frozen=True)
class TrainedMap:
    part: Part
    method: core.Method
    trained: Trained
    weights_by_half: list[object]


def run_fits(fits: Sequence[Fit]) -> list[list[TrainedMap]]:
    """Each fit's maps. As many as there is room for are trained side by side.

    Once the hooks say to stop, no more are begun. A fit keeps its maps up to the first that was cut
    short, or that one if it has no other. A fit that was never begun has none.
    """
    waiting = [(fit, member) for fit in fits for member in range(len(fit.parts))]
    done: dict[int, list[TrainedMap]] = {id(fit): [] for fit in fits}
    while waiting:
        count = n_at_once(waiting[0][0].data.rows.shape)
        now, waiting = waiting[:count], waiting[count:]
        for (fit, _), trained in zip(now, _train_maps(now), strict=True):
            done[id(fit)].append(trained)
        if waiting and fits[0].hooks.stopped():
            break
    return [_whole_ones(maps) for maps in done.values()]


def _whole_ones(maps: list[TrainedMap]) -> list[TrainedMap]:
    for number, one in enumerate(maps):
        if one.trained.stop_reason == "interrupted":
            return maps[: max(1, number)]
    return maps


def _train_maps(wanted: Sequence[tuple[Fit, int]]) -> list[TrainedMap]:
    prepared = [_prepare(fit, member) for fit, member in wanted]
    results, maps = train([job.job for job, _ in prepared]), []
    for (fit, member), (job, checkpoint), trained in zip(wanted, prepared, results, strict=True):
        if checkpoint is not None and jax.process_index() == 0:
            checkpoint.unlink(missing_ok=True)
        finished, halves = job.finished(trained), job.weights_by_half()
        maps.append(TrainedMap(fit.parts[member], job.job.method, finished, halves))
    return maps


def _prepare(fit: Fit, member: int) -> tuple[MapJob, Path | None]:
    """One map's job, and the file of its checkpoints."""
    key, part, hooks = fit.key, fit.parts[member], fit.hooks
    if fit.arguments.n_members > 1:
        key = split_key(key, len(fit.parts))[member]
    if member == 0:
        hooks = _with_callback(hooks, fit.arguments)
    folder, checkpoint = fit.arguments.checkpoint_dir, None
    if folder is not None:
        checkpoint = Path(folder, f"{_checkpoint_name(key, fit, part)}.npz")
        hooks = with_checkpoint(hooks, checkpoint)
    job = job_for(
        key,
        fit.plan,
        fit.data.rows,
        part,
        earlier=fit.earlier,
        by_halves=fit.by_halves,
        hooks=hooks,
        folder=folder,
    )
    return job, checkpoint


def _with_callback(hooks: Hooks, arguments: Arguments) -> Hooks:
    def on_epoch(state: TrainState) -> None:
        hooks.on_epoch(state)
        if arguments.callback is not None:
            arguments.callback(Epoch.of(state.history[-1])._asdict())

    return replace(hooks, on_epoch=on_epoch)


def _checkpoint_name(key: Array, fit: Fit, part: Part) -> str:
    """By the settings, the seed and the data, so that no other fit resumes it."""
    plan, data, sampler = fit.plan, fit.data, core.shuffle(2, 2)
    method = core.Method(plan.map, sampler, plan.loss, plan.schedule.core_solver(sampler))
    settings = vars(fit.arguments) | dict.fromkeys(_NOT_IN_A_CHECKPOINTS_NAME)
    used = jax.tree.leaves([part.trained.rows.index, fit.earlier])
    sums = [zlib.crc32(np.ascontiguousarray(x).data) for x in used]
    code = method_fingerprint(method, data.labelled, data.rows)
    if plan.schedule.own_sampler is not None:
        own, labels = sampler_on(plan.schedule.own_sampler, part.trained), part.trained.labels
        rows = core.Batch(None, labels, np.ones(own.n_slots or len(part.trained), bool))
        code += fingerprint(own.draw, key, rows)
    return digest(repr((settings, code, sums)), key, data.labelled, data.rows)
