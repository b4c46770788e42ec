"""Choosing among settings of `TEmbedding`, by k-NN on rows that each trial did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from jtemb.estimators.neighbors import NeighborClassifier, NeighborRegressor
from jtemb.run.callbacks import Hooks
from jtemb.run.splits import held_out_mask
from jtemb.run.voting import is_skewed

_SHARE = 0.2
_MOST_ROWS = 12_000
_ENOUGH_SCORED = 400
_MOST_SPLITS = 3
Changes = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Trials:
    """Labelled rows, and splits of them. Skewed classes count equally in a score."""

    template: Any
    X: Any
    labels: np.ndarray
    groups: np.ndarray | None
    splits: list[tuple[np.ndarray, np.ndarray]]
    hooks: Hooks

    @classmethod
    def of(
        cls,
        template: Any,
        X: Any,
        labels: np.ndarray,
        rng: np.random.Generator,
        *,
        rows: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        hooks: Hooks = Hooks(),
        most_rows: int = _MOST_ROWS,
        most_splits: int = _MOST_SPLITS,
    ) -> "Trials":
        """Only `rows` are used. Few rows are split several times."""
        rows = np.arange(len(labels)) if rows is None else rows
        rows, splits = np.sort(rng.permutation(rows)[:most_rows]), []
        for _ in range(min(most_splits, 1 + int(_ENOUGH_SCORED / (_SHARE * len(rows))))):
            within = None if groups is None else groups[rows]
            measured = template.target == "values"
            held = held_out_mask(rng, labels[rows] * (not measured), _SHARE, groups=within)
            if held.any() and 1 < len(np.unique(labels[rows[~held]])) < (~held).sum() + measured:
                splits.append((rows[~held], rows[held]))
        plain = Hooks(hooks.progress, should_stop=hooks.should_stop)
        return cls(clone(template).set_params(unlabeled=None), X, labels, groups, splits, plain)

    @property
    def n_scored(self) -> int:
        return sum(len(test) for _, test in self.splits)

    def marks(self, changes: Changes) -> np.ndarray | None:
        """Each scored row's weight if it was classified rightly, else 0; for values, minus its
        squared error. None if time ran out.
        """
        marks, skewed = [], is_skewed(self.labels[np.concatenate(self.splits[0])])
        for train, test in self.splits:
            if self.hooks.should_stop and self.hooks.should_stop():
                return None
            known, unseen = self.X[train], self.X[test]
            model = clone(self.template).set_params(checkpoint_dir=None, **changes)
            if model.fit(known, self.labels[train], hooks=self.hooks).stop_reason_ == "interrupted":
                return None
            measured = model.target == "values"
            neighbors = NeighborRegressor() if measured else NeighborClassifier(balanced=skewed)
            neighbors.set_params(random_state=0).fit(
                model.transform(known),
                self.labels[train],
                groups=None if self.groups is None else self.groups[train],
            )
            said = neighbors.predict(model.transform(unseen))
            if measured:
                marks.append(-((said - self.labels[test]) ** 2))
                continue
            right = said == self.labels[test]
            _, classes, sizes = np.unique(self.labels[test], False, True, True)
            marks.append(right * (sizes.mean() / sizes[classes] if skewed else 1.0))
        return np.concatenate(marks)

    def best(self, candidates: Sequence[Changes], *, clearly: bool = False) -> Changes:
        """The most accurate, and the first of equals. With `clearly`, the first unless another
        gains more than one standard error.
        """
        marks = {}
        for number, changes in enumerate(candidates if self.splits and candidates[1:] else ()):
            if (found := self.marks(changes)) is None:
                break
            marks[number] = found
        best = max(marks, key=lambda number: marks[number].sum(), default=0)
        if best and clearly:
            gains = marks[best] - marks[0]
            best = best if gains.sum() > np.linalg.norm(gains) else 0
        return candidates[best]

    def with_changes(self, changes: Changes) -> "Trials":
        return replace(self, template=clone(self.template).set_params(**changes))


def choose_objective(trials: Trials, others: Sequence[Changes] = ()) -> Changes:
    """MCML, NCA or, if learning only does harm, PCA; or one of the `others`."""
    template = trials.template
    if template.map or len(template.hidden_layers):
        return trials.best([{"objective": "mcml"}, {"objective": "nca"}, *others])
    scaling = {}
    if template.standardize == "auto":
        # Columns in one unit, such as pixels, are often better left in it.
        each = [{"standardize": True}, {"standardize": False}]
        scaling = trials.with_changes({"objective": "pca"}).best(each)
    linear = [{"objective": name, **scaling} for name in ("nca", "pca")]
    return trials.best([{"objective": "mcml"}, *linear, *others])
