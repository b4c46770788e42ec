"""Four image sets as people have them, with features that are made once for all their splits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jtemb
from experiments.harness.cache import hash_arrays
from experiments.harness.run import Run
from experiments.harness.small_sets import SETS, few_shot_split, small_set
from experiments.harness.sources import files_behind

NAMES = {"cifar10": "CIFAR-10, 2,000 images", **SETS}
BACKBONES = {"resnet18": "timm/resnet18.a1_in1k", "dinov2": "facebook/dinov2-small"}
FEW = 5
_FOREIGN = 50
_CIFAR = {"full": (2000, 1000), "quick": (300, 200), "tiny": (60, 40)}
# The defaults were developed with --validation, on these other splits.
_VALIDATION_SEEDS = 100


@dataclass(frozen=True, eq=False)
class Pool:
    """All of a set's images. If it has a test part, that is the images from `n_train` on."""

    name: str
    images: np.ndarray
    labels: np.ndarray
    n_train: int | None = None

    def split(self, run: Run, seed: int, shots: int | None = FEW) -> tuple[np.ndarray, np.ndarray]:
        """Rows to fit and to score. A small set gives `shots` a class, or with None, half."""
        rows = np.arange(len(self.labels))
        if self.n_train is None:
            shots = shots or len(rows) // len(set(self.labels)) // 2
            return few_shot_split(
                self.labels, shots, seed + _VALIDATION_SEEDS * run.args.validation
            )
        if run.args.validation:
            order = np.random.default_rng(seed).permutation(self.n_train)
            return order[self.n_train // 4 :], order[: self.n_train // 4]
        return rows[: self.n_train], rows[self.n_train :]


def pool(run: Run, name: str) -> Pool:
    n_train, n_test = _CIFAR[run.args.preset]
    if name != "cifar10":
        images, labels = small_set(run, name)
        return Pool(name, images[:100], labels[:100]) if run.tiny else Pool(name, images, labels)
    data = run.dataset(name)
    images = np.concatenate([data.train_images[:n_train], data.test_images[:n_test]])
    labels = np.concatenate([data.train_labels[:n_train], data.test_labels[:n_test]])
    return Pool(name, images, np.array(data.class_names)[labels], n_train)


def backbone_features(run: Run, images: np.ndarray, backbone: str) -> tuple[np.ndarray, float]:
    """The features, and the seconds that they took for each image."""
    settings = {"backbone": BACKBONES[backbone], "images": hash_arrays(images), "crop": False}
    extract = jtemb.PretrainedFeatures(BACKBONES[backbone]).fit_transform
    cache = run.cache.of_code(files_behind(jtemb.PretrainedFeatures) | {Path(__file__)})
    features, seconds = cache.array("pretrained", settings, lambda: extract(images))
    return np.array(features), seconds / len(images)


def _foreign(run: Run, own: Pool) -> np.ndarray:
    """Images of the other sets, in this one's shape."""
    height, width, channels = own.images.shape[1:]
    pictures = []
    for other in (pool(run, name).images for name in NAMES if name != own.name):
        for image in other[:2000][:: max(1, len(other[:2000]) // _FOREIGN)][:_FOREIGN]:
            picture = Image.fromarray(image.squeeze()).convert("RGB" if channels == 3 else "L")
            pictures.append(np.asarray(picture.resize((width, height))))
    return np.reshape(pictures, (-1, height, width, channels))


def with_features(run: Run, own: Pool, features: str) -> tuple[np.ndarray, np.ndarray]:
    """The features of the set's images, and of foreign ones.

    "patches" are two small layers, learned without labels from all the images but a test part.
    """
    parts = (own.images, _foreign(run, own))
    if features != "patches":
        return backbone_features(run, parts[0], features)[0], backbone_features(
            run, parts[1], features
        )[0]

    def layered() -> np.ndarray:
        layers = jtemb.LayeredFeatures(8 if run.tiny else 256, pool_grid=2, random_state=0)
        return layers.fit(own.images[: own.n_train]).transform(np.concatenate(parts))

    both = np.array(run.cache.array("layered", {"images": hash_arrays(*parts)}, layered)[0])
    return both[: len(own.images)], both[len(own.images) :]


def on_features(seed: int) -> Any:
    """The map that `jtemb.fit` trains on features, for those that are already made."""
    return jtemb.preset("pretrained", random_state=seed).set_params(features="passthrough")


def _tuned(model: Any, grid: dict[str, list[Any]], x: np.ndarray, y: np.ndarray) -> Any:
    folds = min(5, np.unique(y, return_counts=True)[1].min())
    return GridSearchCV(model, grid, cv=max(2, folds)).fit(x, y).best_estimator_


def tuned_lda(x: np.ndarray, y: np.ndarray) -> Any:
    """Shrinkage LDA, whose shrinkage is chosen by cross-validation."""
    grid: dict[str, list[Any]] = {"shrinkage": ["auto", 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9]}
    return _tuned(LinearDiscriminantAnalysis("lsqr"), grid, x, y)


def tuned_regression(x: np.ndarray, y: np.ndarray) -> Any:
    """A logistic regression whose penalty and scaling are chosen by cross-validation."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    grid: dict[str, list[Any]] = {
        "standardscaler__with_std": [True, False],
        "logisticregression__C": [0.001, 0.01, 0.1, 1, 10, 100],
    }
    return _tuned(model, grid, x, y)
