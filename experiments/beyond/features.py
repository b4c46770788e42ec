"""Cached features of a stack of layers, or of several stacks side by side."""

from dataclasses import asdict
from functools import partial

import jax
import numpy as np

from experiments.harness.cache import Settings, hash_arrays
from experiments.harness.features import Features, describe_data, dictionary_images
from experiments.harness.run import Run
from jtemb.data import Dataset
from jtemb.features.layer import FeatureLayer
from jtemb.features.pipeline import fit_standardizer
from jtemb.features.stack import Recipe, Stack, encode_stack, equalize, fit_stack, n_features
from jtemb.features.whitening import Whitening
from jtemb.rows import Rows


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

        def learn() -> dict[str, np.ndarray]:
            stack = fit_stack(jax.random.key(0), image_sets, bounds, recipe, run.progress)
            return {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(stack.layers))}

        stored = run.cache.arrays("stacks", self.settings, learn)
        self.seconds = {"dictionary": float(stored.pop("seconds")), "encoding": 0.0}
        leaves = iter(stored[str(i)] for i in range(len(stored)))

        def whitening() -> Whitening:
            return Whitening(next(leaves), next(leaves))

        layers = [FeatureLayer(whitening(), next(leaves), whitening()) for _ in recipe]
        self.stack = Stack(np.array(bounds), layers)

    def _encode_rows(self, images: np.ndarray, place: slice) -> np.ndarray:
        def overall(stage: str, done: int, _: int) -> None:
            self.run.progress(stage, place.start + done, len(images))

        return encode_stack(images[place], self.stack, self.recipe, progress=overall)

    def codes(self, images: np.ndarray, mirror: bool) -> np.ndarray:
        """As `encode_stack`, but each side is cached, so that the two recipes share one."""
        total = np.zeros((len(images), n_features(self.stack, self.recipe)), np.float32)
        for side in (images, images[:, :, ::-1])[: 1 + mirror]:
            identity = {**self.settings, "images": hash_arrays(side)}
            shape = (total.shape[0], total.shape[1])
            part, seconds = self.run.cache.matrix(
                "codes", identity, shape, partial(self._encode_rows, side)
            )
            total += part
            self.seconds["encoding"] += seconds
        total /= 1 + mirror
        return total


def stack_features(
    run: Run,
    data: Dataset,
    *recipes: Recipe,
    mirror: bool = False,
    sources: dict[str, np.ndarray] | None = None,
) -> Features:
    """What `LayeredFeatures` computes, for any recipes. They learn from `data` by default."""
    stacks = [CachedStack(run, sources or dictionary_images(data), recipe) for recipe in recipes]

    def side_by_side(images: np.ndarray) -> np.ndarray:
        parts = [stack.codes(images, mirror) for stack in stacks]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    train, test = side_by_side(data.train_images), side_by_side(data.test_images)
    mean = fit_standardizer(train)[0]
    described = {"stacks": [stack.settings for stack in stacks], "mirror": mirror}
    return Features(
        data,
        Rows.of(equalize(train, mean)),
        Rows.of(equalize(test, mean)),
        {**described, **describe_data(data)},
        {stage: sum(stack.seconds[stage] for stack in stacks) for stage in stacks[0].seconds},
    )
