"""What the command stores beside a pipeline: how to read data, the items, and the 2-D map."""

from dataclasses import dataclass, fields
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from jtemb.data.items import Layout
from jtemb.estimators.answers import is_calibrated
from jtemb.estimators.model_file import load, save
from jtemb.estimators.table_features import without_changes

_LAYOUT_KEYS = {"images": ["shape"], "table": ["label", "columns"], "rows": ["width"]}


@dataclass(frozen=True, eq=False)
class Catalog:
    """Each array has an entry for each item given to `fit`, labelled or not.

    `flat_map` takes the input of the pipeline's embedding to two dimensions, and classifies
    there. It never saw the items that are `held_out`. Nor did `regressor`, which follows the
    first step of a flat map of values.
    """

    layout: Layout
    report: dict[str, Any]
    flat_map: Pipeline
    points: np.ndarray
    labels: np.ndarray
    held_out: np.ndarray
    fingerprints: np.ndarray
    names: np.ndarray | None
    thumbnail_bytes: np.ndarray | None
    thumbnail_ends: np.ndarray | None
    regressor: Any = None

    @property
    def measured(self) -> Any:
        """The neighbours that `fit` measured, which older models lack."""
        return getattr(self.flat_map[1], "neighbors_", self.regressor)

    def name(self, row: int) -> str:
        return f"item {row + 1}" if self.names is None else str(self.names[row])

    def thumbnail(self, row: int) -> bytes | None:
        if self.thumbnail_bytes is None or self.thumbnail_ends is None:
            return None
        start = self.thumbnail_ends[row - 1] if row else 0
        return self.thumbnail_bytes[start : self.thumbnail_ends[row]].tobytes()


def packed_thumbnails(thumbnails: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(b"".join(thumbnails), np.uint8), np.cumsum([len(x) for x in thumbnails])


class Fitted(NamedTuple):
    model: Pipeline
    catalog: Catalog
    held_out_names: np.ndarray


def save_model(model: Pipeline, catalog: Catalog, path: Path) -> None:
    model.catalog_ = {field.name: getattr(catalog, field.name) for field in fields(catalog)}
    save(model, path)


def load_model(path: Path, calibrated_for: str | None = None) -> tuple[Pipeline, Catalog]:
    """`calibrated_for` names the verb, if it is one that older models cannot serve."""
    model = load(path)
    if not hasattr(model, "catalog_"):
        raise ValueError(f"{path} was not made by `jtemb fit`. Open it with jtemb.load in Python.")
    if calibrated_for and not is_calibrated(model):
        raise ValueError(f"{path} is too old for `jtemb {calibrated_for}`. Fit it again.")
    return model, catalog_of(model, path)


def catalog_of(model: Pipeline, path: Path | str) -> Catalog:
    """An older table's model gains the step that reads a DataFrame."""
    try:
        catalog = Catalog(**model.catalog_)
        layout = catalog.layout
        itemgetter(*_LAYOUT_KEYS[layout["kind"]])(layout)
        if layout["kind"] == "table" and "features" not in model.named_steps:
            model.steps.insert(0, ("features", without_changes(layout["columns"], model[0].mean_)))
    except (KeyError, TypeError, IndexError) as error:
        raise ValueError(f"{path} is damaged: its description of the data is not whole.") from error
    return catalog
