"""Cached features of a stack of layers, or of several stacks side by side."""

import numpy as np

from experiments.harness.features import CachedStack, Features, describe_data, dictionary_images
from experiments.harness.run import Run
from jtemb.core.patches.layer import Recipe
from jtemb.data import Dataset
from jtemb.run.patches import fit_standardizer, standardize
from jtemb.run.rows import Rows


def _codes(stack: CachedStack, images: np.ndarray, mirror: bool) -> np.ndarray:
    """As `encode_stack`, but each side is cached, so that the two recipes share one."""
    total = np.array(stack.codes(images))
    if mirror:
        total += stack.codes(images[:, :, ::-1])
        total /= 2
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
        parts = [_codes(stack, images, mirror) for stack in stacks]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    train, test = side_by_side(data.train_images), side_by_side(data.test_images)
    mean = fit_standardizer(train)[0]
    described = {"stacks": [stack.settings for stack in stacks], "mirror": mirror}
    return Features(
        data,
        Rows.of(standardize(train, mean, None)),
        Rows.of(standardize(test, mean, None)),
        {**described, **describe_data(data)},
        {stage: sum(stack.seconds[stage] for stack in stacks) for stage in stacks[0].seconds},
    )
