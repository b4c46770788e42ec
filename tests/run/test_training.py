import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from jtemb import TEmbedding, core, embedding
from jtemb.classify.choosing import Chosen
from jtemb.classify.cross_fit import cross_fit
from jtemb.core.batches import Shuffle
from jtemb.core.directions import fit_preconditioner
from jtemb.data.splits import held_out_mask
from jtemb.embedding.jobs import job_for
from jtemb.embedding.plan import Facts, Plan
from jtemb.embedding.recipes import recipe_of
from jtemb.embedding.training_data import Part
from jtemb.embedding.variables import Span
from jtemb.objectives import cmm, mcml
from jtemb.run import steps, training
from jtemb.run.batches import Feed, Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.checkpoints import with_checkpoint
from jtemb.run.rows import Rows, column_moments
from jtemb.run.schedules import Schedule
from tests import plain
from tests.counting import compilations

KEY = jax.random.key(0)
THREE_BATCHES = Plan(
    core.linear(2), schedule=Schedule(batch_size=128, max_epochs=4), is_matrix=True
)


def fit_linear(key, data, plan, validation=None, **watched):
    prepared = job_for(key, plan, data.rows, Part(data, validation), **watched)
    return prepared.finished(*training.train([prepared.job]))


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    y = np.sort(np.arange(301) % 3)
    x = rng.normal(size=(301, 6)) + 2 * np.eye(6)[y]
    return Labeled(Rows.of(x, x.mean(axis=0)), y)


def test_an_epoch_visits_each_row_once_in_batches_of_one_shape():
    numbered = Labeled(Rows.of(np.arange(301.0)[:, None]), np.arange(301))
    feed = Feed(Schedule(batch_size=100, group_size=30).sampler(numbered), numbered)
    key = jax.random.key_data(KEY)
    first, second = ([batch for _, batch in feed.minibatches(key, epoch)] for epoch in (0, 1))
    assert len({batch.x.shape for batch in first + second}) == 1
    seen = np.concatenate([np.asarray(batch.y)[np.asarray(batch.mask)] for batch in first])
    assert sorted(seen) == list(range(301))
    for batch in first:
        np.testing.assert_array_equal(np.asarray(batch.x)[:, 0], batch.y)
        assert sorted(np.ravel(batch.groups).tolist()) == list(range(batch.groups.size))
        assert len(batch.x) <= batch.groups.size and batch.mask.sum() in (75, 76)
    assert not np.array_equal(first[0].y, second[0].y)


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_any_chunks_and_streamed_rows_give_one_result(data, solver, monkeypatch):
    settings = replace(THREE_BATCHES, schedule=replace(THREE_BATCHES.schedule, solver=solver))

    def fit(seconds):
        monkeypatch.setattr(training, "_CHUNK_SECONDS", seconds)
        steps = []
        return fit_linear(KEY, data, settings, hooks=Hooks(lambda _, n, __: steps.append(n))), steps

    (long, few), (short, many) = fit(1e6), fit(0)
    monkeypatch.setattr("jtemb.run.batches.LARGE_BYTES", 0)
    streamed, each = fit(1e6)
    assert few == [0, 1, 3, 6, 9, 12] and many == each == list(range(13))
    np.testing.assert_array_equal(long.weights, short.weights)
    np.testing.assert_array_equal(long.history, short.history)
    np.testing.assert_allclose(long.weights, streamed.weights, atol=2e-3)


def test_an_epoch_is_drawn_once_however_it_is_cut(data, monkeypatch):
    draws, draw = [], Shuffle.draw

    def counted(*arguments):
        jax.debug.callback(lambda: draws.append(1))
        return draw(*arguments)

    monkeypatch.setattr(Shuffle, "draw", counted)
    monkeypatch.setattr(training, "_CHUNK_SECONDS", 0)
    # No other test has minibatches of this size, so these programs are traced here.
    settings = replace(THREE_BATCHES, schedule=replace(THREE_BATCHES.schedule, batch_size=23))
    end = fit_linear(KEY, data, settings)
    jax.effects_barrier()
    assert len(draws) == len(end.history) == 4


