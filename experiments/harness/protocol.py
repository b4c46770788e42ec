"""The protocol of the 2012 paper's section 3: choose on a validation part, refit, and test."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold

from experiments.harness.cells import fit_and_vote, fitted, percent, training_facts
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split, stratified
from jtemb import TEmbedding, classify

KS = (1, 3, 5, 10, 15, 20, 25)
SVM_PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
_PAPER_SCHEDULE_ROWS = 1000


def paper_embedding(run: Run, objective: str, schedule: str = "paper") -> TEmbedding:
    """The embedding of the "paper" preset, at the run's size."""
    size = run.size
    model = TEmbedding(size.dimensions, objective=objective, standardize=False, schedule=schedule)
    if schedule == "pooled":
        return model.set_params(max_epochs=size.pooled_epochs)
    return model.set_params(
        max_epochs=size.epochs, batch_size=size.batch_size, n_iterations=size.iterations
    )


def schedule_for(run: Run, n_rows: int, early_stopping: bool) -> str:
    """The one that `--schedule` asks for. A pooled epoch is too long a step to stop early at."""
    if (getattr(run.args, "schedule", None) or "auto") != "auto":
        return str(run.args.schedule)
    slow = n_rows > _PAPER_SCHEDULE_ROWS
    return "pooled" if slow and not early_stopping else "paper"


def _held_out(labels: np.ndarray, seed: int) -> np.ndarray:
    return ~np.isin(np.arange(len(labels)), stratified(labels, 0.8, seed, least=1))


def choose_and_refit(
    run: Run, model: Any, split: Split, seed: int, *, early_stopping: bool, k: int | None
) -> tuple[Record, np.ndarray]:
    """Choose k, unless it is given, and with `early_stopping` the number of epochs."""
    chosen: Record = {}
    if k is None or early_stopping:
        x, y = split.train()
        held = _held_out(y, seed)
        if early_stopping:
            by_objective = clone(model).set_params(stop_on="objective")
            first = fitted(run, by_objective, x, y, seed, validation=held)
            model = clone(model).set_params(max_epochs=first.best_epoch_)
            chosen["validation_loss"] = training_facts(first)["validation_loss"]
        else:
            first = fitted(run, model, x[~held], y[~held], seed)
        points, smallest = first.transform(x), np.bincount(y[~held]).min()
        ks = [k] if k else [one for one in KS if one <= max(1, smallest)]
        scores = classify.knn_accuracies(points[held], y[held], points[~held], y[~held], ks)
        k = max(scores, key=lambda one: (scores[one], one))
        chosen["validation_accuracy"] = percent(scores[k])
    result, points = fit_and_vote(run, model, split, seed, k)
    return {**result, **chosen}, points


def _svm_scores(x: np.ndarray, y: np.ndarray, held: np.ndarray) -> list[tuple[float, float]]:
    """The held-out rows' accuracy and mean squared hinge, for each penalty up to past the peak."""
    scores: list[tuple[float, float]] = []
    unseen, signs = x[held], np.where(y[held, None] == np.arange(y.max() + 1), 1, -1)
    for svm in classify.svm_path(x[~held], y[~held], SVM_PENALTIES):
        values = unseen @ svm.weights.T + svm.bias
        hinges = (np.maximum(1 - signs * values, 0) ** 2).sum(axis=1)
        scores.append((float(np.mean(values.argmax(axis=1) == y[held])), float(hinges.mean())))
        # Weaker penalties take the longest to solve.
        if len(scores) > 2 and max(a for a, _ in scores[-2:]) < max(scores)[0]:
            break
    return scores


def svm_cell(run: Run, name: str, splits: list[Split], n_folds: int | None = None) -> None:
    """The L2-SVM. Its penalty is chosen on the embeddings' validation part, or over `n_folds`.

    Of equally accurate penalties, the one with the lower held-out hinge wins.
    """

    def measured(seed: int, split: Split) -> Record:
        def compute() -> Record:
            x, y = split.train()
            parts = [_held_out(y, seed)]
            if n_folds:
                folds = StratifiedKFold(n_folds, shuffle=True, random_state=seed).split(y, y)
                parts = [np.isin(np.arange(len(y)), rows) for _, rows in folds]
            by_part = [_svm_scores(x, y, held) for held in parts]
            accuracies, hinges = np.mean(list(zip(*by_part, strict=False)), axis=1).T
            penalty = SVM_PENALTIES[np.lexsort((hinges, -accuracies.round(6)))[0]]
            svm = classify.fit_svm(x, y, penalty)
            return {
                "seed": seed,
                "penalty": penalty,
                "validation_accuracy": list(map(percent, accuracies)),
                "validation_hinge": hinges.round(4).tolist(),
                "gradient": round(svm.gradient, 5),
                "accuracy": percent(np.mean(svm.predict(split.test_x) == split.test_y)),
            }

        return run.measured({**split.settings, **settings, "seed": seed}, compute)

    settings = {"penalties": SVM_PENALTIES, "folds": n_folds}
    runs = [measured(seed, split) for seed, split in enumerate(splits)]
    data = {"features": splits[0].settings, "feature_seconds": splits[0].seconds}
    run.record(name, {**settings, **data}, runs)
