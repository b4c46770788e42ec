"""Out-of-fold fits of an embedding, and choosing among settings on rows that they never saw."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from jtemb.classify.stored import has_target
from jtemb.classify.voting import Trial, are_classes, is_skewed, marks, vote_in_trials
from jtemb.data.items import Items
from jtemb.embedding.arguments import is_deep
from jtemb.embedding.training_data import WildRows
from jtemb.run.callbacks import Hooks
from jtemb.run.training import finish, n_at_once

_MOST_ROWS = 12_000
_ENOUGH_SCORED = 400
Changes = dict[str, Any]


class Picks(NamedTuple):
    """The best settings, and for each fold those that were picked without it."""

    overall: Any
    by_fold: dict[int, Any]

    def without(self, fold: int) -> Any:
        return self.by_fold.get(fold, self.overall)


def _part(X: Any, marked: np.ndarray) -> Any:
    return X.subset(marked) if isinstance(X, Items) else _safe_indexing(X, np.flatnonzero(marked))


def trial_of(model: Any, X: Any, seen: np.ndarray, held: np.ndarray) -> Trial:
    points = np.asarray(model.transform(X))
    return Trial(np.flatnonzero(seen), np.flatnonzero(held), points[seen], points[held])


def out_of_fold(
    fits: Sequence[tuple[Any, Any, np.ndarray, np.ndarray]], targets: np.ndarray, hooks: Hooks
) -> Iterator[tuple[Any, Trial]]:
    """Fit each (embedding, X, mask to fit to, mask to hold out), and yield it with its trial.

    Fits of one size share their program, and on an accelerator are vmapped. One that has no pair
    to learn from is passed over. Once `hooks` say to stop, no other is begun.
    """
    known, y = has_target(targets), np.where(has_target(targets), targets, np.nan)

    def can_learn(seen: np.ndarray) -> bool:
        kinds = len(np.unique(y[seen & known]))
        return kinds > 1 and not (are_classes(targets) and kinds == np.sum(seen & known))

    hooks = replace(hooks, room=int(known.sum()))
    waiting = [fit for fit in fits if can_learn(fit[2]) and (fit[3] & known).any()]
    while waiting:
        count = n_at_once(np.shape(getattr(waiting[0][1], "values", waiting[0][1])))
        now, waiting = waiting[:count], waiting[count:]
        with warnings.catch_warnings(action="ignore", category=WildRows):
            models = finish(
                *(
                    clone(model)
                    .set_params(unlabeled=None, callback=None, warm_start=False)
                    .fitting(_part(X, seen), y[seen], None, None, hooks)
                    for model, X, seen, _ in now
                )
            )
        for model, (_, X, seen, held) in zip(models, now, strict=True):
            yield model, trial_of(model, X, seen & known, held & known)
        if hooks.stopped():
            return


def pick(
    candidates: Sequence[Any], scores: Callable[[Any], Any], hooks: Hooks, clearly: bool = False
) -> list[Any]:
    """For each row of marks that `scores` gives, the best candidate, and the first of equals.

    NaN is no mark. With `clearly`, the first stays unless another gains over a standard error.
    """
    table = []
    for candidate in candidates:
        table.append(np.nan_to_num(scores(candidate)))
        if hooks.stopped():
            break
    gains = np.array(table) - table[0]
    totals = gains.sum(axis=2)
    if clearly:
        totals *= totals > np.linalg.norm(gains, axis=2)
    return [candidates[best] for best in totals.argmax(axis=0)]


def choose(
    template: Any,
    candidates: Sequence[Changes],
    X: Any,
    targets: np.ndarray,
    folds: np.ndarray,
    hooks: Hooks,
    *,
    clearly: bool = False,
    most_rows: int = _MOST_ROWS,
) -> Picks:
    """The most accurate changes to the `template`, by fits that each leave out two folds.

    Each of the two is judged by the other's marks alone, so its own answers are not flattered.
    Few rows take three such fits. With many, one is enough, and choosing cannot flatter much.
    """
    folds = np.where(np.random.default_rng(0).permutation(len(folds)) < most_rows, folds, -1)
    n_fits = 1 + int(_ENOUGH_SCORED / (0.4 * np.sum(folds >= 0)))
    pairs = [pair for pair in [(0, 1), (2, 3), (4, 0)][:n_fits] if np.isin(pair, folds).all()]
    judges = {fold: (n, other) for n, x in enumerate(pairs) for fold, other in (x, x[::-1])}
    balanced = are_classes(targets) and is_skewed(targets[folds >= 0])
    plain = Hooks(hooks.progress, should_stop=hooks.should_stop)

    def scores(changes: Changes) -> np.ndarray:
        model = clone(template).set_params(checkpoint_dir=None, **changes)
        earned = np.zeros((len(pairs), len(folds)))
        for row, held in zip(earned, (np.isin(folds, pair) for pair in pairs), strict=True):
            for fitted, trial in out_of_fold(
                [(model, X, ~held & (folds >= 0), held)], targets, plain
            ):
                if fitted.stop_reason_ == "interrupted":
                    return np.full((1 + len(judges), len(folds)), -1e30)
                said = vote_in_trials([trial], targets, balanced)[1]
                row[trial.held] = marks(said, targets, trial.held, balanced)
        return np.array(
            [earned.sum(axis=0), *(earned[n] * (folds == x) for n, x in judges.values())]
        )

    if len(candidates) == 1 or not pairs or hooks.stopped():
        return Picks(candidates[0], {})
    overall, *others = pick(candidates, scores, hooks, clearly)
    return Picks(overall, dict(zip(judges, others, strict=True)))


def objectives_to_try(template: Any) -> list[Changes]:
    """MCML, NCA and, in case learning only does harm, PCA."""
    if template.map or is_deep(template):
        return [{"objective": "mcml"}, {"objective": "nca"}]
    # Columns in one unit, such as pixels, are often better left in it.
    scalings = [{"standardize": x} for x in (True, False) if template.standardize == "auto"]
    others = [{"objective": name, **how} for name in ("nca", "pca") for how in scalings or [{}]]
    return [{"objective": "mcml"}, *others]
