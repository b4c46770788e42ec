"""`jtemb fit`: read the data, fit, and save the model."""

import tempfile
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from jtemb.app.autofit import autofit
from jtemb.app.budget import Budget
from jtemb.app.catalog import Fitted, save_model
from jtemb.app.output import note
from jtemb.app.scouting import Choices, ImageFeatures, describe
from jtemb.data.backbones import read_checkpoint
from jtemb.data.images import with_channels
from jtemb.data.items import Items, Layout, some
from jtemb.data.labels import look_alikes, seem_measured
from jtemb.data.own import read_items
from jtemb.estimators.model_file import load
from jtemb.estimators.training_data import WildRows
from jtemb.run.console import progress_bars
from jtemb.run.devices import describe_devices
from jtemb.run.files import cache_folder
from jtemb.run.voting import stray_classes

_MOST_CLASSES_NAMED = 40


def _read(path: Path, layout: Layout | None, **flags: Any) -> Items:
    with progress_bars() as progress:
        items = read_items(path, layout, progress, **flags)
    for message in items.notes:
        note(message)
    return items


def _name_classes(items: Items) -> None:
    names, sizes = np.unique(items.labels[items.labelled], return_counts=True)
    if len(names) == 0:
        return
    if items.has_values:
        values = items.targets[items.labelled]
        note(f"{len(values):,} values, from {values.min():g} to {values.max():g}.")
        return
    counted = [f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)]
    more = f", and {len(names) - _MOST_CLASSES_NAMED:,} more" * (len(names) > _MOST_CLASSES_NAMED)
    note(f"{len(names):,} classes: {', '.join(counted[:_MOST_CLASSES_NAMED])}{more}.")
    if seem_measured(items.labels[items.labelled]):
        note(
            "These labels are mostly distinct numbers. If they are measured, give --target values."
        )
    for message in look_alikes(names):
        note(message)
    if len(strays := names[stray_classes(sizes)]):
        note(f"These classes are tiny beside the others, and may be slips: {some(strays)}.")


def _reused_dictionary(path: Path, choices: Choices) -> ImageFeatures:
    model = load(path)
    features = model[0] if isinstance(model, Pipeline) else model
    if not isinstance(features, ImageFeatures) or not hasattr(features, "value_range_"):
        raise ValueError(f"{path} holds no dictionary.")
    if (choices.atoms, choices.patch_size, choices.contrast) != (None, None, None):
        raise ValueError("--dictionary-from fixes --atoms, --patch-size and --contrast; drop them.")
    if (layers := describe(features)["layers"]) not in choices.depths:
        raise ValueError(f"{path} has {layers} layer(s), which --layers or --mirror rules out.")
    return features


def fit(
    data: Path,
    choices: Choices,
    budget: Budget,
    *,
    unlabeled: Sequence[Path],
    dictionary_from: Path | None,
    keep_items: bool,
    **reading: Any,
) -> Fitted:
    reused = _reused_dictionary(dictionary_from, choices) if dictionary_from else None
    if choices.backbone:
        reading["most_side"] = read_checkpoint(choices.backbone).backbone.short_side
    items = _read(data, None, target=choices.target, **reading)
    if items.tested is not None and (unmeasured := items.tested & ~items.labelled).any():
        note(f"Left out {unmeasured.sum():,} images of the test folder, which have no label.")
        items = items.subset(~unmeasured)
    _name_classes(items)
    network = choices.features == "conv" or choices.backbone
    if (unlabeled or reused) and not items.are_images:
        raise ValueError("--unlabeled and --dictionary-from are for images.")
    if not items.are_images and (network or choices.symmetry):
        raise ValueError("--features conv, --backbone and --symmetry are for images.")
    if (unlabeled or reused) and network:
        raise ValueError(
            "--unlabeled and --dictionary-from serve a dictionary; a network has none."
        )
    if unlabeled and reused:
        raise ValueError("--unlabeled serves the dictionary, which --dictionary-from has fixed.")
    if reused:
        images = with_channels(items.values, reused.n_channels)
        items = replace(items, values=images, layout=items.layout | {"shape": [*images.shape[1:]]})
    skip = reading.get("skip_unreadable", False)
    extra = [
        _read(path, items.layout, thumbnails=False, skip_unreadable=skip).values
        for path in unlabeled
    ]
    with budget.catching_interrupt(), progress_bars() as progress, warnings.catch_warnings():
        # Wild rows are named once, by their own names, and not by each trial's numbers.
        warnings.simplefilter("ignore", WildRows)
        note(f"Fitting {len(items):,} items on {describe_devices()}.")
        return autofit(
            items,
            choices,
            budget,
            progress,
            extra_images=extra,
            reused=reused,
            keep_items=keep_items,
        )


def save_or_rescue(fitted: Fitted, target: Path) -> str | None:
    """Save the model. If that fails, keep it elsewhere, and return what to tell the user."""
    try:
        save_model(fitted.model, fitted.catalog, target)
    except OSError as error:
        fault = f"Cannot write {target}: {error.strerror}."
    else:
        return None
    for folder in (cache_folder(), Path(tempfile.gettempdir()), Path.cwd()):
        with suppress(OSError):
            rescued = folder / f"unsaved-{uuid.uuid4().hex[:8]}.jtemb"
            save_model(fitted.model, fitted.catalog, rescued)
            return f"{fault} The model is in {rescued}; move it from there."
    return f"{fault} No other folder would take the model either."
