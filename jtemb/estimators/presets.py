"""Named pipelines from images to labels."""

from typing import Any

from sklearn.pipeline import Pipeline

from jtemb.core.checks import check_choice
from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.layered_features import LayeredFeatures
from jtemb.estimators.neighbors import NeighborClassifier
from jtemb.estimators.patch_features import PatchFeatures

PRESETS = ("paper", "best", "best-mirror")
BEST_ATOMS = 2048
# Each iteration sees every row of a set as large as CIFAR-10.
BEST_BATCH_SIZE = 65_536


def preset(name: str, *, random_state: Any = None) -> Pipeline:
    """An unfitted pipeline with the steps "features", "embedding" and "neighbors".

    "paper" is the 2012 paper's t-MCML. "best" is the most accurate recipe for natural images, and
    "best-mirror" adds mirror images to it.
    """
    check_choice("preset", name, PRESETS)
    steps: list[Any]
    if name == "paper":
        steps = [PatchFeatures(), TEmbedding(standardize=False, max_epochs=50)]
    else:
        steps = [
            LayeredFeatures(BEST_ATOMS, mirror=name == "best-mirror", dtype="float16"),
            TEmbedding(
                beta="scaled", standardize=False, schedule="pooled", batch_size=BEST_BATCH_SIZE
            ),
        ]
    seeded = [step.set_params(random_state=random_state) for step in (*steps, NeighborClassifier())]
    return Pipeline(list(zip(("features", "embedding", "neighbors"), seeded, strict=True)))
