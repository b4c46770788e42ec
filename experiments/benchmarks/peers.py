"""Whole fits to rows of pixels, beside NCA and supervised UMAP.

Each fit has a process of its own, so jtemb's times include compiling.
"""

from importlib.util import find_spec
from typing import Any

from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis

from experiments.benchmarks.isolation import in_fresh_process
from experiments.benchmarks.timing import once
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from experiments.slides.splits import mnist, usps
from jtemb import TEmbedding

QUICK_NETWORK: Any = {"hidden_layers": (256, 128, 128), "learning_rate": 0.005}


def _fit(model: Any, split: Split) -> Record:
    x, y = split.train()
    if model == "umap":
        from umap import UMAP

        # Enough rows to compile its path for large data.
        UMAP(n_epochs=11).fit(x[:4200], y[:4200])
        model = UMAP()
    seconds, compiling, _ = once(lambda: model.fit(x, y) is None)
    vote = KNeighborsClassifier(5).fit(model.transform(x), y)
    accuracy = round(100 * vote.score(model.transform(split.test_x), split.test_y), 2)
    return {"seconds": round(seconds, 2), "compiling": round(compiling, 2), "accuracy": accuracy}


def nca_mnist(run: Run) -> Record:
    split, ours = mnist(run).first(10_000), TEmbedding(30, objective="nca", random_state=0)
    models = {"jtemb": ours, "peer": NeighborhoodComponentsAnalysis(30, random_state=0)}
    return {name: in_fresh_process(_fit, model, split) for name, model in models.items()}


def deep_usps(run: Run) -> Record:
    models = {"jtemb": TEmbedding(2, random_state=0, **QUICK_NETWORK)}
    peers = {"peer": "umap"} if find_spec("umap") and not run.tiny else {}
    return {name: in_fresh_process(_fit, x, usps(run)[0]) for name, x in (models | peers).items()}
