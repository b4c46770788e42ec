"""The verbs that make data better: `audit`, `suggest` and `add`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from jtemb.app.catalog import Catalog, packed_thumbnails, save_model
from jtemb.app.output import note
from jtemb.app.splitting import duplicate_groups
from jtemb.app.verbs import Job
from jtemb.data.items import NO_LABEL, Items, some, texts
from jtemb.data.labels import look_alikes
from jtemb.estimators import curation
from jtemb.estimators.answers import Seen, has_values


def audit(model: Pipeline, catalog: Catalog) -> pd.DataFrame:
    """`jtemb.audit`, with each item's name and that of a near-duplicate, if it has one."""
    table, names = curation.audit(model), texts(map(catalog.name, range(len(catalog.labels))))
    sketches = model.familiarity_.sketches_[:, :-1].astype(np.float32)
    groups = duplicate_groups(Items(sketches, names, catalog.labels, catalog.layout))
    twins: dict[int, str] = {}
    if groups is not None:
        for members in pd.Series(groups).groupby(groups).indices.values():
            if len(members) > 1:
                twins |= {row: names[members[int(row == members[0])]] for row in members}
    table.insert(0, "item", names[table.index])
    return table.assign(duplicate_of=[twins.get(row, "") for row in table.index])


def _part(job: Job, marked: np.ndarray) -> Seen:
    return Seen(*(None if x is None else x[marked] for x in job.seen))  # type: ignore[arg-type]


def suggest(job: Job, n: int) -> pd.DataFrame:
    """Indexed by the job's rows. A subfolder that is not a class of the model is no label."""
    rows, items = job.stored_rows(), job.items
    new = (rows < 0) | (job.catalog.labels[rows] == NO_LABEL)
    named = items.labelled if has_values(job.model) else np.isin(items.labels, job.class_names)
    if not new.any():
        raise ValueError("The model already stores a label for each of these items.")
    if (new & ~named).any():
        new &= ~named
    else:
        note("All of these items have labels, which are ignored here.")
    table = curation.worth_labelling(job.model, _part(job, new), n, job.catalog.report["seed"])
    return table.set_axis(np.flatnonzero(new)[table.index])


def _relabelled(model: Pipeline, catalog: Catalog, rows: np.ndarray, labels: np.ndarray) -> Catalog:
    merged, old = catalog.labels.copy(), model[-1]
    merged[rows] = labels
    targets = Items(catalog.points, merged, merged, catalog.layout).targets
    neighbors = clone(old).set_params(n_neighbors=old.n_neighbors_).fit(catalog.points, targets)
    model.steps[-1] = (model.steps[-1][0], neighbors)
    if hasattr(old, "kernel_"):
        neighbors.kernel_ = old.kernel_
        model.familiarity_.refer_to(rows)
    return replace(catalog, labels=merged)


def _extended(job: Job, catalog: Catalog, new: np.ndarray, source: Path) -> Catalog:
    items, model = job.items.subset(new), job.model
    assert job.measured_points is not None and job.fingerprints is not None
    curation.store(model, _part(job, new), items.targets, len(catalog.labels))
    catalog.flat_map[-1].add(catalog.flat_map[1].transform(job.measured_points[new]), items.targets)
    names = items.names if job.name_column == "file" else f"{source.name}:" + items.names
    changes: dict[str, Any] = {
        "points": np.vstack([catalog.points, items.values]),
        "labels": np.append(catalog.labels, items.labels),
        "held_out": np.append(catalog.held_out, np.zeros(len(items), bool)),
        "fingerprints": np.append(catalog.fingerprints, job.fingerprints[new]),
        "names": None if catalog.names is None else np.append(catalog.names, names),
    }
    if catalog.thumbnail_bytes is not None and catalog.thumbnail_ends is not None:
        content, ends = packed_thumbnails(items.thumbnails or [b""] * len(items))
        changes["thumbnail_ends"] = np.append(
            catalog.thumbnail_ends, len(catalog.thumbnail_bytes) + ends
        )
        changes["thumbnail_bytes"] = np.append(catalog.thumbnail_bytes, content)
    return replace(catalog, **changes)


def add(job: Job, source: Path) -> tuple[Catalog, dict[str, Any]]:
    """Change the job's model. An item that is stored already only gets its new label."""
    items, catalog, rows = job.items, job.catalog, job.stored_rows()
    if not items.labelled.any():
        raise ValueError(f"{source} has no labelled item to add.")
    if unlabelled := (~items.labelled).sum():
        note(f"Left out {unlabelled:,} item(s) with no label.")
    known, new = set(catalog.labels), items.labelled & (rows < 0)
    # Copies of one row may be stored under several labels, and any of those is no change.
    assert job.fingerprints is not None
    stored = set(zip(catalog.fingerprints.tolist(), catalog.labels, strict=True))
    same = np.array(
        [pair in stored for pair in zip(job.fingerprints.tolist(), items.labels, strict=True)]
    )
    changed, k = items.labelled & ~new & ~same, job.model[-1].n_neighbors_
    if changed.any():
        catalog = _relabelled(job.model, catalog, rows[changed], items.labels[changed])
    if new.any():
        catalog = _extended(job, catalog, new, source)
    classes = [] if has_values(job.model) else sorted(set(catalog.labels) - known)
    if classes:
        note(f"The map was not trained on {some(classes)}. Fit again to tell them apart better.")
        for message in look_alikes(job.model.classes_):
            note(message)
    if job.model[-1].n_neighbors_ != k:
        note(f"k falls from {k} to {job.model[-1].n_neighbors_}, the smallest new class's size.")
    return catalog, {
        "added": int(new.sum()),
        "relabelled": int(changed.sum()),
        "already_stored": int((items.labelled & same).sum()),
        "new_classes": classes,
        "items": len(catalog.labels),
    }


def version_of(path: Path) -> tuple[int, ...]:
    status = path.stat() if path.is_file() else None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()


def save_unless_changed(job: Job, catalog: Catalog, path: Path, read: tuple[int, ...]) -> None:
    if version_of(path) != read:
        raise OSError(
            f"{path} changed while these items were read, so none was added. Run it again."
        )
    save_model(job.model, catalog, path)