def test_sorted_rows_train_as_well_as_shuffled_with_one_compilation(data):
    ends = [fit_linear(KEY, data, THREE_BATCHES)]
    shuffled = data.subset(np.random.default_rng(0).permutation(301))
    with compilations() as compiled:
        ends.append(fit_linear(KEY, shuffled, THREE_BATCHES))
    assert not compiled
    x = data.rows.read()
    losses = [plain.objective("mcml", x @ e.weights.T, data.labels, e.alpha, "joint") for e in ends]
    assert losses[0] == pytest.approx(losses[1], abs=0.05) and losses[0] < 0.8 * np.log(3)
    assert ends[0].stop_reason == "max_epochs" and len(ends[0].history) == 4


@pytest.mark.parametrize(
    ("objective", "shape", "expected"),
    [(cmm, (50, 160), False), (cmm, (500, 160), True), (mcml, (50, 160), True)],
)
def test_pooled_cmm_is_not_preconditioned_where_it_could_memorise(objective, shape, expected):
    data = Labeled(Rows.of(np.zeros(shape)), np.arange(shape[0]) % 2)
    recipe = recipe_of(TEmbedding(objective=objective, schedule="pooled"))
    assert recipe.plan(Facts(data.rows, data, len(data))).precondition is expected


def test_minibatches_with_no_equal_labels_do_not_stop_training(data):
    labels = np.arange(301)
    labels[1] = 0
    end = fit_linear(KEY, Labeled(data.rows, labels), THREE_BATCHES)
    assert np.isfinite(end.weights).all() and len(end.history) == 4


def test_early_stopping_returns_the_best_epoch(data, rng):
    noise = Labeled(data.rows, rng.permutation(data.labels))
    settings = replace(THREE_BATCHES, schedule=Schedule(batch_size=128, patience=3))
    end = fit_linear(KEY, data, settings, validation=noise)
    assert end.stop_reason == "no_improvement" and len(end.history) == end.best_epoch + 3
    best = min(epoch.validation_loss for epoch in end.history)
    z = data.rows.read() @ end.weights.T
    assert plain.objective("mcml", z, noise.labels, end.alpha, "joint") == pytest.approx(best, 1e-3)


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_a_killed_fit_resumes_to_the_same_result(data, tmp_path, solver):
    settings = replace(THREE_BATCHES, schedule=replace(THREE_BATCHES.schedule, solver=solver))

    def die(stage, done, total):
        if done > 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_linear(KEY, data, settings, hooks=with_checkpoint(Hooks(die), tmp_path / "state"))
    reported = []
    hooks = with_checkpoint(Hooks(lambda _, done, __: reported.append(done)), tmp_path / "state")
    resumed, whole = fit_linear(KEY, data, settings, hooks=hooks), fit_linear(KEY, data, settings)
    assert reported[0] == 6
    np.testing.assert_array_equal(resumed.weights, whole.weights)
    np.testing.assert_array_equal(resumed.history, whole.history)
    (tmp_path / "state").write_bytes((tmp_path / "state").read_bytes()[:-99])
    np.testing.assert_array_equal(
        fit_linear(KEY, data, settings, hooks=hooks).weights, whole.weights
    )


def test_a_damaged_compiled_program_is_dropped_once(tmp_path):
    program = """
import sys, warnings, jax
from pathlib import Path
from jtemb.run.files import drops_damaged_programs
warnings.showwarning = drops_damaged_programs(warnings.showwarning, Path(sys.argv[1]))
jax.jit(jax.numpy.sin)(1.0)
"""
    run = partial(subprocess.run, [sys.executable, "-c", program, tmp_path], capture_output=True)
    cached = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    run(env=cached, check=True)
    (entry,) = tmp_path.glob("*sin*-cache")
    entry.write_bytes(b"damaged")
    assert run(env=cached, check=True).stderr == b"" and entry.read_bytes() != b"damaged"


