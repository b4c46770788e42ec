"""The pipeline that jtemb makes: scikit-learn's, but for what a warm start and an index need."""

from typing import Any, Self

from sklearn import pipeline
from sklearn.utils.metaestimators import available_if

from jtemb.reading.inputs import check_aligned


class Pipeline(pipeline.Pipeline):
    """A step that goes on from its last fit needs the same inputs, so those before it are held."""

    def _n_held(self) -> int:
        steps = enumerate(step for _, step in self.steps)
        going_on = (
            n for n, x in steps if getattr(x, "warm_start", False) and hasattr(x, "history_")
        )
        return next(going_on, 0)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        check_aligned(getattr(X, "index", None), y=y)
        if n_held := self._n_held():
            self[n_held:].fit(self[:n_held].transform(X), y, **params)
        else:
            super().fit(X, y, **params)
        return self

    @available_if(lambda self: hasattr(self.steps[-1][1], "transform"))
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        if self._n_held():
            return self.fit(X, y, **params).transform(X)
        check_aligned(getattr(X, "index", None), y=y)
        return super().fit_transform(X, y, **params)

    @available_if(lambda self: hasattr(self.steps[-1][1], "score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        check_aligned(getattr(X, "index", None), y=y)
        return float(super().score(X, y, sample_weight, **params))
