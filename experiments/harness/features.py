"""Cached features of a data set, from any of jtemb's image transformers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from experiments.harness.cache import Cache, hash_arrays, write_array
from experiments.harness.identity import describe
from experiments.harness.run import Run
from experiments.harness.sources import files_behind
from experiments.harness.splits import Split
from jtemb import PatchFeatures
from jtemb.data import Dataset

Sources = dict[str, np.ndarray]


def dictionary_images(data: Dataset) -> Sources:
    """The images that a dictionary learns from, by name: the unlabelled ones if there are any."""
    if data.unlabeled_images is not None:
        return {f"{data.name} unlabelled": data.unlabeled_images}
    return {f"{data.name} train": data.train_images}


def paper_features(run: Run, **changes: Any) -> PatchFeatures:
    size = run.size
    sizes = {"patch_size": size.patch_size, "n_patches": size.patches, "n_rounds": size.rounds}
    return PatchFeatures(size.atoms, **sizes, random_state=0).set_params(**changes)  # type: ignore[arg-type]


def _cache(run: Run, transformer: BaseEstimator) -> Cache:
    """Features take the longest, so only a change to their own code has them made again."""
    stages = transformer.get_params().values()
    return run.cache.of_code(files_behind(transformer, *stages) | {Path(__file__)})


def dictionary(
    run: Run, transformer: Any, sources: Sources, imports: Sequence[str] = ()
) -> tuple[Any, float]:
    """The transformer after `fit_dictionary`, and the seconds that took.

    `imports` are the MODULE:NAMEs of any code of a user's that the transformer holds.
    """
    first, *others = sources.values()
    settings = {
        "transformer": describe(transformer),
        "images": hash_arrays(first, *others),
        "imports": imports,
    }
    return _cache(run, transformer).model(
        "dictionaries", settings, lambda: clone(transformer).fit_dictionary(first, others)
    )


def _frozen(run: Run, images: Split, network: Any) -> Split:
    settings = {**images.settings, "transformer": describe(network), "weights": network.sha256_}
    cache = _cache(run, network)
    x, seconds = cache.array("features", settings, lambda: network.transform(images.x))
    test_x, more = cache.array("test", settings, lambda: network.transform(images.test_x))
    cost = {"encoding": round(seconds + more, 1)}
    return replace(images, x=x, test_x=test_x, settings=settings, seconds=cost)


def featured(run: Run, images: Split, transformer: Any, sources: Sources | None = None) -> Split:
    """The features of the `images`, with a dictionary from the `sources` or else from them."""
    if transformer == "passthrough":
        return images
    if not hasattr(transformer, "fit_dictionary"):
        return _frozen(run, images, clone(transformer).fit(images.x))
    sources = sources or {f"{images.name} train": images.x}
    settings = {
        **images.settings,
        "transformer": describe(transformer),
        "dictionary_images": {name: list(source.shape) for name, source in sources.items()},
        "dictionary_data": hash_arrays(*sources.values()),
    }
    model, learning = dictionary(run, transformer, sources, settings.get("imports", ()))
    cache = _cache(run, transformer)
    path = cache.path("features", settings, ".npy")

    def standardized() -> Any:
        write_array(path, model.fit_standardizer(images.x))
        return model

    model, encoding = cache.model("features", settings, standardized)
    test_x, more = cache.array("test", settings, lambda: model.transform(images.test_x))
    seconds = {"dictionary": round(learning, 1), "encoding": round(encoding + more, 1)}
    x = np.load(path, mmap_mode="r")
    return replace(images, x=x, test_x=test_x, settings=settings, seconds=seconds)
