"""What the command stores beside a pipeline: how to read data, the items, and the 2-D map."""

from dataclasses import dataclass, fields
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from jtemb.data.items import Layout
from jtemb.estimators.model_file import load, save
from jtemb.estimators.table_features import without_changes

_LAYOUT_KEYS = {"images": ["shape"], "table": ["label", "columns"], "rows": ["width"]}


@dataclass(frozen=True, eq=False)
class Catalog:
    """Each array has an entry for each item given to `fit`, labelled or not.

    `flat_map` takes the input of the pipeline's embedding to two dimensions, and classifies
    there. It never saw the items that are `held_out`.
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

    def name(self, row: int) -> str:
        return f"item {row + 1}" if self.names is None else str(self.names[row])

    def thumbnail(self, row: int) -> bytes | None:
        if self.thumbnail_bytes is None or self.thumbnail_ends is None:
            return None
        start = self.thumbnail_ends[row - 1] if row else 0
        return self.thumbnail_bytes[start : self.thumbnail_ends[row]].tobytes()


class Fitted(NamedTuple):
    model: Pipeline
    catalog: Catalog
    held_out_names: np.ndarray


def save_model(model: Pipeline, catalog: Catalog, path: Path) -> None:
    model.catalog_ = {field.name: getattr(catalog, field.name) for field in fields(catalog)}
    save(model, path)


def load_model(path: Path) -> tuple[Pipeline, Catalog]:
    model = load(path)
    if not hasattr(model, "catalog_"):
        raise ValueError(f"{path} was not made by `jtemb fit`. Open it with jtemb.load in Python.")
    try:
        catalog = Catalog(**model.catalog_)
        layout = catalog.layout
        itemgetter(*_LAYOUT_KEYS[layout["kind"]])(layout)
        if layout["kind"] == "table" and "features" not in model.named_steps:
            model.steps.insert(0, ("features", without_changes(layout["columns"], model[0].mean_)))
    except (KeyError, TypeError, IndexError) as error:
        raise ValueError(f"{path} is damaged: its description of the data is not whole.") from error
    return model, catalog
