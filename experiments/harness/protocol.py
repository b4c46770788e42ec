"""The protocol of the 2012 paper's section 3: choose on a validation part, refit, and test."""

from dataclasses import asdict, replace

import jax
import numpy as np

from experiments.harness.cache import Settings
from experiments.harness.features import Features
from experiments.harness.identity import objective_name
from experiments.harness.run import Record, Run
from jtemb.classify import knn_accuracies
from jtemb.core.hardware import on_cpu
from jtemb.core.loss import PairLoss
from jtemb.core.maps.linear import PAPER_START_SCALE
from jtemb.objectives import OBJECTIVES
from jtemb.run.batches import Labeled, hold_out
from jtemb.run.callbacks import Hooks
from jtemb.run.deep import DeepSettings
from jtemb.run.linear import LinearSettings, fit_linear, pooled
from jtemb.run.neighbors import best_k, fillable_ks
from jtemb.run.schedules import Schedule
from jtemb.run.splits import held_out_mask
from jtemb.run.svm import svm_path
from jtemb.run.training import Epoch, Trained
from jtemb.run.variables import project

SVM_PENALTIES = (1.0, 0.5, 0.3, 0.2, 0.1, 0.03, 0.01)
_PAPER_SCHEDULE_ROWS_ON_CPU = 1000


def stratified(labels: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Sorted row numbers of a stratified `share` (two a class at least), and of the rest."""
    rest = held_out_mask(np.random.default_rng(seed), labels, 1 - share, keep=2)
    return np.flatnonzero(~rest), np.flatnonzero(rest)


def split_validation(data: Labeled, seed: int) -> tuple[Labeled, Labeled]:
    """Four fifths to train on, and a stratified fifth to validate on."""
    return hold_out(np.random.default_rng(seed), data, 0.2)


def paper_settings(run: Run, objective: str) -> LinearSettings:
    size = run.size
    return LinearSettings(
        n_components=size.dimensions,
        beta=0.01,
        loss=PairLoss(OBJECTIVES[objective]),
        schedule=Schedule("lbfgs", size.batch_size, size.iterations, size.epochs),
        start_scale=PAPER_START_SCALE,
    )


def scheduled_settings(
    run: Run,
    objective: str,
    shape: tuple[int, int],
    schedule: str | None = None,
    early_stopping: bool = False,
) -> LinearSettings:
    """The paper's settings, on the given schedule or else the one that `--schedule` asks for."""
    schedule = schedule or run.args.schedule or "auto"
    slow = on_cpu() and shape[0] > _PAPER_SCHEDULE_ROWS_ON_CPU
    settings = paper_settings(run, objective)
    if schedule == "pooled" or (schedule == "auto" and slow):
        return pooled(settings, shape, run.size.pooled_epochs, early_stopping=early_stopping)
    return settings


def describe(settings: LinearSettings | DeepSettings) -> Settings:
    loss = {**vars(settings.loss), "objective": objective_name(settings.loss)}
    return {**asdict(replace(settings, loss=PairLoss())), "loss": loss}


def fit(
    run: Run,
    identity: Settings,
    data: Labeled,
    settings: LinearSettings,
    seed: int,
    validation: Labeled | None = None,
) -> tuple[Trained, float]:
    """A cached, resumable fit and its seconds. `identity` must decide the rows."""
    key = {**identity, "fit": describe(settings), "seed": seed, "early": validation is not None}

    def compute(hooks: Hooks) -> Trained:
        return fit_linear(jax.random.key(seed), data, settings, validation=validation, hooks=hooks)

    return run.trained("fits", key, compute)


def accuracies(
    weights: np.ndarray, stored: Labeled, queries: Labeled, ks: list[int]
) -> dict[int, float]:
    embedded, known = project(queries.rows, weights), project(stored.rows, weights)
    return knn_accuracies(embedded, queries.labels, known, stored.labels, ks)


def refit(
    run: Run, identity: Settings, data: Labeled, settings: LinearSettings, seed: int, epochs: int
) -> tuple[Trained, float]:
    final = replace(settings, schedule=replace(settings.schedule, max_epochs=epochs))
    return fit(run, {**identity, "part": "all"}, data, final, seed)


def embedding_run(
    run: Run,
    features: Features,
    rows: np.ndarray,
    settings: LinearSettings,
    seed: int,
    *,
    early_stopping: bool,
) -> tuple[Record, np.ndarray]:
    """Run the protocol with the labels of `rows`. Returns its record and the final W."""
    data = Labeled(features.train, features.data.train_labels).subset(rows)
    identity = features.identity(rows)

    def compute() -> Record:
        k, epochs = run.size.neighbors, settings.schedule.max_epochs
        chosen: Record = {}
        if k is None or early_stopping:
            train, held = split_validation(data, seed)
            first, _ = fit(
                run,
                {**identity, "part": "train"},
                train,
                settings,
                seed,
                held if early_stopping else None,
            )
            scores = accuracies(first.weights, train, held, [k] if k else fillable_ks(train.labels))
            k, epochs = best_k(scores), int(first.best_epoch)
            chosen = {"validation_accuracy": round(100 * scores[k], 2)}
            if early_stopping:
                chosen["validation_loss"] = _column(first.history, "validation_loss")
        final, _ = refit(run, identity, data, settings, seed, epochs)
        test = Labeled(features.test, features.data.test_labels)
        return {
            "seed": seed,
            "k": k,
            "epochs": epochs,
            **chosen,
            "accuracy": round(100 * accuracies(final.weights, data, test, [k])[k], 2),
            "alpha": round(float(final.alpha), 2),
            "loss": _column(final.history, "loss"),
            "evaluations": sum(_column(final.history, "n_evaluations")),
            "refused": sum(_column(final.history, "n_refused")),
        }

    choices = {"seed": seed, "early_stopping": early_stopping, "k": run.size.neighbors}
    record = run.measured({**identity, "fit": describe(settings), **choices}, compute)
    final, _ = refit(run, identity, data, settings, seed, record["result"]["epochs"])
    return record, final.weights


def _column(history: list[Epoch], name: str) -> list[float]:
    return [round(getattr(epoch, name), 4) for epoch in history]


def svm_run(run: Run, features: Features, rows: np.ndarray, seed: int) -> Record:
    """The L2-SVM, with its penalty chosen on the same validation part as the embeddings'."""
    data = Labeled(features.train, features.data.train_labels).subset(rows)

    def compute() -> Record:
        train, held = split_validation(data, seed)
        scores: list[float] = []
        for svm in svm_path(train, SVM_PENALTIES, progress=run.progress):
            scores.append(float(np.mean(svm.predict(held.rows) == held.labels)))
            # Weaker penalties take the longest to solve, so the path ends once it is past its peak.
            if len(scores) > 2 and max(scores[-2:]) < max(scores):
                break
        penalty = SVM_PENALTIES[int(np.argmax(scores))]
        svm = next(svm_path(data, [penalty]))
        accuracy = np.mean(svm.predict(features.test) == features.data.test_labels)
        return {
            "seed": seed,
            "penalty": penalty,
            "validation_accuracy": [round(100 * score, 2) for score in scores],
            "gradient": round(svm.gradient, 5),
            "accuracy": round(100 * float(accuracy), 2),
        }

    return run.measured({**features.identity(rows), "svm": SVM_PENALTIES, "seed": seed}, compute)
