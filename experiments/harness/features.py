"""Cached patch features of a data set."""

from dataclasses import asdict, dataclass, replace

import jax
import numpy as np

from experiments.harness.cache import Cache, Settings, hash_arrays, hash_settings
from experiments.harness.run import Run
from jtemb.callbacks import Progress
from jtemb.data import Dataset
from jtemb.data.images import resize
from jtemb.features.encoding import Encoding
from jtemb.features.pipeline import (
    Codebook,
    DictionarySettings,
    encode_images,
    fit_codebook,
    fit_standardizer,
)
from jtemb.features.whitening import Whitening
from jtemb.rows import Rows


@dataclass(frozen=True, eq=False)
class Features:
    """Standardised rows, with the `settings` that decide them and the `seconds` they cost."""

    data: Dataset
    train: Rows
    test: Rows
    settings: Settings
    seconds: dict[str, float]
    codebook: Codebook | None = None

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


def patch_features(
    data: Dataset,
    sources: dict[str, np.ndarray],
    dictionary: DictionarySettings,
    encoding: Encoding,
    seed: int,
    cache: Cache,
    progress: Progress,
) -> Features:
    """Learn a dictionary from the `sources`, and encode the data set with it."""
    image_sets = list(sources.values())
    learned_from = {
        "dictionary": asdict(dictionary),
        "dictionary_images": {name: list(images.shape) for name, images in sources.items()},
        "dictionary_data": hash_arrays(*image_sets),
        "dictionary_seed": seed,
    }

    def learn() -> dict[str, np.ndarray]:
        value_range = (0, max(float(images.max()) for images in image_sets))
        key = jax.random.key(seed)
        book = fit_codebook(key, image_sets, value_range, dictionary, encoding, progress)
        return {"value_range": book.value_range, "atoms": book.atoms, **book.whitening._asdict()}

    patches = {"patch_size": encoding.patch_size, "contrast": encoding.contrast}
    stored = cache.arrays("dictionaries", {**learned_from, **patches}, learn)
    codebook = Codebook(
        stored["value_range"], Whitening(stored["mean"], stored["matrix"]), stored["atoms"]
    )
    settings = {**learned_from, "encoding": asdict(encoding)}

    def encoded(images: np.ndarray) -> tuple[np.ndarray, float]:
        def encode_rows(place: slice) -> np.ndarray:
            def overall(stage: str, done: int, _: int) -> None:
                progress(stage, place.start + done, len(images))

            return encode_images(images[place], codebook, encoding, progress=overall)

        shape = (len(images), encoding.pool_grid**2 * dictionary.n_atoms)
        return cache.matrix(
            "codes", {**settings, "images": hash_arrays(images)}, shape, encode_rows
        )

    train, train_seconds = encoded(data.train_images)
    test, test_seconds = encoded(data.test_images)
    described = {**settings, **describe_data(data)}
    moments = cache.arrays(
        "moments",
        {"features": hash_settings(described)},
        lambda: dict(zip(("mean", "scale"), fit_standardizer(train), strict=True)),
    )
    return Features(
        data,
        Rows.of(train, moments["mean"], moments["scale"]),
        Rows.of(test, moments["mean"], moments["scale"]),
        described,
        {"dictionary": float(stored["seconds"]), "encoding": train_seconds + test_seconds},
        codebook,
    )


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
    colour = data.train_images.shape[-1] > 1
    return patch_features(
        data,
        sources or dictionary_images(data),
        DictionarySettings(size.atoms, method, size.patches, size.rounds),
        Encoding(size.patch_size, contrast=colour, contrast_step=contrast_step),
        0,
        run.cache,
        run.progress,
    )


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
