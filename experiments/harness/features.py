"""Cached patch features of a data set."""

from dataclasses import asdict, dataclass, replace
from functools import partial

import jax
import numpy as np

from experiments.harness.cache import Settings, hash_arrays
from experiments.harness.run import Run
from jtemb.core.patches.layer import Layer, Recipe, paper_layer
from jtemb.core.patches.whitening import Whitening
from jtemb.data import Dataset
from jtemb.data.images import resize
from jtemb.run.patches import Stack, encode_stack, fit_stack, fit_standardizer, n_features
from jtemb.run.rows import Rows


@dataclass(frozen=True, eq=False)
class Features:
    """Standardised rows, with the `settings` that decide them and the `seconds` they cost."""

    data: Dataset
    train: Rows
    test: Rows
    settings: Settings
    seconds: dict[str, float]
    stack: Stack | None = None

    def identity(self, rows: np.ndarray) -> Settings:
        """What decides these training rows, as part of a cache key."""
        return {"features": self.settings, "rows": hash_arrays(rows)}

    def described(self) -> Settings:
        """The settings and the cost, as part of a record."""
        seconds = {stage: round(value, 1) for stage, value in self.seconds.items()}
        return {"features": self.settings, "feature_seconds": seconds}


def dictionary_images(data: Dataset) -> dict[str, np.ndarray]:
    """The images that a dictionary learns from, by name: the unlabelled ones if there are any."""
    if data.unlabeled_images is not None:
        return {f"{data.name} unlabelled": data.unlabeled_images}
    return {f"{data.name} train": data.train_images}


class CachedStack:
    """A stack learned from the `sources`, and the `seconds` that it and its codes have cost."""

    def __init__(self, run: Run, sources: dict[str, np.ndarray], recipe: Recipe) -> None:
        self.run, self.recipe, image_sets = run, recipe, list(sources.values())
        self.settings: Settings = {
            "layers": [{**asdict(layer), "coder": repr(layer.coder)} for layer in recipe],
            "dictionary_images": {name: list(images.shape) for name, images in sources.items()},
            "dictionary_data": hash_arrays(*image_sets),
        }
        bounds = (0.0, max(float(images.max()) for images in image_sets))
        learn = partial(fit_stack, jax.random.key(0), image_sets, bounds, recipe, run.progress)
        classes = {type(part) for layer in recipe for part in (layer, layer.coder)}
        self.stack, seconds = run.cache.kept(
            "stacks", self.settings, learn, Stack, Layer, Whitening, *classes
        )
        self.seconds = {"dictionary": seconds, "encoding": 0.0}

    def codes(self, images: np.ndarray) -> np.ndarray:
        """`encode_stack` as a memory map."""

        def encode_rows(place: slice) -> np.ndarray:
            def overall(stage: str, done: int, _: int) -> None:
                self.run.progress(stage, place.start + done, len(images))

            return encode_stack(images[place], self.stack, progress=overall)

        identity = {**self.settings, "images": hash_arrays(images)}
        shape = (len(images), n_features(self.recipe))
        codes, seconds = self.run.cache.matrix("codes", identity, shape, encode_rows)
        self.seconds["encoding"] += seconds
        return codes


def features_at_size(
    run: Run,
    data: Dataset,
    sources: dict[str, np.ndarray] | None = None,
    *,
    method: str = "omp",
    contrast_step: bool = True,
) -> Features:
    """The paper's features at the run's size, by default with a dictionary from `data` itself."""
    size = run.size
    layer = paper_layer(
        size.atoms,
        size.patch_size,
        contrast=data.train_images.shape[-1] > 1,
        contrast_step=contrast_step,
        dictionary=method,
        n_patches=size.patches,
        n_rounds=size.rounds,
    )
    cached = CachedStack(run, sources or dictionary_images(data), (layer,))
    train, test = cached.codes(data.train_images), cached.codes(data.test_images)
    described = {**cached.settings, **describe_data(data)}
    moments, _ = run.cache.kept("moments", described, lambda: fit_standardizer(train))
    rows = (Rows.of(train, *moments), Rows.of(test, *moments))
    return Features(data, *rows, described, cached.seconds, cached.stack)


def resized(data: Dataset, side: int) -> Dataset:
    """The data set with every image resampled to `side` x `side`."""

    def resample(images: np.ndarray) -> np.ndarray:
        return np.stack([resize(image, (side, side)) for image in images])

    unlabeled = None if data.unlabeled_images is None else resample(data.unlabeled_images)
    return replace(
        data,
        train_images=resample(data.train_images),
        test_images=resample(data.test_images),
        unlabeled_images=unlabeled,
    )


def describe_data(data: Dataset) -> Settings:
    arrays = (data.train_images, data.train_labels, data.test_images, data.test_labels)
    return {
        "data": data.name,
        "data_hash": hash_arrays(*arrays),
        "train_shape": list(data.train_images.shape),
        "test_rows": len(data.test_images),
    }
