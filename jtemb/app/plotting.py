"""`jtemb.plot`: the command's page, for a pipeline and arrays."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline

from jtemb.app.catalog import Catalog, catalog_of
from jtemb.app.placing import place
from jtemb.app.verbs import Job
from jtemb.data.arrays import label_text
from jtemb.data.images import thumbnail
from jtemb.data.items import NO_LABEL, Items, texts
from jtemb.estimators.answers import check_pipeline, features_of, has_values, see, stored_targets
from jtemb.estimators.flat_map import flat_map
from jtemb.estimators.inputs import check_labels_given, has_label
from jtemb.estimators.model_file import load
from jtemb.estimators.pixels import as_images, pixel_range
from jtemb.run.calibration import spread
from jtemb.run.neighbors import nearest_neighbors

if TYPE_CHECKING:
    from jtemb.app.page import Page

_SAME_PLACE = 1e-4
_SHOWN_COLUMNS = 60


def _catalog(model: Pipeline) -> Catalog:
    """What a pipeline knows of its stored rows: their points and labels."""
    neighbors, targets = model[-1], stored_targets(model)
    n_rows = neighbors.rows_.max() + 1
    labels = np.full(n_rows, NO_LABEL, object)
    known = targets if has_values(model) else neighbors.classes_[targets]
    labels[neighbors.rows_] = [label_text(label) for label in known.tolist()]
    return Catalog(
        layout={},
        report={},
        flat_map=flat_map(model[-2], neighbors, 0),
        points=neighbors.points_,
        labels=labels,
        held_out=np.zeros(n_rows, bool),
        fingerprints=np.zeros(0),
        names=texts(f"stored {row}" for row in range(n_rows)),
        thumbnail_bytes=None,
        thumbnail_ends=None,
    )


def _items(model: Pipeline, X: Any, y: Any, names: Any, points: np.ndarray) -> Items:
    n, layout = len(points), {"target": "values"} if has_values(model) else {}
    labels = texts([NO_LABEL] * n)
    if y is not None:
        given = check_labels_given(y, n).reshape(n)
        known = has_label(given, getattr(model[-1], "unlabeled", None))
        labels[known] = [label_text(label) for label in given[known].tolist()]
    if names is None:
        names = X.index if isinstance(X, pd.DataFrame) else range(n)
    if len(names) != n:
        raise ValueError(f"X has {n} rows, but there are {len(names)} names.")
    items = Items(points, texts(names), labels, layout)
    if isinstance(X, pd.DataFrame) or sparse.issparse(X):
        return replace(items, cells=X if isinstance(X, pd.DataFrame) else None)
    if np.ndim(X) == 2:
        return replace(items, cells=pd.DataFrame(np.asarray(X)[:, :_SHOWN_COLUMNS], dtype=float))
    low, high = pixel_range([images := as_images(X)])[0]
    return replace(items, thumbnails=[thumbnail(image, low, high) for image in images])


def plot(model: Any, X: Any, y: Any = None, *, names: Any = None) -> "Page":
    """The model's report on `X`: its map, confusion matrix and items, linked.

    `model` is a fitted pipeline that ends in `TEmbedding` and neighbours, or a model file's path.
    After `jtemb.calibrate`, the page has probabilities and suspect labels too. A notebook shows the
    result, and its `save(path)` writes one HTML file. `names` are by default the rows' numbers.
    """
    # Drawing is slow to import, and `from jtemb import *` should not wait for it.
    from jtemb.app.page import Page
    from jtemb.app.report import check_size, page_report

    subject = Path(model).name if isinstance(model, str | os.PathLike) else "jtemb"
    model = load(model) if isinstance(model, str | os.PathLike) else model
    check_pipeline(model)
    check_size(X.shape[0] if hasattr(X, "shape") else len(X))
    own = hasattr(model, "catalog_")
    catalog = catalog_of(model, subject) if own else _catalog(model)
    seen = see(model, features := features_of(model, X))
    measured = np.asarray(catalog.flat_map[0].transform(features))
    job = Job(model, catalog, _items(model, X, y, names, seen.points), seen.sketches, measured)
    distances, found = (x[:, 0] for x in nearest_neighbors(seen.points, catalog.points, 1))
    stored = distances <= _SAME_PLACE * spread(catalog.points) ** 0.5
    rows = np.where(stored, found if own else model[-1].rows_[found], -1)
    return Page.of(page_report(job, place(job, rows), subject))
