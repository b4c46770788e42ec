"""A fitted pipeline, as the verbs take it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table
from jtemb.embedding.estimator import TEmbedding
from jtemb.features.image_transformer import ImageTransformer
from jtemb.features.table_changes import are_late
from jtemb.features.tables import TableFeatures
from jtemb.model.files import load
from jtemb.model.likeness import sketch
from jtemb.reading.inputs import is_lost_code
from jtemb.run import scratch
from jtemb.run.rows import Matrix, Rows

ModelOrFile: TypeAlias = Pipeline | str | os.PathLike[str]
_OUTLINE = 16


class NotAModel(TypeError, ValueError):
    """A mistake of type in Python, and in the command a wrong file."""


@dataclass(frozen=True)
class Model:
    """`features` are the steps before the embedding, which may be anyone's transformers."""

    pipeline: Pipeline
    features: list[Any]
    embedding: TEmbedding
    neighbors: Neighbors

    @property
    def stored(self) -> Table:
        return self.neighbors.items_

    @property
    def has_values(self) -> bool:
        return bool(is_regressor(self.neighbors))

    @property
    def is_private(self) -> bool:
        """Whether means stand in for the items."""
        return "count" in self.stored

    @property
    def is_tuned(self) -> bool:
        """Whether the features were trained on the stored labels, and so flatter any new fold."""
        return any(getattr(step, "tuned_", None) is not None for step in self.features)

    @property
    def n_items(self) -> int:
        return int(self.stored["count"].sum() if self.is_private else len(self.stored["point"]))

    @property
    def table_step(self) -> TableFeatures | None:
        """The step that makes a table's rows into the stored features, if there is one."""
        last = self.embedding.table_ or (self.features[-1] if self.features else None)
        return last if isinstance(last, TableFeatures) else None

    def outline(self, features: Matrix) -> np.ndarray:
        """A few numbers for each row of features, which only its equals share."""
        scale = self.embedding.scale_
        if self.table_step is not None:
            # A row that was stored before its category had a column has no mark there.
            scale = np.where(are_late(self.table_step), np.inf, scale)
        return sketch(Rows.of(features, self.embedding.mean_, scale), _OUTLINE)


def stored_features(steps: Sequence[object], features: Matrix) -> np.ndarray:
    """Patch features are many, and standardised, so 16 bits hold them. Others stay as they are."""
    if sparse.issparse(features):
        return sparse.csr_array(features, copy=True)
    of_patches = len(steps) > 0 and isinstance(steps[-1], ImageTransformer)
    return scratch.taken(np.asarray(features), dtype=np.float16 if of_patches else None)


def opened(model: ModelOrFile) -> Model:
    """A fitted pipeline that ends in `TEmbedding` and neighbours, or the one in this file."""
    pipeline = load(model) if isinstance(model, str | os.PathLike) else model
    steps = [step for _, step in pipeline.steps] if isinstance(pipeline, Pipeline) else []
    *before, embedding, neighbors = [None, None, *steps]
    if not (isinstance(embedding, TEmbedding) and isinstance(neighbors, Neighbors)):
        raise NotAModel(
            "Expected a Pipeline that ends in TEmbedding and then NeighborClassifier or "
            f"NeighborRegressor, got {type(pipeline).__name__}."
        )
    check_is_fitted(neighbors)
    if neighbors.items_["target"].ndim > 1:
        raise ValueError("This model has several values an item. Use its predict and score.")
    if is_lost_code(neighbors.vote_.distance):
        trained_for = embedding.distance_
        neighbors.measure_by(trained_for if callable(trained_for) else neighbors.distance_)
    features = [step for step in before if step not in (None, "passthrough")]
    return Model(pipeline, features, embedding, neighbors)
