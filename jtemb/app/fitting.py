"""`jtemb fit`: read the data, fit, and save the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline

from jtemb.app import output
from jtemb.app.autofit import autofit
from jtemb.app.budget import Budget
from jtemb.app.catalog import Catalog, save_model
from jtemb.app.scouting import Choices, ImageFeatures, describe
from jtemb.app.verbs import read
from jtemb.data.items import Items
from jtemb.estimators.model_file import load
from jtemb.run.console import progress_bars
from jtemb.run.devices import describe_devices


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
    target: Path,
    choices: Choices,
    budget: Budget,
    *,
    unlabeled: Sequence[Path],
    dictionary_from: Path | None,
    keep_items: bool,
    **reading: Any,
) -> tuple[Items, Catalog]:
    reused = _reused_dictionary(dictionary_from, choices) if dictionary_from else None
    items = read(data, None, **reading)
    if (unlabeled or reused) and not items.are_images:
        raise ValueError("--unlabeled and --dictionary-from are for images.")
    if not items.are_images and (choices.features == "conv" or choices.symmetry):
        raise ValueError("--features conv and --symmetry are for images.")
    if (unlabeled or reused) and choices.features == "conv":
        raise ValueError("--unlabeled and --dictionary-from serve a dictionary; conv has none.")
    if unlabeled and reused:
        raise ValueError("--unlabeled serves the dictionary, which --dictionary-from has fixed.")
    if reused:
        n_channels = reused.n_channels
        if n_channels != items.values.shape[-1]:
            items = read(data, {**items.layout, "shape": [*items.values.shape[1:3], n_channels]})
    extra = [read(path, items.layout).values for path in unlabeled]
    with budget.catching_interrupt(), progress_bars() as progress:
        output.note(f"Fitting {len(items):,} items on {describe_devices()}.")
        model, catalog = autofit(
            items,
            choices,
            budget,
            progress,
            extra_images=extra,
            reused=reused,
            keep_items=keep_items,
        )
        save_model(model, catalog, target)
    return items, catalog