def test_the_entry_point_for_plain_arrays(blobs):
    x, y = blobs
    end = embedding.fit(KEY, (x - x.mean(axis=0)) / x.std(axis=0), y, 2)
    assert abs(end.weights[:, :2]).max() > 5 * abs(end.weights[:, 2:]).max()


def test_a_request_to_stop_is_heard_after_one_minibatch(data):
    end = fit_linear(KEY, data, THREE_BATCHES, hooks=Hooks(should_stop=lambda: True))
    assert end.stop_reason == "interrupted" and len(end.history) == 1


def test_span_coordinates_keep_outputs_and_norms(rng):
    x = rng.normal(size=(20, 300))
    x[1] = x[0]
    span = Span(Rows.of(x, x.mean(axis=0)))
    coordinates = span.rows.read()
    weights = rng.normal(size=(3, 20)) @ coordinates
    lifted = span.lift(weights)
    np.testing.assert_allclose((x - x.mean(0)) @ lifted.T, coordinates @ weights.T, atol=1e-2)
    assert np.linalg.norm(lifted) == pytest.approx(np.linalg.norm(weights), rel=1e-4)


def test_the_preconditioner_evens_out_strong_directions(rng):
    x = rng.normal(size=(500, 6)) * [30, 20, 10, 5, 5, 5] @ np.linalg.qr(rng.normal(size=(6, 6)))[0]
    evened = fit_preconditioner(KEY, x).apply(x)
    assert np.linalg.cond(x) > 5 and np.linalg.cond(evened) < 1.6


def test_moments_survive_an_offset_and_sixteen_bits(rng):
    x = rng.normal(size=(1000, 3))
    for values in (x + 1e8, (100 * x).astype(np.float16)):
        mean, variance = column_moments(Rows.of(values))
        np.testing.assert_allclose(mean, values.astype(float).mean(axis=0))
        np.testing.assert_allclose(variance, values.astype(float).var(axis=0), rtol=1e-6)


def test_the_held_out_part_is_stratified_and_spares_singletons():
    labels = np.repeat(np.arange(5), [50, 25, 5, 1, 1])
    for seed in range(20):
        held = held_out_mask(np.random.default_rng(seed), labels, 0.2)
        assert np.bincount(labels, held).tolist() == [10, 5, 1, 0, 0]
        rest = held_out_mask(np.random.default_rng(seed), labels, 0.92, keep=2)
        assert np.bincount(labels, ~rest).tolist() == [4, 2, 2, 1, 1]


def test_fits_of_one_shape_are_vmapped_to_the_same_ends(blobs, monkeypatch, as_accelerator):
    (x, y), together, take = blobs, [], steps.take_side_by_side
    monkeypatch.setattr(steps, "take_side_by_side", lambda a: together.append(len(a)) or take(a))
    model, folds = TEmbedding(2, solver="adam", max_epochs=4, random_state=0), np.arange(120) % 5
    found = cross_fit(model, Chosen(x), y, folds, [0, 1, 2])
    assert together == [3] * 4
    for fold in found:
        alone = model.fit(x[fold.train], y[fold.train]).components_
        np.testing.assert_allclose(fold.map.components_, alone, atol=1e-6)


def test_fits_that_end_at_different_epochs_run_side_by_side(data, as_accelerator):
    plans = [replace(THREE_BATCHES, schedule=Schedule("adam", 128, max_epochs=n)) for n in (2, 3)]
    jobs = [job_for(KEY, plan, data.rows, Part(data)).job for plan in plans]
    for job, end in zip(jobs, training.train(jobs), strict=True):
        assert len(end.history) == job.schedule.max_epochs
        np.testing.assert_allclose(end.weights, training.train([job])[0].weights, atol=1e-6)
