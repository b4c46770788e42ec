"""`jtemb.preset` at a run's size, with its features cached."""

from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

import jtemb
from experiments.harness.features import dictionary_images, featured, paper_features
from experiments.harness.protocol import paper_embedding
from experiments.harness.run import Run, Size
from experiments.harness.splits import Split
from jtemb import TEmbedding, core
from jtemb.data import Dataset

NAMES = ("paper", "best", "best-mirror", "conv", "pretrained")
_SMALL_LAYERS = {"quick": 64, "tiny": 8}
_SMALL_NETWORKS = {"quick": (16, 32, 64), "tiny": (8,)}


def sized_preset(run: Run, name: str, symmetry: str = "none", seed: int = 0) -> Pipeline:
    """At the full size, with no size flags, this is the preset itself. `seed` is the features'."""
    model, size, small = jtemb.preset(name, symmetry=symmetry), run.size, run.args.preset != "full"
    if name == "paper":
        schedule = "pooled" if getattr(run.args, "schedule", None) == "pooled" else "paper"
        if size != Size() or schedule == "pooled":
            features = paper_features(run, symmetry=symmetry)
            model.set_params(features=features, embedding=paper_embedding(run, "mcml", schedule))
    elif small and name == "conv":
        network = core.conv(50, widths=_SMALL_NETWORKS[run.args.preset], symmetry=symmetry)
        model.set_params(embedding__map=network, embedding__max_epochs=5 * size.epochs)
    elif small and name != "pretrained":
        model["features"].set_params(n_atoms=_SMALL_LAYERS[run.args.preset])
        model["embedding"].set_params(max_epochs=size.pooled_epochs)
    if name != "conv" and size.dimensions != Size.dimensions:
        model["embedding"].set_params(n_components=size.dimensions)
    return (
        model if name in ("conv", "pretrained") else model.set_params(features__random_state=seed)
    )


def preset_features(run: Run, data: Dataset, model: Any) -> Split:
    return featured(run, Split.of(data), model["features"], dictionary_images(data))


def flattened(embedding: Any) -> Pipeline:
    """The embedding, and then a small deep map to two dimensions."""
    return make_pipeline(
        clone(embedding),
        TEmbedding(2, hidden_layers=(64, 64), learning_rate=1e-3, standardize=False),
    )
