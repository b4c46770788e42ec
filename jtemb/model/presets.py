"""Named pipelines from images or tables to labels."""

from typing import Any

from jtemb import core
from jtemb.classify.neighbors import NeighborClassifier
from jtemb.core.augmentation import SYMMETRIES
from jtemb.core.checks import check_choice
from jtemb.embedding.estimator import TEmbedding
from jtemb.features.layered import LayeredFeatures
from jtemb.features.patches import PatchFeatures
from jtemb.features.pretrained import PretrainedFeatures
from jtemb.features.tables import TableFeatures
from jtemb.model.pipeline import Pipeline

PRESETS = ("paper", "best", "best-mirror", "conv", "pretrained", "table", "map")
BEST_ATOMS = 2048
# Each iteration sees every row of a set as large as CIFAR-10.
BEST_BATCH_SIZE = 65_536


def preset(name: str, *, symmetry: str = "none", random_state: Any = None) -> Pipeline:
    """An unfitted pipeline with the steps "features", "embedding" and "neighbors".

    "paper" is the 2012 paper's t-MCML. "best" is the most accurate recipe on patch features, and
    "best-mirror" adds mirror images to it. "conv" trains a convolutional map on the images
    themselves, so its "features" pass them through. "pretrained" stands on a frozen network.
    "table" is five small networks on a table's columns. "map" takes rows to 2-D and uses no labels,
    so it has no "neighbors". Each column counts by its range, whatever its unit.

    `symmetry` is "mirror" if left and right do not matter, or "turns" if there is no "up" either.
    """
    check_choice("preset", name, PRESETS)
    check_choice("symmetry", symmetry, SYMMETRIES)
    seed: dict[str, Any] = {"random_state": random_state}
    features: Any
    if name in ("table", "map"):
        check_choice(f'the "{name}" preset\'s symmetry', symmetry, ["none"])
    if name == "map":
        features = TEmbedding(50, objective="pca", standardize="range", **seed)
        network = core.mlp((128,) * 4, 2, activation="silu")
        embedding = TEmbedding(map=network, objective="tsne", standardize="together", **seed)
        embedding.set_params(perplexity=6, learn_alpha=False)
        return Pipeline([("features", features), ("embedding", embedding)])
    if name == "conv":
        features = "passthrough"
        network = core.conv(50, symmetry=symmetry)
        embedding = TEmbedding(map=network, learn_alpha=False, **seed)
    elif name == "pretrained":
        features = PretrainedFeatures(symmetry=symmetry)
        embedding = TEmbedding(standardize="together", schedule="pooled", shrinkage="auto", **seed)
    elif name == "table":
        features = TableFeatures()
        kernel: dict[str, Any] = {"alpha": 9, "learn_alpha": False}
        embedding = TEmbedding(map=core.table(), n_members=5, patience=12, **kernel, **seed)
    elif name == "paper":
        features = PatchFeatures(symmetry=symmetry, **seed)
        embedding = TEmbedding(objective="mcml", standardize=False, max_epochs=50, **seed)
    else:
        symmetry = "mirror" if (name, symmetry) == ("best-mirror", "none") else symmetry
        features = LayeredFeatures(BEST_ATOMS, symmetry=symmetry, dtype="float16", **seed)
        embedding = TEmbedding(
            beta="scaled", standardize=False, schedule="pooled", batch_size=BEST_BATCH_SIZE, **seed
        )
    steps = (features, embedding, NeighborClassifier(**seed))
    return Pipeline(list(zip(("features", "embedding", "neighbors"), steps, strict=True)))
