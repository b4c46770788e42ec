"""What recipes are scored on: the classes that they were trained on, or others."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from sklearn.base import BaseEstimator

from experiments.harness.cells import Scored, classified, percent
from experiments.harness.splits import Split, stratified
from jtemb import core
from jtemb.data import Dataset, split_by_class

KS = (1, 2, 4, 8)
_TRAINED_SHARE = 0.8
_search = jax.jit(partial(core.retrieval, ks=KS, by_point=True))


class Task(NamedTuple):
    """`titles` names its figures. Recipes are compared by the first.

    `for_test` divides a data set. `for_validation` then divides its training part in the same way.
    """

    titles: dict[str, str]
    classifies: bool
    for_test: Callable[[Dataset], Dataset]
    for_validation: Callable[[Dataset], Dataset]
    score: Callable[[BaseEstimator, BaseEstimator, Split], Scored]

    @property
    def main_figure(self) -> str:
        return next(iter(self.titles))


def _divided(data: Dataset, train: np.ndarray, test: np.ndarray) -> Dataset:
    """Two parts of the training images, by their row numbers."""
    images, labels = data.train_images, data.train_labels
    parts = (images[train], labels[train], images[test], labels[test])
    return Dataset(data.name, data.class_names, *parts, data.unlabeled_images)


def _of_known_classes(data: Dataset) -> Dataset:
    """No classifier can name a class that it never saw, so accuracy says nothing of those."""
    known = np.isin(data.test_labels, data.train_labels)
    if known.all():
        return data
    if not known.any():
        raise SystemExit(
            f"The test images of {data.name} share no class with its training images, so there is "
            "no accuracy to score. Give --task retrieval."
        )
    print(
        f"{np.sum(~known):,} of {len(known):,} test images are left out, since no training image "
        "is of their class. --task retrieval scores such classes.",
        file=sys.stderr,
    )
    return replace(data, test_images=data.test_images[known], test_labels=data.test_labels[known])


def _fifth_of_each_class(data: Dataset) -> Dataset:
    train = stratified(data.train_labels, _TRAINED_SHARE, 0, least=1)
    if not len(held := np.setdiff1d(np.arange(len(data.train_labels)), train)):
        raise SystemExit(f"{data.name} has too few training images to hold any out.")
    return _divided(data, train, held)


def _half_of_the_classes(data: Dataset) -> Dataset:
    if (n_classes := len(np.unique(data.train_labels))) < 4:
        raise SystemExit(
            f"Retrieval needs two classes to train on and two to score, and {data.name} has "
            f"{n_classes} to divide. A validation part takes half of the training classes."
        )
    return _divided(data, *split_by_class(data.train_labels, random_state=0))


def _of_unseen_classes(data: Dataset) -> Dataset:
    """A set that is divided by class stays so. Any other is pooled, and divided afresh."""
    if not np.isin(data.test_labels, data.train_labels).any():
        return data
    images = np.concatenate([data.train_images, data.test_images])
    labels = np.concatenate([data.train_labels, data.test_labels])
    return _half_of_the_classes(replace(data, train_images=images, train_labels=labels))


def check_searchable(data: Dataset) -> None:
    sizes = np.unique(data.test_labels, return_counts=True)[1]
    if len(sizes) < 2 or sizes.max() < 2:
        raise SystemExit(
            f"Retrieval needs two classes to score, one of them with two images. {data.name} has "
            f"{len(sizes)}, of at most {sizes.max()}."
        )


def _searched(model: BaseEstimator, _: BaseEstimator, split: Split) -> Scored:
    """Each test image searches the others. One that is alone in its class is only found."""
    points = model.transform(split.test_x)
    recalls, precisions = jax.device_get(_search(points, split.test_y))
    asks = ~np.isnan(precisions)
    figures = {
        f"recall_at_{k}": percent(x[asks].mean()) for k, x in zip(KS, recalls.T, strict=True)
    }
    return Scored(
        {"map_at_r": percent(precisions[asks].mean()), **figures}, points, precisions[asks]
    )


TASKS = {
    "classification": Task(
        {"accuracy": "Accuracy"}, True, _of_known_classes, _fifth_of_each_class, classified
    ),
    "retrieval": Task(
        {"map_at_r": "MAP@R", **{f"recall_at_{k}": f"Recall@{k}" for k in KS}},
        False,
        _of_unseen_classes,
        _half_of_the_classes,
        _searched,
    ),
}
